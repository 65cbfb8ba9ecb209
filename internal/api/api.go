// Package api is drayman's HTTP front. It decides who may ask, turns each wire format into one request
// for relay, and writes replies and errors in the route's own form.
package api

import (
	stdlog "log"
	"log/slog"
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
	adminPrefix = "/drayman/v1/"
	modelsPath  = "/v1/models"
	healthPath  = "/health"
	readyPath   = "/readyz"
	traceHeader = "X-Drayman-Trace-Id"

	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// patience is how long a client may send nothing of its body, or read nothing of its reply.
	patience = time.Minute
)

// Options are what the handler needs of the rest of drayman.
type Options struct {
	Config   func() *config.Config // the current version; called once for each request
	Admitter ticket.Admitter
	Describe func(model string) ModelInfo
	Admin    http.Handler // gets the requests under /drayman/v1/, with their whole path
	Models   models.Manager
	Mounts   []Mount // the first that claims a path gets it
	// Async, if set, answers a call whose caller prefers a job.
	Async func(*Exchange, Call) error
	Fleet Fleet // nil for a node that is alone
	Log   *slog.Logger

	// These may be nil.
	Ready     func() error           // why a load balancer should send nothing here
	Certified func(host string) bool // the server's TLS certificate names the host
	Failed    func(status int)       // counts the errors that clients are told
}

// ModelInfo is what is known of a model beyond its configuration.
type ModelInfo struct {
	Kind    launch.Kind
	Context int // zero if unknown
	Loaded  bool
	// RawVectors, told only of another node's model, says that Ollama's /api/embeddings does not normalise them.
	RawVectors bool
}

type handler struct {
	Options
	started  time.Time
	patience time.Duration
	control  bool // whoever can reach it owns the server
	held     bodies
}

// New returns the handler of every route.
func New(o Options) http.Handler {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	return &handler{Options: o, started: time.Now(), patience: patience}
}

// NewControl returns the handler of the control socket, which checks nothing:
// whoever can open the socket owns the server.
func NewControl(o Options) http.Handler {
	h := New(o).(*handler)
	h.control = true
	return h
}

// NewServer returns a server for a handler from New. It has no limit on a whole request or reply, which
// would cut a long stream; the handler limits silence instead.
func NewServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          stdlog.New(serverLog{log}, "", 0),
	}
}

// serverLog takes the complaints of net/http.
type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.Contains(text, "TLS handshake error") && (strings.HasSuffix(text, "EOF") || strings.HasSuffix(text, "reset by peer")) {
		l.log.Debug(text) // a probe of the port
	} else {
		l.log.Warn(text)
	}
	return len(line), nil
}

// trace gives the request the header that its worker is to get, and the reply its trace id.
func trace(w http.ResponseWriter, r *http.Request) traceparent.Value {
	v := traceparent.Continue(r.Header)
	both := []string{string(v), v.ID()} // in one allocation
	r.Header[traceparent.Header], w.Header()[traceHeader] = both[:1:1], both[1:]
	return v
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &reply{w: w, control: http.NewResponseController(w), patience: h.patience, form: formOf(r), filler: fillerFor(r), share: share{all: &h.held}}
	defer out.share.release()
	if r.ContentLength != 0 {
		out.awaitBody() // the server reads a refused request's body too
	}
	x := &Exchange{W: w, R: r, Path: strings.TrimSuffix(r.URL.Path, "/"), Config: h.Config(), out: out, options: &h.Options}
	x.trace = trace(w, r)
	var mount Mount
	if i := slices.IndexFunc(h.Mounts, func(m Mount) bool { return claims(m.Paths, x.Path) }); i >= 0 {
		mount = h.Mounts[i]
		x.R = r.WithContext(traceparent.With(r.Context(), x.trace)) // a mount may make calls with headers of its own
	}
	if err := h.serve(x, mount); err != nil {
		h.fail(x, mount, err)
	}
}

// check fills in who the caller is. It answers a preflight request itself.
func (h *handler) check(x *Exchange, open, admin bool) (answered bool, err error) {
	if h.control {
		x.Admin, x.control = true, true
		return false, nil
	}
	if err := checkHost(x.Config, x.R.Host); err != nil && (h.Certified == nil || !h.Certified(hostName(x.R.Host))) {
		return false, err
	}
	if answered, err := checkOrigin(x.Config, x.W, x.R); answered || err != nil || open {
		return answered, err
	}
	x.Key, err = authorize(x.Config, x.R, admin)
	x.Admin = x.Key.Admin || len(x.Config.Keys) == 0
	return false, err
}

func (h *handler) serve(x *Exchange, mount Mount) error {
	out, r, cfg, path := x.out, x.R, x.Config, x.Path
	own := mount.Serve == nil && h.Admin != nil && strings.HasPrefix(r.URL.Path, adminPrefix)
	if answered, err := h.check(x, path == healthPath || path == readyPath || claims(mount.Open, path), own || claims(mount.Admin, path)); answered || err != nil {
		return err
	}
	switch {
	case mount.Serve != nil:
		defer out.awaitReader()
		return mount.Serve(x)
	case own:
		r.Body = http.MaxBytesReader(out.w, r.Body, cfg.MaxBody)
		h.Admin.ServeHTTP(out.w, r)
		return nil
	case path == healthPath || path == readyPath:
		return h.probe(x)
	case h.Admitter == nil: // a tool's own scheduler has only its mounts
	case IsRoute(path):
		if err := x.Allow(http.MethodPost); err != nil {
			return err
		}
		return h.infer(x)
	case path == modelsPath || strings.HasPrefix(path, modelsPath+"/"):
		if err := x.Allow(http.MethodGet); err != nil {
			return err
		}
		return h.models(x, strings.TrimPrefix(path[len(modelsPath):], "/"))
	}
	known := []string{healthPath, readyPath, modelsPath}
	for p := range routes {
		known = append(known, p)
	}
	return reason.New(reason.UnknownRoute, "there is no route %.200q%s; GET %s lists the models",
		r.URL.Path, suggest.Hint(path, known), modelsPath)
}

// probe answers whether the server lives, or whether it takes work. A no is an answer, not a failure to log.
func (h *handler) probe(x *Exchange) error {
	if err := x.Allow(http.MethodGet); err != nil {
		return err
	}
	if x.Path == readyPath && h.Ready != nil {
		if err := h.Ready(); err != nil {
			why := reason.Of(err, reason.Internal)
			return x.JSON(http.StatusServiceUnavailable, map[string]string{"status": string(why.Code), "message": why.Message})
		}
	}
	return x.JSON(http.StatusOK, map[string]string{"status": "ok"})
}
