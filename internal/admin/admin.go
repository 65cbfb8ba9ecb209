// Package admin is drayman's own routes under /drayman/v1/, and a client for them.
package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/fleet"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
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
	Models models.Manager
	Config func() *config.Config
	Server func() Server
	Fleet  *fleet.Member // nil for a node that is alone
	// Announce has the other nodes take up a change to the fleet.
	Announce func(context.Context)
	// Receipt inspects a model, without loading it.
	Receipt func(ctx context.Context, model string, rehash bool) (*receipt.Receipt, error)
}

// Routes returns the routes that both the public port and the control socket have. All need an admin's key.
func (o Options) Routes() []api.Route {
	var routes []api.Route
	add := func(method, path string, serve func(*api.Exchange) error) {
		routes = append(routes, api.Route{Pattern: method + " " + prefix + path, Access: api.AdminKey, Serve: serve})
	}
	add("GET", "/status", o.status)
	add("GET", "/logs", o.logs)
	add("DELETE", "/caches", func(x *api.Exchange) error { return x.JSON(http.StatusOK, o.Caches.Clear()) })
	add("GET", modelsPath, o.listModels)
	add("POST", pullPath, pull)
	for _, path := range []string{"/models/{model}", pullPath} { // a model may be called "pull"
		add("GET", path, o.showModel)
		add("DELETE", path, removeModel)
	}
	add("POST", "/models/{model}/copy", copyModel)
	add("POST", "/models/{model}/load", o.change(func(ctx context.Context, name string) error {
		return o.Node.Load(ctx, name, config.Interactive)
	}))
	add("POST", "/models/{model}/unload", o.change(o.Node.Unload))
	add("GET", "/models/{model}/receipt", o.receipt)
	add("GET", "/fleet", o.fleetStatus)
	for _, verb := range []string{Drain, Resume, Forget} {
		add("POST", "/fleet/nodes/{node}/"+verb, o.changeNode(verb))
	}
	for _, route := range routes { // a wrong method gets the list of routes too, and not 405
		_, path := route.Split()
		routes = append(routes, api.Route{Pattern: path, Access: api.AdminKey, Serve: NotFound})
	}
	return append(routes, api.Route{Pattern: prefix + "/", Access: api.AdminKey, Serve: NotFound})
}

// NotFound answers a request under /drayman/v1/ that no route takes. It redirects a path with a doubled slash or a
// dot segment to its clean form.
func NotFound(x *api.Exchange) error {
	clean := x.R.URL.JoinPath(x.R.URL.Path[len(x.Path):]) // the argument keeps a trailing slash
	if clean.Path != x.R.URL.Path {
		http.Redirect(x.W, x.R, clean.RequestURI(), http.StatusTemporaryRedirect)
		return nil
	}
	return reason.New(reason.UnknownRoute, "there is no route %s %.200q; under %s/ there are GET status, GET jobs, GET events, GET logs, "+
		"GET models, POST models/pull, GET and DELETE models/NAME, POST models/NAME/copy, "+
		"GET models/NAME/receipt, POST models/NAME/load and /unload, DELETE caches, GET fleet, and POST fleet/nodes/NAME/drain, /resume and /forget", x.R.Method, x.R.URL.Path, prefix)
}

func (o Options) status(x *api.Exchange) error {
	status, err := o.nodeStatus(x.R.URL.Query().Get("waiting"))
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
	return x.JSON(http.StatusOK, all)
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

func (o Options) receipt(x *api.Exchange) error {
	rehash, err := strconv.ParseBool(cmp.Or(x.R.URL.Query().Get("rehash"), "false"))
	if err != nil {
		return reason.New(reason.BadRequest, "`rehash` is true or false")
	}
	name, err := o.resolve(x.R.PathValue("model"))
	if err != nil {
		return err
	}
	captured, err := o.Receipt(x.R.Context(), name, rehash)
	if err != nil {
		return err
	}
	return x.JSON(http.StatusOK, captured)
}

// change acts on a model, and replies with its state afterwards.
func (o Options) change(act func(context.Context, string) error) func(*api.Exchange) error {
	return func(x *api.Exchange) error {
		name, err := o.resolve(x.R.PathValue("model"))
		if err != nil {
			return err
		}
		if err := act(x.R.Context(), name); err != nil {
			return err
		}
		status, err := o.Node.Front(0)
		if err != nil {
			return err
		}
		for _, m := range status.Models {
			if m.Name == name {
				return x.JSON(http.StatusOK, m)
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
