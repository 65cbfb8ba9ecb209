package ollama

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/serve/node"
	"drayman/internal/text/phrase"
	"drayman/internal/text/rawjson"
)

// forever is the longest keep_alive. It is long enough for Ollama's command
// line to show "Forever".
const forever = 100 * 365 * 24 * time.Hour

// parseKeepAlive reads seconds or a duration, where any negative value means forever. It returns nil if
// the field is absent.
func parseKeepAlive(raw json.RawMessage) (*time.Duration, error) {
	var value any
	_ = json.Unmarshal(raw, &value) // it is valid, or absent
	seconds, isNumber := value.(float64)
	if text, isText := value.(string); isText {
		duration, err := time.ParseDuration(text)
		seconds = duration.Seconds()
		if err != nil { // a number that came from an environment variable or a form
			seconds, err = strconv.ParseFloat(text, 64)
		}
		isNumber = err == nil
	}
	switch {
	case value == nil:
		return nil, nil
	case !isNumber:
		return nil, badRequest(`"keep_alive" must be a number of seconds or a time such as "5m", not %.40s`, raw)
	case seconds >= 0 && seconds < forever.Seconds():
		return new(time.Duration(seconds * float64(time.Second))), nil
	}
	return new(forever), nil
}

// unloads reports whether the request's keep_alive is zero.
func (w *work) unloads() bool { return w.keepAlive != nil && *w.keepAlive == 0 }

func (w *work) isLocal() bool {
	_, here := w.x.Config.Models[w.model.Name]
	return here
}

// honoursKeepAlive reports whether the request has a keep_alive that takes effect. Anyone may keep a model
// for longer than its `unload_after`, since it is still evicted when its memory is needed. A shorter time
// is a way to unload it, so that is for admins, and not for a model that the configuration wants loaded.
func (w *work) honoursKeepAlive() bool {
	switch {
	case w.keepAlive == nil || !w.isLocal():
		return false
	case *w.keepAlive >= cmp.Or(w.model.UnloadAfter, forever):
		return true
	}
	return w.x.Admin && !w.model.Hot && !w.model.Pinned
}

// reportKeepAlive tells the caller of a keep_alive that has no effect, before the reply's header is sent.
func (w *work) reportKeepAlive() {
	if w.keepAlive != nil && !w.honoursKeepAlive() {
		w.ignore("keep_alive")
	}
}

// applyKeepAlive applies keep_alive after the request's last call. A failure
// here does not affect the reply.
func (w *work) applyKeepAlive() {
	switch {
	case w.keepAlive == nil || !w.isLocal():
	case !w.honoursKeepAlive():
		_ = w.node.KeepAlive(w.model.Name, w.x.Key.Name, 0) // it still replaces a longer one from the same key
	case w.unloads():
		if facts, err := w.facts(); err == nil {
			_ = w.unload(facts)
		}
	default:
		_ = w.node.KeepAlive(w.model.Name, w.x.Key.Name, *w.keepAlive)
	}
}

// loadOrUnload handles a request with no input, which in Ollama loads or
// unloads the model. It returns "load" or "unload".
func (w *work) loadOrUnload() (string, error) {
	if !w.isLocal() && w.unloads() {
		return "", reason.New(reason.Conflict, "model %q is on another node; unload it there", w.model.Name)
	}
	facts, err := w.facts()
	if err != nil {
		return "", err
	}
	if w.unloads() {
		return "unload", w.unload(facts)
	}
	w.reportKeepAlive()
	if !w.isLocal() {
		return "load", nil // nothing is loaded, since a node is chosen for each request
	}
	if facts.State != "ready" || facts.Running == 0 { // for a loaded but idle model, this restarts the idle timer
		if err := w.load(); err != nil {
			return "", err
		}
	}
	w.applyKeepAlive()
	return "load", nil
}

// load loads the model by queuing an empty request in the caller's class.
// Unlike an admin's load, it does not end a back-off after failures.
func (w *work) load() error {
	ask, err := w.call(engine.Chat, rawjson.Empty()).Ask(w.x.Config)
	if err != nil {
		return err
	}
	t, err := w.node.Admit(ticket.Ask{Model: ask.Model, Class: ask.Class, Key: ask.Key, Deadline: ask.Deadline, Trace: ask.Trace, Trivial: true, LoadOnly: true})
	if err != nil {
		return err
	}
	var result ticket.Result
	_, err = w.x.Await(t)
	if err == nil {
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
