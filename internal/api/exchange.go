package api

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
)

// Exchange is one request that has passed the access checks, with the methods to answer it.
// Its writes fail once the client has read nothing for a minute.
type Exchange struct {
	W      http.ResponseWriter
	R      *http.Request
	Path   string // without a final slash
	Config *config.Config
	Key    config.Key // empty for a caller that needs none
	Admin  bool       // the caller may manage the server, and see everyone's work

	control bool // it came through the control socket
	out     *reply
	options *Options
	trace   traceparent.Value
}

// Allow returns a 405 error unless the request has one of the methods. It is
// for routes whose pattern has no method. GET includes HEAD.
func (x *Exchange) Allow(methods ...string) error {
	r := x.R
	if slices.Contains(methods, r.Method) || (r.Method == http.MethodHead && slices.Contains(methods, http.MethodGet)) {
		return nil
	}
	x.W.Header().Set("Allow", strings.Join(methods, ", "))
	return engine.Refuse(http.StatusMethodNotAllowed, reason.UnknownRoute, "%.200q takes %s, not %.20s", r.URL.Path, strings.Join(methods, " or "), r.Method)
}

// JSON sends v as the complete reply.
func (x *Exchange) JSON(status int, v any) error {
	body, err := json.Marshal(v)
	if err == nil {
		x.out.whole(status, body)
	}
	return err
}

// Send sends a complete reply of any content type. A negative length means that
// it is unknown.
func (x *Exchange) Send(status int, contentType string, length int64, body io.Reader) error {
	return x.out.send(status, contentType, length, body)
}

// BeginEvents opens a stream of server-sent events.
func (x *Exchange) BeginEvents() error {
	x.out.openStream()
	x.W.WriteHeader(http.StatusOK)
	return x.out.Heartbeat()
}

// Event sends one event of a stream.
func (x *Exchange) Event(e client.Event) error { return x.out.Event(e) }

// Heartbeat keeps a stream alive.
func (x *Exchange) Heartbeat() error { return x.out.Heartbeat() }

// Writer returns the exchange's own writer, which sets the timing headers and gives up on a client that
// has stopped reading. After its Begin, an error that Serve returns cuts the connection.
func (x *Exchange) Writer() relay.Writer { return x.out }
