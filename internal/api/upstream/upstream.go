// Package upstream lets admins call a worker's own routes.
//
// A call is a request like any other to the scheduler: it loads its model, and holds a slot until it ends.
package upstream

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/serve/relay"
)

// writeTimeout is how long the caller may read nothing of the reply.
const writeTimeout = time.Minute

// Only these headers are passed on, so that no credential, cookie or CORS header passes in either direction.
var (
	toWorker = [...]string{
		"Accept", "Accept-Encoding", "Accept-Language", "Content-Type", "Content-Encoding", "Range", "If-Range", "If-None-Match", "If-Modified-Since",
		"Last-Event-Id", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Traceparent", "Tracestate", "X-Request-Id",
	}
	toCaller = [...]string{
		"Content-Type", "Content-Length", "Content-Encoding", "Content-Disposition", "Content-Range", "Accept-Ranges", "Etag", "Last-Modified",
		"Allow", "Retry-After",
	}
)

// Routes returns the routes. They check the method themselves, after the model and the caller's site. A path
// below /drayman/v1/models that is not a worker's goes to notFound.
func Routes(admitter ticket.Admitter, notFound func(*api.Exchange) error) []api.Route {
	forward := func(x *api.Exchange) error {
		to, ours, err := parse(x.Config, x.R.URL)
		if !ours {
			return notFound(x)
		} else if err != nil {
			return err
		}
		return serve(x, admitter, to)
	}
	return []api.Route{
		{Pattern: ownPrefix + "{model}/upstream/{path...}", Access: api.AdminKey, Serve: forward},
		{Pattern: shortPrefix + "{model}/{path...}", Access: api.AdminKey, Serve: forward},
		// A wildcard does not match a model's name that is empty or has slashes.
		{Pattern: ownPrefix, Access: api.AdminKey, Serve: forward},
		{Pattern: shortPrefix, Access: api.AdminKey, Serve: forward},
	}
}

func serve(x *api.Exchange, admitter ticket.Admitter, to target) error {
	// An <img> on another site's page sends no Origin, and could otherwise make this server load a model.
	if site := x.R.Header.Get("Sec-Fetch-Site"); (site == "cross-site" || site == "same-site") && x.R.Header.Get("Origin") == "" {
		return reason.New(reason.Forbidden, "another site's page may not call a worker's routes; type the address yourself")
	}
	if x.R.Header.Get("Upgrade") == "websocket" {
		return reason.New(reason.BadRequest, "WebSockets are not passed to a worker")
	}
	if err := x.Allow(http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions); err != nil {
		return err
	}
	class, err := nonPreemptibleClass(x.Config)
	if err != nil {
		return err
	}
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	usesSlots := mayUseSlots(x.R.Method, to.path)
	t, err := admitter.Admit(ticket.Ask{Model: to.model, Class: class, Key: x.Key.Name, Trivial: true, WholeCache: usesSlots, Trace: traceparent.ID(x.R.Header)})
	if err != nil {
		return err
	}
	var result ticket.Result
	defer func() { t.Close(result) }()
	ctx := x.R.Context()
	turn, err := x.Await(t)
	if err != nil {
		return err
	}
	if err := refuseSleepRoutes(turn.Launch, to.path); err != nil {
		result.Outcome = ticket.Rejected
		return err
	}
	if usesSlots {
		defer turn.Share(ctx)()
	}
	turn.Endpoint.Token = turn.Launch.Token // not the key that drayman generated, which unlocks routes that only drayman may use
	resp, err := send(x.R, turn.Endpoint, to, body)
	if err != nil {
		if ctx.Err() == nil {
			t.ConnectionFailed(err, false) // the node finds the real cause, which Await returns
		}
		if _, cause := x.Await(t); cause != nil {
			return cause
		}
		result.Why = reason.Of(err, reason.WorkerError)
		return result.Why
	}
	defer resp.Body.Close()
	if err := pass(x.W, resp, turn.Endpoint, to); err != nil {
		if why, broke := errors.AsType[*reason.Error](err); broke && ctx.Err() == nil {
			result.Why = why
		}
		return relay.ErrGone // an error cannot be added to a reply of unknown format, so abort the connection
	}
	result.Outcome = ticket.Answered
	if resp.StatusCode >= http.StatusBadRequest {
		result.Outcome = ticket.Rejected
	}
	return nil
}

// nonPreemptibleClass returns a class whose work is neither interrupted nor frozen.
func nonPreemptibleClass(cfg *config.Config) (string, error) {
	for _, name := range slices.Concat([]string{config.Interactive}, slices.Sorted(maps.Keys(cfg.Classes))) {
		if !cfg.Classes[name].Preemptible {
			return name, nil
		}
	}
	return "", reason.New(reason.Conflict, "a call to a worker's own route cannot be interrupted, and every class is preemptible; add one that is not")
}

func mayUseSlots(method, path string) bool {
	return method == http.MethodPost && !slices.Contains([]string{"/tokenize", "/detokenize", "/apply-template"}, path)
}

func send(from *http.Request, at launch.Endpoint, to target, body []byte) (*http.Response, error) {
	worker := client.For(at)
	req, err := worker.NewRequest(from.Context(), from.Method, to.path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = from.URL.RawQuery
	copyHeaders(req.Header, from.Header, toWorker[:])
	req.Header.Set("Via", "1.1 drayman") // so that a drayman behind this one does not take the caller for a local one
	return worker.Do(req)
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if values := from[name]; values != nil {
			to[name] = values
		}
	}
}

// pass copies the worker's reply to the caller. It returns a *reason.Error if the fault is the worker's.
func pass(w http.ResponseWriter, resp *http.Response, at launch.Endpoint, to target) error {
	h := w.Header()
	h.Set("Content-Type", "application/octet-stream") // unless the worker says
	copyHeaders(h, resp.Header, toCaller[:])
	// Sandbox a worker's pages: they share the dashboard's origin, and could
	// otherwise read the admin's key.
	h.Set("Content-Security-Policy", "sandbox; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Accel-Buffering", "no")
	if next, err := resp.Location(); err == nil {
		if inside, ok := within(next, resp.Request.URL, at); ok {
			h.Set("Location", to.prefix+inside)
		}
	}
	control := http.NewResponseController(w)
	w.WriteHeader(resp.StatusCode)
	buf := make([]byte, 16<<10)
	for n, err := 0, error(nil); ; n, err = resp.Body.Read(buf) {
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout)) // if the connection is gone, the write says so
		if n > 0 {
			if _, err := w.Write(buf[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if gone := control.Flush(); gone != nil {
			return gone
		} else if err != nil {
			return reason.New(reason.WorkerError, "the worker's reply broke off: %v", err)
		}
	}
}

// within returns the worker's path that a redirect leads to. It reports false
// for a redirect to anywhere else, which could leak the caller's key.
func within(next, asked *url.URL, at launch.Endpoint) (string, bool) {
	base, err := url.Parse(at.URL)
	if err != nil || next.Host != asked.Host {
		return "", false
	}
	rest, ok := strings.CutPrefix(next.RequestURI(), base.EscapedPath())
	return rest, ok && strings.HasPrefix(rest, "/")
}
