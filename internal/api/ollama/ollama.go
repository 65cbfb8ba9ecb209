// Package ollama implements Ollama's API. Each request becomes calls on the
// inference routes, and so is queued, interrupted and resumed like any other.
package ollama

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/modelfile"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/model/library"
	"drayman/internal/serve/node"
	"drayman/internal/text/suggest"
)

// apiVersion is the Ollama release whose API is implemented. Clients enable
// features according to it.
const apiVersion = "0.24.0"

// Node is the scheduler.
type Node interface {
	ticket.Admitter
	Inventory() (node.Inventory, error)
	Unload(ctx context.Context, model string) error
	KeepAlive(model, key string, idle time.Duration) error
}

// Service answers the routes under /api.
type Service struct {
	node    Node
	library *library.Library
	version string // drayman's
	started time.Time
	files   sync.Map // caches a *weights for each model name
}

// New returns the service of a node.
func New(n Node, lib *library.Library, version string) *Service {
	return &Service{node: n, library: lib, version: version, started: time.Now()}
}

// Routes returns the routes under /api.
func (s *Service) Routes() []api.Route {
	routes := []api.Route{
		{Pattern: "POST /api/chat", Serve: s.chat},
		{Pattern: "POST /api/generate", Serve: s.generate},
		{Pattern: "POST /api/embed", Serve: s.embed},
		{Pattern: "POST /api/embeddings", Serve: s.embedOne},
		{Pattern: "POST /api/show", Serve: s.show},
		{Pattern: "POST /api/pull", Serve: s.pull},
		{Pattern: "POST /api/copy", Serve: s.copy},
		{Pattern: "DELETE /api/delete", Serve: s.delete},
		{Pattern: "GET /api/tags", Serve: s.tags},
		{Pattern: "GET /api/ps", Serve: s.ps},
		{Pattern: "GET /api/version", Serve: func(x *api.Exchange) error {
			return x.JSON(http.StatusOK, map[string]string{"version": apiVersion, "drayman": s.version})
		}},
	}
	var known []string
	for _, route := range routes {
		_, path := route.Split()
		known = append(known, path)
	}
	routes = append(routes, api.Route{Pattern: "/api/", Serve: func(x *api.Exchange) error { return unknownRoute(x, known) }})
	for i := range routes {
		routes[i].Error = func(f *engine.Refusal) (int, []byte) { return f.Status, errorBody(f) }
	}
	return routes
}

// Root returns the route of /. It answers as Ollama does, since clients look for those words, and sends a browser
// to the dashboard.
func Root() []api.Route {
	return []api.Route{{Pattern: "GET /{$}", Access: api.NoKey, Serve: func(x *api.Exchange) error {
		x.W.Header().Add("Vary", "Accept")
		if strings.Contains(x.R.Header.Get("Accept"), "text/html") {
			x.W.Header().Set("Location", "ui/") // relative, for a proxy that adds a prefix
			x.W.WriteHeader(http.StatusFound)
			return nil
		}
		const running = "Ollama is running"
		return x.Send(http.StatusOK, "text/plain; charset=utf-8", int64(len(running)), strings.NewReader(running))
	}}}
}

// errorBody returns an error in Ollama's format, with drayman's reason code
// added.
func errorBody(f *engine.Refusal) []byte {
	body, _ := json.Marshal(map[string]any{"error": f.Reason.Message, "code": f.Reason.Code}) // texts always encode
	return body
}

func unknownRoute(x *api.Exchange, known []string) error {
	verb, _, _ := strings.Cut(strings.TrimPrefix(x.Path, "/api/"), "/")
	if advice := alternativeTo(verb); advice != "" {
		return engine.Refuse(http.StatusNotImplemented, reason.UnknownRoute, "this is drayman, %s", advice)
	}
	return reason.New(reason.UnknownRoute, "there is no route %.200q%s; of Ollama's API, drayman has %s",
		x.R.URL.Path, suggest.Hint(x.Path, known), strings.Join(known, ", "))
}

// alternativeTo says what to do in place of an Ollama route that drayman lacks.
func alternativeTo(verb string) string {
	switch verb {
	case "create", "blobs":
		return "which has no Modelfiles; add the model to drayman.yaml, with its GGUF file or hf:ORG/REPO as the `source:`"
	case "push":
		return "which publishes no models; push with Ollama itself"
	}
	return ""
}

// common holds the fields of every generation and embedding request.
type common struct {
	Model     string          `json:"model"`
	KeepAlive json.RawMessage `json:"keep_alive"`
	Truncate  *bool           `json:"truncate"`
}

func (c *common) truncates() bool { return c.Truncate == nil || *c.Truncate }

func badRequest(format string, args ...any) error {
	return reason.New(reason.BadRequest, format, args...)
}

// decode reads the request's body into a struct, and returns its text too.
func decode(x *api.Exchange, into any) ([]byte, error) {
	body, err := x.ReadBody()
	if err != nil {
		return nil, err
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return nil, badRequest(`the request has no body; send JSON, such as {"model": "NAME"}`)
	}
	err = api.Decode(body, into)
	if why, ok := errors.AsType[*reason.Error](err); ok {
		// Remove the names of embedded Go structs from the field's path in the
		// message.
		why.Message = strings.NewReplacer("common.", "", "writing.", "", "named.", "").Replace(why.Message)
	}
	return body, err
}

// find looks up a model as Ollama does, in any letter case and with or without
// its tag. It also returns the name as the configuration spells it, with any
// @class.
func find(cfg *config.Config, name string) (config.Model, string, error) {
	if model, ok := cfg.Models[name]; ok {
		return model, name, nil
	}
	bare, class := splitClass(cfg, name)
	spelt, _ := cfg.Spelling(bare)
	name = cmp.Or(spelt, modelfile.WithoutDefaultTag(bare)) + class
	model, err := api.Resolve(cfg, name)
	return model, name, notFound(bare, err)
}

// splitClass removes "@class" from the end of a name. It also accepts
// "@class:latest", since clients add that tag to a name without one.
func splitClass(cfg *config.Config, name string) (bare, class string) {
	if at := strings.LastIndexByte(name, '@'); at >= 0 {
		suffix := strings.ToLower(modelfile.WithoutDefaultTag(name[at+1:]))
		if _, ok := cfg.Classes[suffix]; ok {
			return name[:at], "@" + suffix
		}
	}
	return name, ""
}

// notFound prefixes an unknown-model error with Ollama's wording, which clients
// look for. Other errors are returned unchanged.
func notFound(name string, err error) error {
	if err == nil || api.Explain(err).Reason.Code != reason.UnknownModel {
		return err
	}
	return reason.New(reason.UnknownModel, "model '%.200s' not found: %s", name, api.Explain(err).Reason.Message)
}
