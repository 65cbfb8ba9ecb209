// Package api is drayman's HTTP server. It checks who may call a route, turns each wire format into one request
// for package relay, and writes replies and errors in that format.
//
// Each package that serves routes lists them as a []Route. Package app joins those lists into Options.Routes.
package api

import (
	"context"
	stdlog "log"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/text/suggest"
)

const (
	modelsPath  = "/v1/models"
	healthPath  = "/health"
	readyPath   = "/readyz"
	traceHeader = "X-Drayman-Trace-Id"

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// stallTimeout is how long a client may send nothing of its body, or read nothing of its reply.
	stallTimeout = time.Minute
)

// Options are what the handler needs of the rest of drayman.
type Options struct {
	Config   func() *config.Config // the current version; called once for each request
	Admitter ticket.Admitter
	Describe func(model string) ModelInfo
	Models   models.Manager
	Routes   []Route // of other packages; one with the pattern of a built-in route replaces it
	// Async, if set, answers a call that has `Prefer: respond-async`.
	Async func(*Exchange, Call) error
	Fleet Fleet // nil unless the node is in a fleet
	Log   *slog.Logger

	// These may be nil.
	Ready     func() error           // an error says why a load balancer should send nothing here
	Certified func(host string) bool // the server's TLS certificate names the host
	Failed    func(status int)       // counts the errors that are sent to clients
}

// ModelInfo is what is known of a model beyond its configuration.
type ModelInfo struct {
	Kind    launch.Kind
	Context int // zero if unknown
	Loaded  bool
	// RawVectors says that Ollama's /api/embeddings does not normalise the model's vectors. It is set only for
	// another node's model.
	RawVectors bool
}

type handler struct {
	Options
	mux          *http.ServeMux
	started      time.Time
	stallTimeout time.Duration
	control      bool // it serves the control socket, whose callers are not checked
	held         bodies
}

// New returns the handler of every route.
func New(o Options) http.Handler {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	h := &handler{Options: o, started: time.Now(), stallTimeout: stallTimeout}
	h.mux = newMux(h.table(), h.serve)
	return h
}

// Table returns every route that New would serve.
func Table(o Options) []Route { return (&handler{Options: o}).table() }

func (h *handler) table() []Route {
	table := slices.Concat(h.Routes, []Route{
		{Pattern: "GET " + healthPath, Access: NoKey, Serve: alive},
		{Pattern: "GET " + readyPath, Access: NoKey, Serve: h.ready},
		{Pattern: "/", Serve: unknownRoute},
	})
	if h.Admitter == nil { // the private server of a tool such as `drayman bench` takes no inference requests
		return table
	}
	for path := range inferenceRoutes {
		table = append(table, Route{Pattern: "POST " + path, Serve: infer})
	}
	return append(table,
		Route{Pattern: "GET " + modelsPath, Serve: h.models},
		Route{Pattern: "GET " + modelsPath + "/{model...}", Serve: h.models},
	)
}

// NewControl returns the handler of the control socket, which checks nothing:
// whoever can open the socket owns the server.
func NewControl(o Options) http.Handler {
	h := New(o).(*handler)
	h.control = true
	return h
}

// NewServer returns a server for a handler from New. It has no limit on a whole request or reply, which
// would cut a long stream; the handler times out a client that stalls instead.
func NewServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          stdlog.New(serverLog{log}, "", 0),
	}
}

// serverLog passes net/http's error log on to slog.
type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.Contains(text, "TLS handshake error") && (strings.HasSuffix(text, "EOF") || strings.HasSuffix(text, "reset by peer")) {
		l.log.Debug(text) // a port scan or a TCP health check
	} else {
		l.log.Warn(text)
	}
	return len(line), nil
}

// trace continues or starts the request's trace. It sets the request's Traceparent, which the worker gets, and the
// reply's trace id.
func trace(w http.ResponseWriter, r *http.Request) traceparent.Value {
	v := traceparent.Continue(r.Header)
	both := []string{string(v), v.ID()} // in one allocation
	r.Header[traceparent.Header], w.Header()[traceHeader] = both[:1:1], both[1:]
	return v
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	routed := r.WithContext(context.WithValue(r.Context(), originalURL{}, r.URL))
	routed.URL = muxURL(r.URL)
	h.mux.ServeHTTP(w, routed)
}

// serve checks that the caller may use the route, runs it, and sends any error.
func (h *handler) serve(w http.ResponseWriter, r *http.Request, route Route) {
	out := &reply{w: w, control: http.NewResponseController(w), stallTimeout: h.stallTimeout, form: formOf(r), filler: fillerFor(r), share: share{all: &h.held}}
	defer out.share.release()
	if r.ContentLength != 0 {
		out.extendReadDeadline() // net/http drains the body even if the request is refused
	}
	x := &Exchange{W: w, R: r, Path: strings.TrimSuffix(r.URL.Path, "/"), Config: h.Config(), out: out, options: &h.Options}
	x.trace = trace(w, r)
	x.R = r.WithContext(traceparent.With(r.Context(), x.trace)) // for routes that make calls with headers of their own
	answered, err := h.check(x, route.Access)
	if !answered && err == nil {
		err = route.Serve(x)
		out.extendWriteDeadline() // net/http has yet to write the end of the reply
	}
	if err != nil {
		x.fail(route, err)
	}
}

// check checks the Host, then the Origin, then the key, and records who the caller is. It answers a CORS preflight
// request itself.
func (h *handler) check(x *Exchange, access Access) (answered bool, err error) {
	if h.control {
		x.Admin, x.control = true, true
		return false, nil
	}
	if err := checkHost(x.Config, x.R.Host); err != nil && (h.Certified == nil || !h.Certified(hostName(x.R.Host))) {
		return false, err
	}
	if answered, err := checkOrigin(x.Config, x.W, x.R); answered || err != nil || access == NoKey {
		return answered, err
	}
	x.Key, err = authorize(x.Config, x.R, access == AdminKey)
	x.Admin = x.Key.Admin || len(x.Config.Keys) == 0
	return false, err
}

func unknownRoute(x *Exchange) error {
	known := slices.AppendSeq([]string{healthPath, readyPath, modelsPath}, maps.Keys(inferenceRoutes))
	return reason.New(reason.UnknownRoute, "there is no route %.200q%s; GET %s lists the models",
		x.R.URL.Path, suggest.Hint(x.Path, known), modelsPath)
}

func alive(x *Exchange) error { return x.JSON(http.StatusOK, map[string]string{"status": "ok"}) }

// ready says whether the server takes work. Its 503 is an ordinary answer, and is not logged as a failure.
func (h *handler) ready(x *Exchange) error {
	if h.Ready != nil {
		if err := h.Ready(); err != nil {
			why := reason.Of(err, reason.Internal)
			return x.JSON(http.StatusServiceUnavailable, map[string]string{"status": string(why.Code), "message": why.Message})
		}
	}
	return alive(x)
}
