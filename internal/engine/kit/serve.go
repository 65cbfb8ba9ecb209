package kit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"

	"drayman/internal/engine"
)

// MaxBody bounds a request to a worker, whatever drayman's own max_body allows.
const MaxBody = 256 << 20

// Handler answers a POST. An error that it returns before it has written is sent in OpenAI's shape: an
// *Error as it is, and any other as a 500. One that comes later cuts the reply short.
type Handler func(http.ResponseWriter, *http.Request) error

// Routes are a worker's handlers.
type Routes map[engine.Route]Handler

// Error is a worker's refusal.
type Error struct {
	Status  int    `json:"status"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Refuse formats an *Error.
func Refuse(status int, code, format string, args ...any) error {
	return &Error{status, code, fmt.Sprintf(format, args...)}
}

// Invalid formats the *Error of a request that is wrong.
func Invalid(format string, args ...any) error {
	return Refuse(http.StatusBadRequest, "invalid_request", format, args...)
}

// Unsupported is the code of a file that cannot be read.
const Unsupported = "unsupported_payload"

// Unreadable formats the *Error of such a file.
func Unreadable(format string, args ...any) error {
	return Refuse(http.StatusUnsupportedMediaType, Unsupported, format, args...)
}

// Listen serves the routes on a unix socket. When the context ends, so do those of the requests, and it
// returns nil once their handlers have.
func Listen(ctx context.Context, socket string, routes Routes) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Hour, BaseContext: func(net.Listener) context.Context { return ctx }}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		server.Close()
	}
	return nil
}

// ServeHTTP also answers /health.
func (routes Routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	out := &watched{ResponseWriter: w}
	var err error
	if handle := routes[engine.Route(r.URL.Path)]; r.URL.Path == "/health" {
		err = Reply(out, map[string]string{"status": "ok"})
	} else if handle == nil || r.Method != http.MethodPost {
		err = Refuse(http.StatusNotFound, "unknown_route", "there is no such route")
	} else {
		r.Body = http.MaxBytesReader(w, r.Body, MaxBody)
		err = handle(out, r)
	}
	if err == nil {
		return
	}
	refusal, ok := errors.AsType[*Error](err)
	if !ok && r.Context().Err() == nil {
		log.Print(err)
	}
	if out.begun || r.Context().Err() != nil {
		panic(http.ErrAbortHandler)
	}
	kind := "invalid_request_error"
	refusal = cmp.Or(refusal, &Error{http.StatusInternalServerError, "engine_failed", err.Error()})
	if refusal.Status >= 500 {
		kind = "server_error"
	}
	w.Header().Del("Content-Length")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_ = Reply(w, map[string]any{"error": map[string]any{"message": refusal.Message, "type": kind, "code": refusal.Code, "param": nil}})
}

// Progress tells drayman that the work has got further, so that a long request is not taken for a stall.
func Progress(w http.ResponseWriter) { w.WriteHeader(http.StatusProcessing) }

// Reply sends a value as JSON.
func Reply(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// watched notes whether a reply has begun.
type watched struct {
	http.ResponseWriter
	begun bool
}

func (w *watched) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watched) WriteHeader(status int) {
	w.begun = w.begun || status >= http.StatusOK
	w.ResponseWriter.WriteHeader(status)
}

func (w *watched) Write(p []byte) (int, error) {
	w.begun = true
	return w.ResponseWriter.Write(p)
}
