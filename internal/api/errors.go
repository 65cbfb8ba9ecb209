package api

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
	"drayman/internal/text/rawjson"
)

// errorForm is the shape in which a route's clients expect errors.
type errorForm int

const (
	openAI      errorForm = iota
	typedOpenAI           // OpenAI's, but its error events are typed and numbered
	anthropic
)

func formOf(r *http.Request) errorForm {
	path := strings.TrimSuffix(r.URL.Path, "/")
	_, inference := inferenceRoutes[path]
	switch {
	case path == string(engine.Responses):
		return typedOpenAI
	case strings.HasPrefix(path, string(engine.Messages)), !inference && r.Header.Get("Anthropic-Version") != "":
		return anthropic
	}
	return openAI
}

// Status returns the HTTP status that goes with a code.
func Status(code reason.Code) int {
	switch code {
	case reason.BadRequest, reason.WrongKind, reason.ContextExceeded:
		return http.StatusBadRequest
	case reason.Unauthorized:
		return http.StatusUnauthorized
	case reason.Forbidden:
		return http.StatusForbidden
	case reason.UnknownRoute, reason.UnknownModel, reason.NotFound:
		return http.StatusNotFound
	case reason.Conflict, reason.WeightsChanged, reason.Canceled, reason.Expired:
		return http.StatusConflict
	case reason.DiskFull:
		return http.StatusInsufficientStorage
	case reason.BodyTooLarge:
		return http.StatusRequestEntityTooLarge
	case reason.QueueFull, reason.DeadlineTooSoon:
		return http.StatusTooManyRequests
	case reason.LoadFailed, reason.WorkerExited, reason.WorkerError:
		return http.StatusBadGateway
	case reason.LoadTimeout, reason.WorkerStalled:
		return http.StatusGatewayTimeout
	case reason.Internal:
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable
}

// retryAdvice sets Retry-After, and stops the SDKs' own retries where they would only repeat the failure.
func retryAdvice(h http.Header, r *reason.Error) {
	wait := r.RetryAfter
	switch r.Code {
	case reason.QueueFull, reason.DeadlineTooSoon, reason.BackingOff, reason.Quarantined, reason.MemoryTaken, reason.ShuttingDown:
		wait = max(wait, time.Second)
	}
	if wait > 0 {
		h.Set("Retry-After", strconv.FormatInt(int64((wait+time.Second-1)/time.Second), 10))
	}
	switch r.Code {
	case reason.DeadlineTooSoon, reason.NeverFits, reason.ModelUnavailable, reason.LoadFailed, reason.LoadTimeout,
		reason.OutOfMemory, reason.MemoryLimit, reason.Quarantined, reason.Conflict, reason.DiskFull:
		h.Set("X-Should-Retry", "false")
	}
}

// Failed logs and counts an error, and returns its status and reason. A route calls it only for an error that it
// writes to the client itself.
func (x *Exchange) Failed(err error) *engine.Refusal {
	f := Explain(err)
	level := slog.LevelDebug
	if f.Status >= http.StatusInternalServerError {
		level = slog.LevelWarn
	} else if x.out.model == "" { // the scheduler never saw it, so this is its only log line
		level = x.Config.Log.RequestLevel()
	}
	if x.options.Failed != nil {
		x.options.Failed(f.Status)
	}
	// The message stays out of the log: a worker may quote the prompt in it.
	x.options.Log.Log(x.R.Context(), level, "request failed", "trace_id", x.trace.ID(), "path", fmt.Sprintf("%.200s", x.R.URL.Path),
		"model", x.out.model, "status", f.Status, "code", f.Reason.Code)
	return f
}

// fail sends an error to the client: as the reply, as the last events of a stream, or by cutting the connection.
func (x *Exchange) fail(route Route, err error) {
	out, r := x.out, x.R
	if errors.Is(err, relay.ErrGone) {
		// Abort the connection, so that a client that is still there does not take
		// a partial reply for a complete one.
		panic(http.ErrAbortHandler)
	}
	f := x.Failed(err)
	switch {
	case out.streams:
		for _, event := range out.errorEvents(r, f) {
			_ = out.Event(event) // this fails only if the client has left
		}
	case out.begun:
		panic(http.ErrAbortHandler) // a body such as audio cannot carry an error, so abort the connection
	default:
		header := out.w.Header()
		retryAdvice(header, f.Reason)
		if f.Reason.ETA > 0 {
			SetETA(header, f.Reason.ETA, f.Reason.Bound, f.Reason.Guess)
		}
		if f.Status == http.StatusUnauthorized {
			header.Set("WWW-Authenticate", "Bearer")
		}
		if f.Reason.Code == reason.ShuttingDown {
			header.Set("Connection", "close") // so that the retry can be balanced to another server
		}
		if route.Error != nil {
			out.whole(route.Error(f))
			return
		}
		out.whole(f.Status, out.form.body(f))
	}
}

// ErrorBody returns a refusal as JSON in OpenAI's error format.
func ErrorBody(f *engine.Refusal) []byte { return openAI.body(f) }

// object returns the inner error object, with any further fields that the worker gave it.
func (form errorForm) object(f *engine.Refusal) []byte {
	detail, _ := rawjson.Parse([]byte(cmp.Or(f.Detail, "{}")))
	if detail.Bytes() == nil {
		detail, _ = rawjson.Parse([]byte("{}"))
	}
	kind := errorType(f.Status, form)
	if form != anthropic {
		kind = cmp.Or(detail.Get("type").Str, kind)
	}
	message, code := f.Reason.Message, cmp.Or(detail.Get("code").Str, string(f.Reason.Code))
	if f.Reason.Code == reason.ContextExceeded {
		code = string(f.Reason.Code) // OpenAI's clients compact on this code, whatever the worker called it
		if form == anthropic {
			message = overflowMessage(f)
		}
	}
	edits := []rawjson.Edit{
		{Key: "message", Value: string(chat.Marshal(message))},
		{Key: "type", Value: rawjson.Quote(kind)},
		{Key: "code", Value: rawjson.Quote(code)},
	}
	if form != anthropic && detail.Raw("param") == nil {
		edits = append(edits, rawjson.Edit{Key: "param", Value: "null"})
	}
	if f.Reason.ETA > 0 {
		edits = append(edits, rawjson.Edit{Key: "eta_ms", Value: strconv.FormatInt(f.Reason.ETA.Milliseconds(), 10)})
	}
	if f.Reason.Bound > 0 {
		edits = append(edits, rawjson.Edit{Key: "eta_bound_ms", Value: strconv.FormatInt(f.Reason.Bound.Milliseconds(), 10)})
	}
	if f.Reason.Guess {
		edits = append(edits, rawjson.Edit{Key: "eta_guess", Value: "true"})
	}
	return detail.With(edits...)
}

func (form errorForm) body(f *engine.Refusal) []byte {
	if form == anthropic {
		return fmt.Appendf(nil, `{"type":"error","error":%s}`, form.object(f))
	}
	return fmt.Appendf(nil, `{"error":%s}`, form.object(f))
}

// errorEvents returns the events that end a stream which has failed.
func (o *reply) errorEvents(r *http.Request, f *engine.Refusal) []client.Event {
	switch {
	case o.form == anthropic:
		return []client.Event{{Name: "error", Data: o.form.body(f)}}
	case o.form == typedOpenAI:
		return responses.Failed(o.firstEvent, o.events, o.form.object(f))
	case f.Reason.Code == reason.ContextExceeded && strings.HasPrefix(r.UserAgent(), "opencode/"):
		// opencode keeps only the message of an error in a stream. It compacts the
		// conversation if that message is itself the JSON of an overflow error.
		wrapped := *f
		wrapped.Reason = reason.New(f.Reason.Code, `{"type":"error","error":%s}`, o.form.object(f))
		f = &wrapped
	}
	return []client.Event{{Data: o.form.body(f)}}
}

// overflowMessage words a context overflow as Anthropic does, because its
// clients compact the conversation when they see that text.
func overflowMessage(f *engine.Refusal) string {
	const words = "prompt is too long"
	prompt, limit, _ := f.Overflow()
	switch {
	case limit > 0:
		remedy := "give the model a larger context"
		if f.ContextBound != nil {
			remedy = f.ContextBound.Remedy()
		}
		return fmt.Sprintf("%s: %d tokens > %d maximum; shorten the conversation, or %s", words, prompt, limit, remedy)
	case strings.HasPrefix(f.Reason.Message, words):
		return f.Reason.Message
	}
	return words + ": " + f.Reason.Message
}

func errorType(status int, form errorForm) string {
	switch {
	case status == http.StatusUnauthorized:
		return "authentication_error"
	case status == http.StatusForbidden:
		return "permission_error"
	case status == http.StatusTooManyRequests:
		return "rate_limit_error"
	case form == anthropic && status == http.StatusNotFound:
		return "not_found_error"
	case form == anthropic && status == http.StatusRequestEntityTooLarge:
		return "request_too_large"
	case status < http.StatusInternalServerError:
		return "invalid_request_error"
	case form == anthropic:
		return "api_error"
	}
	return "server_error"
}
