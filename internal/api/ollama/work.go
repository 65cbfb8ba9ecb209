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
	"drayman/internal/config"
	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/serve/node"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
)

// object is a JSON object in a request to a worker, or in a reply.
type object map[string]any

// encode converts the object to JSON. Any raw JSON in it must be valid.
func (o object) encode() rawjson.Object {
	body, _ := rawjson.Parse(chat.Marshal(o))
	return body
}

// work is one request for a model, which may take several calls.
type work struct {
	*Service
	x         *api.Exchange
	asked     string // the caller's name for the model, which replies repeat
	name      string // the configuration's spelling of that
	model     config.Model
	began     time.Time
	deadline  time.Duration
	keepAlive *time.Duration // nil if the request has none
	loaded    time.Duration  // spent waiting for the model to load
	ignored   []string       // the names of the request's fields that have no effect
}

// begin decodes the body into request and finds its model. c points to the
// common fields embedded in request.
func (s *Service) begin(x *api.Exchange, request any, c *common) (w *work, err error) {
	if x.PrefersAsync() {
		return nil, badRequest("Ollama's routes make no jobs; leave out `Prefer: respond-async`, or send it to %s or %s", engine.Chat, engine.Embeddings)
	}
	w = &work{Service: s, x: x, began: time.Now()}
	w.deadline, err = api.ParseDeadline(x.R.Header.Get("X-Drayman-Deadline"))
	if err != nil {
		return nil, err
	}
	body, err := decode(x, request)
	if err != nil {
		return nil, err
	}
	w.ignoreUnknown(body, reflect.TypeOf(request).Elem())
	w.keepAlive, err = parseKeepAlive(c.KeepAlive)
	if err != nil {
		return nil, err
	}
	w.asked = c.Model
	w.model, w.name, err = find(x.FleetConfig(), c.Model)
	return w, err
}

// ignoreUnknown reports the body's unknown fields as ignored, unless their
// values are empty.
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

// onLlama reports whether the model runs on llama-server. It assumes so for
// another node's model, whose engine is not known here.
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
	w.reportKeepAlive()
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
