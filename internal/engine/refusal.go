package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

const (
	maxErrorBody = 64 << 10
	maxErrorText = 2000
)

// Refusal is an error with an HTTP status. It is either a worker's error reply, or an error of drayman's whose status
// differs from the usual one for its code. It does not mean that the worker has failed.
type Refusal struct {
	Status int
	Reason *reason.Error
	Detail string // the worker's own error object, if it sent one
	// Paused says that the reply has outgrown the context, and can go on in a larger one from what the caller has.
	Paused bool
	// ContextBound is what limits the context that the prompt exceeded, or nil if that is not known.
	ContextBound *launch.Bound
}

func (r *Refusal) Error() string { return r.Reason.Message }
func (r *Refusal) Unwrap() error { return r.Reason }

// ErrSpeculates is a job's answer to a turn on a worker that speculates, if the request wants logprobs.
var ErrSpeculates = errors.New("the worker speculates, and so gives no logprobs; set `speculation: false` for the model")

// ErrSlowDrafts is a job's answer to a turn on a worker whose drafts have made other work wait too long for a slot.
var ErrSlowDrafts = errors.New("the worker's speculation makes requests slow to give way")

// Refuse formats a refusal.
func Refuse(status int, code reason.Code, format string, args ...any) *Refusal {
	return &Refusal{Status: status, Reason: reason.New(code, format, args...)}
}

// refusalOf reads an error in any of the usual shapes: OpenAI's, Anthropic's, FastAPI's or plain text.
func refusalOf(status int, body []byte) *Refusal {
	r := &Refusal{Status: status, Reason: &reason.Error{Code: reason.WorkerError}}
	text := strings.TrimSpace(string(body))
	if root := gjson.Parse(text); root.IsObject() && json.Valid([]byte(text)) {
		inner := root.Get("error")
		if inner.IsObject() {
			r.Detail = inner.Raw
		}
		text = cmp.Or(inner.Get("message").Str, inner.Str, root.Get("message").Str, root.Get("detail").String(), text)
	}
	if len(text) > maxErrorText {
		text = strings.ToValidUTF8(text[:maxErrorText], "") + "…"
	}
	r.Reason.Message = cmp.Or(text, fmt.Sprintf("the worker answered %d and gave no reason", status))
	if status == http.StatusBadRequest || status == http.StatusUnprocessableEntity {
		r.Reason.Code = reason.BadRequest
	}
	if r.overflowed() {
		r.Status, r.Reason.Code = http.StatusBadRequest, reason.ContextExceeded
	}
	return r
}

// refused explains a reply whose status is not a success.
func refused(req *Request, resp *http.Response) *Refusal {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // the status stands even if its text is cut
	status := resp.StatusCode
	r := refusalOf(status, body)
	switch {
	case status < http.StatusBadRequest:
		return Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q answered %d, and redirects are not followed; put its final address in `url`", req.Model, status)
	case status == http.StatusUnauthorized:
		// A 401 that was passed on would seem to be about the caller's key, and its text may quote the worker's key.
		return Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q refused drayman's credentials (401); check the model's `api_key_env`", req.Model)
	case status == http.StatusNotFound && strings.Contains(strings.ToLower(r.Error()), "model"):
		r.Reason.Message += " (if the worker knows the model by another name, set `upstream_name`)"
	case status == http.StatusNotFound || status == http.StatusMethodNotAllowed:
		return Refuse(http.StatusNotFound, reason.UnknownRoute,
			"the worker of model %q lacks the %s API (it answered %d); use a model whose server has it", req.Model, req.Route, status)
	}
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16); err == nil {
		r.Reason.RetryAfter = time.Duration(seconds) * time.Second
	}
	return r
}
