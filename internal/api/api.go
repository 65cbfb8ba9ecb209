// Package api is drayman's HTTP front. It decides who may ask, turns each wire format into one request
// for relay, and writes replies and errors in the route's own form.
package api

import (
	"log/slog"
	"net/http"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/launch"
	"drayman/internal/reason"
	"drayman/internal/suggest"
	"drayman/internal/ticket"
)

const (
	adminPrefix = "/drayman/v1/"
	modelsPath  = "/v1/models"
	healthPath  = "/health"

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
	Log      *slog.Logger
}

// ModelInfo is what is known of a model beyond its configuration.
type ModelInfo struct {
	Kind    launch.Kind
	Context int // zero if unknown
	Loaded  bool
}

type handler struct {
	Options
	started  time.Time
	patience time.Duration
}

// New returns the handler of every route.
func New(o Options) http.Handler {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	return &handler{Options: o, started: time.Now(), patience: patience}
}

// NewServer returns a server for a handler from New. It has no limit on a whole request or reply, which
// would cut a long stream; the handler limits silence instead.
func NewServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &reply{w: w, control: http.NewResponseController(w), patience: h.patience, form: formOf(r)}
	if r.ContentLength != 0 {
		out.awaitBody() // the server reads a refused request's body too
	}
	if err := h.serve(out, r); err != nil {
		h.fail(out, r, err)
	}
}

func (h *handler) serve(out *reply, r *http.Request) error {
	cfg, path := h.Config(), strings.TrimSuffix(r.URL.Path, "/")
	if err := checkHost(cfg, r.Host); err != nil {
		return err
	}
	if answered, err := checkOrigin(cfg, out.w, r); answered || err != nil {
		return err
	}
	if path == healthPath {
		if err := allow(out.w, r, http.MethodGet); err != nil {
			return err
		}
		return out.json(map[string]string{"status": "ok"})
	}
	admin := strings.HasPrefix(r.URL.Path, adminPrefix) && h.Admin != nil
	key, err := authorize(cfg, r, admin)
	if err != nil {
		return err
	}
	if rt, ok := routes[path]; ok {
		if err := allow(out.w, r, http.MethodPost); err != nil {
			return err
		}
		return h.infer(out, r, cfg, rt, key)
	}
	switch {
	case admin:
		r.Body = http.MaxBytesReader(out.w, r.Body, cfg.MaxBody)
		h.Admin.ServeHTTP(out.w, r)
		return nil
	case path == modelsPath || strings.HasPrefix(path, modelsPath+"/"):
		if err := allow(out.w, r, http.MethodGet); err != nil {
			return err
		}
		return h.models(out, cfg, strings.TrimPrefix(path[len(modelsPath):], "/"))
	}
	known := []string{healthPath, modelsPath}
	for p := range routes {
		known = append(known, p)
	}
	return reason.New(reason.UnknownRoute, "there is no route %.200q%s; GET %s lists the models",
		r.URL.Path, suggest.Hint(path, known), modelsPath)
}

func allow(w http.ResponseWriter, r *http.Request, method string) error {
	if r.Method == method || (r.Method == http.MethodHead && method == http.MethodGet) {
		return nil
	}
	w.Header().Set("Allow", method)
	return refuse(http.StatusMethodNotAllowed, reason.UnknownRoute, "%.200q takes %s, not %.20s", r.URL.Path, method, r.Method)
}
