package ollama

import (
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/chat"
	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/launch"
	"drayman/internal/node"
	"drayman/internal/phrase"
	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/ticket"
)

// object is a body for a worker.
type object map[string]any

// encode takes an object whose values are plain, or JSON that has been checked.
func (o object) encode() rawjson.Object {
	body, _ := rawjson.Parse(chat.Marshal(o))
	return body
}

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
	ignored  []string      // the names of the request's fields that have no effect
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
	body, err := decode(x, request)
	if err != nil {
		return nil, err
	}
	w.ignoreUnknown(body, reflect.TypeOf(request).Elem())
	if w.unloads, err = c.unloads(); err != nil {
		return nil, err
	}
	w.asked = c.Model
	w.model, w.name, err = find(x.FleetConfig(), c.Model)
	return w, err
}

// ignoreUnknown names the fields of a body that the request's type lacks, unless they are empty and so ask for nothing.
func (w *work) ignoreUnknown(body []byte, request reflect.Type) {
	fields, _ := rawjson.Parse(body) // it has been decoded
	known := reflect.VisibleFields(request)
	for key, value := range fields.Fields() {
		isKey := func(f reflect.StructField) bool { return strings.EqualFold(f.Tag.Get("json"), key) }
		if !slices.ContainsFunc(known, isKey) && !slices.Contains([]string{"null", "false", `""`, "{}"}, string(value)) {
			w.ignore(key)
		}
	}
}

// ignore tells the caller, in the reply's header, that a field has no effect.
func (w *work) ignore(name string) {
	w.ignored = chat.Ignore(w.ignored, name)
	w.x.W.Header().Set(api.IgnoredHeader, strings.Join(w.ignored, ", "))
}

// onLlama takes another node's model, whose engine is not known here, to have the usual one.
func (w *work) onLlama() bool { return w.model.Engine == launch.LlamaCpp || w.model.Engine == "" }

func (w *work) call(route engine.Route, body rawjson.Object) api.Call {
	header := maps.Clone(w.x.R.Header)
	delete(header, "Accept") // no worker writes NDJSON
	c := api.Call{Path: string(route), Header: header, Class: header.Get("X-Drayman-Class"), Key: w.x.Key.Name}
	if w.deadline > 0 {
		c.Deadline = max(w.deadline-time.Since(w.began), time.Millisecond)
	}
	c.Body = body.With(rawjson.Edit{Key: "model", Value: rawjson.Quote(w.name)})
	return c
}

func (w *work) carry(route engine.Route, body rawjson.Object, out relay.Writer) error {
	return w.x.Carry(w.call(route, body), out)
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
	ask, err := w.call(engine.Chat, rawjson.Empty()).Ask(w.x.Config)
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
