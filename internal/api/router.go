package api

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// Access says who may call a route, once the Host and Origin checks have passed.
type Access int

// A server without keys admits local and trusted callers to every route.
const (
	AnyKey   Access = iota
	AdminKey        // a key with `scope: admin`
	NoKey
)

// Route is one row of the table of routes.
type Route struct {
	// Pattern is "METHOD /path" in the syntax of http.ServeMux, and GET includes HEAD. The most specific path is
	// chosen first, and then the method. A pattern without a method takes the methods that no earlier route of its
	// path takes; without one, those get 405. The caller's path may have a trailing slash.
	Pattern string
	Access  Access
	// Serve answers a request, or returns the error to answer with. Returning relay.ErrGone cuts the connection.
	Serve func(*Exchange) error
	// Error gives the status and JSON body of any error, a failed access check included. If it is nil, errors have
	// OpenAI's form, or Anthropic's for its clients.
	Error func(*engine.Refusal) (status int, body []byte)
}

// Split returns the pattern's method, which may be empty, and its path.
func (r Route) Split() (method, path string) {
	start := strings.Index(r.Pattern, "/")
	return strings.TrimSpace(r.Pattern[:start]), r.Pattern[start:]
}

// NotFound returns a handler that says that there is no such route, followed by the advice.
func NotFound(advice string) func(*Exchange) error {
	return func(x *Exchange) error {
		return reason.New(reason.UnknownRoute, "there is no route %.200q; %s", x.Path, advice)
	}
}

// newMux returns a mux that passes each request to serve, with its route. Of two routes with the same pattern,
// the first is used.
//
// The mux matches only paths, because its own 405 is plain text and would come before the access checks.
func newMux(table []Route, serve func(http.ResponseWriter, *http.Request, Route)) *http.ServeMux {
	byPath := map[string][]Route{}
	for _, route := range table {
		_, path := route.Split()
		if !slices.ContainsFunc(byPath[path], func(r Route) bool { return r.Pattern == route.Pattern }) {
			byPath[path] = append(byPath[path], route)
		}
	}
	mux := http.NewServeMux()
	for path, routes := range byPath {
		last := path[strings.LastIndex(path, "/")+1:]
		tail, hasTail := strings.CutSuffix(strings.TrimPrefix(last, "{"), "...}")
		depth := strings.Count(path, "/")
		if !hasTail && last != "" && last != "{$}" {
			path += "/{$}" // every path from muxURL ends in a slash
		}
		mux.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			r.URL = r.Context().Value(originalURL{}).(*url.URL)
			if hasTail { // the mux took this value from muxURL's spelling
				segments := strings.Split(strings.TrimSuffix(r.URL.Path, "/"), "/")
				r.SetPathValue(tail, strings.Join(segments[depth:], "/"))
			}
			serve(w, r, forMethod(routes, r.Method))
		})
	}
	return mux
}

// originalURL is the context key of the URL that the caller sent, while the request has muxURL's.
type originalURL struct{}

// muxURL rewrites a URL so that ServeMux never redirects it. The mux would
// redirect to add a trailing slash, and to remove empty, "." and ".." segments,
// which must reach a worker, or be refused, as they were sent.
func muxURL(u *url.URL) *url.URL {
	segments := strings.Split(strings.TrimSuffix(u.EscapedPath(), "/"), "/")
	for i := 1; i < len(segments); i++ {
		switch segments[i] {
		case "":
			segments[i] = "%2F" // no name or single wildcard matches this
		case ".", "..":
			segments[i] = strings.ReplaceAll(segments[i], ".", "%2E")
		}
	}
	escaped := strings.Join(segments, "/") + "/"
	path, _ := url.PathUnescape(escaped) // EscapedPath is always valid
	return &url.URL{Path: path, RawPath: escaped}
}

// forMethod picks the route of a path that accepts the method. If there is
// none, it returns a route that answers 405, with the access rule of the path's
// first route.
func forMethod(routes []Route, method string) Route {
	var allowed []string
	for _, route := range routes {
		m, _ := route.Split()
		if m == "" || m == method || m == http.MethodGet && method == http.MethodHead {
			return route
		}
		allowed = append(allowed, m)
	}
	refusal := routes[0]
	refusal.Serve = func(x *Exchange) error { return x.Allow(allowed...) }
	return refusal
}
