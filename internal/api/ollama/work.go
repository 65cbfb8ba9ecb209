package ollama

import (
	"encoding/json"
	"maps"
	"net/http"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/launch"
	"drayman/internal/node"
	"drayman/internal/phrase"
	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/ticket"
)

// object is a body for a worker.
type object = map[string]any

// work is one request for a model, which may take several calls.
type work struct {
	*Service
	x        *api.Exchange
	asked    string // the caller's name for the model, which replies repeat
	name     string // the configuration's spelling of that
	model    config.Model
	began    time.Time
	deadline time.Duration
	unloads  bool
	loaded   time.Duration // spent waiting for the model to load
}

// begin reads a request, of which c is a part.
func (s *Service) begin(x *api.Exchange, request any, c *common) (w *work, err error) {
	if x.PrefersAsync() {
		return nil, badRequest("Ollama's routes make no jobs; leave out `Prefer: respond-async`, or send it to %s or %s", engine.Chat, engine.Embeddings)
	}
	w = &work{Service: s, x: x, began: time.Now()}
	if w.deadline, err = api.ParseDeadline(x.R.Header.Get("X-Drayman-Deadline")); err != nil {
		return nil, err
	}
	if err = decode(x, request); err != nil {
		return nil, err
	}
	if w.unloads, err = c.unloads(); err != nil {
		return nil, err
	}
	w.asked = c.Model
	w.model, w.name, err = find(x.FleetConfig(), c.Model)
	return w, err
}

// onLlama takes another node's model, whose engine is not known here, to have the usual one.
func (w *work) onLlama() bool { return w.model.Engine == launch.LlamaCpp || w.model.Engine == "" }

func (w *work) call(route engine.Route, body object) (api.Call, error) {
	header := maps.Clone(w.x.R.Header)
	delete(header, "Accept") // no worker writes NDJSON
	c := api.Call{Path: string(route), Header: header, Class: header.Get("X-Drayman-Class"), Key: w.x.Key.Name}
	if w.deadline > 0 {
		c.Deadline = max(w.deadline-time.Since(w.began), time.Millisecond)
	}
	var err error
	body["model"] = w.name
	c.Body, err = json.Marshal(body)
	return c, err
}

func (w *work) carry(route engine.Route, body object, out relay.Writer) error {
	c, err := w.call(route, body)
	if err != nil {
		return err
	}
	return w.x.Carry(c, out)
}

// send writes a whole reply, with the headers of any other call.
func (w *work) send(t relay.Timing, reply any) error {
	body, err := json.Marshal(reply)
	if err != nil {
		return err
	}
	out := w.x.Writer()
	out.Begin(&engine.Head{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json; charset=utf-8"}}, Length: -1}, t)
	if out.Write(body) != nil {
		return relay.ErrGone
	}
	return nil
}

func (w *work) facts() (node.ModelFacts, error) {
	inventory, err := w.node.Inventory()
	return inventory.Models[w.model.Name], err
}

// loadOrUnload answers a request that has nothing to work on, and says which it did.
func (w *work) loadOrUnload() (string, error) {
	if _, here := w.x.Config.Models[w.model.Name]; !here {
		if w.unloads {
			return "", reason.New(reason.Conflict, "model %q is on another node; unload it there", w.model.Name)
		}
		return "load", nil // which node is to load it is chosen for each request
	}
	facts, err := w.facts()
	switch {
	case err != nil:
		return "", err
	case w.unloads:
		return "unload", w.unload(facts)
	case facts.State == "ready" && facts.Running > 0: // an idle one takes a turn, which starts its `unload_after` again
		return "load", nil
	}
	return "load", w.load()
}

// load takes a turn in the caller's class. Unlike an admin's load, it ends no back-off.
func (w *work) load() error {
	c, err := w.call(engine.Chat, object{})
	if err != nil {
		return err
	}
	ask, err := c.Ask(w.x.Config)
	if err != nil {
		return err
	}
	t, err := w.node.Admit(ticket.Ask{Model: ask.Model, Class: ask.Class, Key: ask.Key, Deadline: ask.Deadline, Trace: ask.Trace, Trivial: true})
	if err != nil {
		return err
	}
	var result ticket.Result
	if _, err = w.x.Await(t); err == nil {
		result.Outcome = ticket.Answered
	}
	t.Close(result)
	return err
}

func (w *work) unload(facts node.ModelFacts) error {
	switch busy := facts.Running + facts.Waiting; {
	case !w.x.Admin:
		return reason.New(reason.Forbidden, "unloading a model needs a key with `scope: admin`; drayman unloads it by itself when the memory is needed")
	case facts.Pinned:
		return reason.New(reason.Conflict, "model %q is pinned; remove its `pinned` to let it be unloaded", facts.Name)
	case busy > 0:
		return reason.New(reason.Conflict, "model %q has %s to serve; try again later, or run `drayman unload`", facts.Name, phrase.Count(busy, "request"))
	}
	return w.node.Unload(w.x.R.Context(), facts.Name)
}

// end follows a reply. Here keep_alive 0 is only a wish, which gives way to others' work and to `hot`.
func (w *work) end() {
	if _, here := w.x.Config.Models[w.model.Name]; !here || !w.unloads {
		return
	}
	if facts, err := w.facts(); err == nil && !facts.Hot {
		_ = w.unload(facts) // the reply stands either way
	}
}
