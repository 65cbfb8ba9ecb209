// Package admin is drayman's own routes under /drayman/v1/, and a client for them. Who may call them is
// decided by whoever mounts the handler.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/fleet"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/tools/inspect/receipt"
)

const prefix = "/drayman/v1"

// Server describes the running server.
type Server struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
	URL     string `json:"url"`
	Config  string `json:"config,omitempty"`
	// ConfigError is why the file, as it is now, was not taken up.
	ConfigError string `json:"config_error,omitempty"`
	// StateError says why the state folder cannot hold jobs.
	StateError string `json:"state_error,omitempty"`
	// Background says that a command such as `drayman run` started it.
	Background bool `json:"background,omitempty"`
	// Stopping says that it takes no new requests, and exits when the running ones have ended.
	Stopping bool `json:"stopping,omitempty"`
}

// Status is the reply of GET /drayman/v1/status.
type Status struct {
	Server Server `json:"server"`
	node.Status
	// Jobs counts each model's jobs that have not ended. Only the first few of them are among the requests.
	Jobs map[string]int `json:"jobs"`
	// Fleet is absent for a node that is alone. POST /drayman/v1/fleet/nodes/NAME/drain, /resume and /forget
	// change it, and reply with it as it is afterwards.
	Fleet *fleet.Status `json:"fleet,omitempty"`
}

// Options are what the routes need.
type Options struct {
	Node   *node.Node
	Queue  *job.Queue
	Caches *checkpoint.Store
	Config func() *config.Config
	Server func() Server
	Fleet  *fleet.Member // nil for a node that is alone
	// Announce has the other nodes take up a change to the fleet.
	Announce func(context.Context)
	// Receipt inspects a model, without loading it.
	Receipt func(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error)
}

// New returns the handler of the routes.
func New(o Options) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, h func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := h(w, r); err != nil {
				api.WriteError(w, reason.Of(err, reason.Internal))
			}
		})
	}
	handle("GET "+prefix+"/status", o.status)
	handle("POST "+prefix+"/models/{model}/load", o.change(func(ctx context.Context, name string) error {
		return o.Node.Load(ctx, name, config.Interactive)
	}))
	handle("POST "+prefix+"/models/{model}/unload", o.change(o.Node.Unload))
	handle("GET "+prefix+"/models/{model}/receipt", o.receipt)
	handle("GET "+prefix+"/logs", o.logs)
	handle("DELETE "+prefix+"/caches", func(w http.ResponseWriter, _ *http.Request) error { return reply(w, o.Caches.Clear()) })
	handle("GET "+prefix+"/fleet", o.fleetStatus)
	for _, verb := range []string{Drain, Resume, Forget} {
		handle("POST "+prefix+"/fleet/nodes/{node}/"+verb, o.changeNode(verb))
	}
	handle("/", func(_ http.ResponseWriter, r *http.Request) error {
		return reason.New(reason.UnknownRoute, "there is no route %s %.200q; under %s/ there are GET status, GET jobs, GET events, GET logs, "+
			"GET models, POST models/pull, GET and DELETE models/NAME, POST models/NAME/copy, "+
			"GET models/NAME/receipt, POST models/NAME/load and /unload, DELETE caches, GET fleet, and POST fleet/nodes/NAME/drain, /resume and /forget", r.Method, r.URL.Path, prefix)
	})
	return mux
}

func (o Options) status(w http.ResponseWriter, r *http.Request) error {
	status, err := o.nodeStatus(r.URL.Query().Get("waiting"))
	if err != nil {
		return err
	}
	cfg := o.Config()
	status.Models = slices.DeleteFunc(status.Models, func(m node.ModelStatus) bool { return unused(cfg, m) })
	open, backlogs := map[string]int{}, o.Queue.Backlogs()
	for i, m := range status.Models {
		status.Models[i].Waiting += backlogs[m.Name].OnDisk // the scheduler sees only the front of a backlog
	}
	for model, b := range backlogs {
		if b.Open > 0 {
			open[model] = b.Open
		}
	}
	all := Status{Server: o.Server(), Status: status, Jobs: open}
	if o.Fleet != nil {
		all.Fleet = o.Fleet.Status()
	}
	return reply(w, all)
}

// unused reports whether a model is served only because it lies in the data folder, and nobody has asked for it.
func unused(cfg *config.Config, m node.ModelStatus) bool {
	return cfg.Models[m.Name].Incidental() && m.Loads+m.Waiting+len(m.Workers) == 0
}

func (o Options) nodeStatus(waiting string) (node.Status, error) {
	if waiting == "" {
		return o.Node.Status()
	}
	most, err := strconv.Atoi(waiting)
	if err != nil || most < 0 {
		return node.Status{}, reason.New(reason.BadRequest, "`waiting` is %.40q; give the number of waiting requests to list, 0 or more", waiting)
	}
	return o.Node.Front(most)
}

func (o Options) receipt(w http.ResponseWriter, r *http.Request) error {
	rehash, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("rehash"), "false"))
	if err != nil {
		return reason.New(reason.BadRequest, "`rehash` is true or false")
	}
	name, err := o.resolve(r.PathValue("model"))
	if err != nil {
		return err
	}
	captured, err := o.Receipt(r.Context(), name, rehash)
	if err != nil {
		return err
	}
	return reply(w, captured)
}

// change acts on a model, and replies with its state afterwards.
func (o Options) change(act func(context.Context, string) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		name, err := o.resolve(r.PathValue("model"))
		if err != nil {
			return err
		}
		if err := act(r.Context(), name); err != nil {
			return err
		}
		status, err := o.Node.Front(0)
		if err != nil {
			return err
		}
		for _, m := range status.Models {
			if m.Name == name {
				return reply(w, m)
			}
		}
		return reason.New(reason.UnknownModel, "model %q was removed from the configuration", name)
	}
}

// resolve follows an alias, and refuses another node's model. An unknown name is left for the node to refuse.
func (o Options) resolve(name string) (string, error) {
	cfg := o.Config()
	if m, _, ok := cfg.Resolve(name); ok {
		return m.Name, nil
	}
	if o.Fleet != nil {
		if m, _, ok := o.Fleet.Config(cfg).Resolve(name); ok {
			return "", o.Fleet.Elsewhere(m.Name)
		}
	}
	return name, nil
}

func reply(w http.ResponseWriter, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	_, _ = w.Write(text) // a caller that has left needs no error
	return nil
}
