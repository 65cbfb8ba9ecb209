package edge

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// These error codes exist only in the contract. Its client searches an error's
// text for some of them.
const (
	asyncRequired  reason.Code = "async_required"
	inputTooLarge  reason.Code = "input_too_large"
	outputTooLarge reason.Code = "output_too_large"
	invalidPayload reason.Code = "invalid_payload"
	noEvidence     reason.Code = "no_evidence"
)

func invalid(format string, args ...any) error {
	return engine.Refuse(http.StatusBadRequest, invalidPayload, format, args...)
}

// failure is a refusal in the contract's terms.
type failure struct {
	status               int
	code, reason, detail string
}

func (f failure) recoverable() bool {
	return f.status == http.StatusConflict || f.status == http.StatusTooManyRequests || f.status >= http.StatusInternalServerError
}

// oversize reports whether a request was refused because its input is too long.
func oversize(f *engine.Refusal) bool {
	text := strings.ToLower(f.Reason.Message)
	says := func(words string) bool { return strings.Contains(text, words) }
	return f.Reason.Code == reason.BodyTooLarge || f.Reason.Code == inputTooLarge || f.Reason.Code == reason.ContextExceeded ||
		f.Status == http.StatusRequestEntityTooLarge ||
		(f.Reason.Code == reason.BadRequest || f.Reason.Code == reason.WorkerError) && slices.ContainsFunc([]string{"too large to process", "context size", "context length"}, says)
}

func translate(f *engine.Refusal) failure {
	code, detail := f.Reason.Code, f.Reason.Message
	unavailable := func(why string) failure {
		return failure{http.StatusServiceUnavailable, "model_unavailable", why, detail}
	}
	switch code {
	case reason.DeadlineTooSoon:
		return failure{http.StatusUnprocessableEntity, "deadline_exceeded", string(code), detail}
	case reason.LoadFailed, reason.OutOfMemory, reason.MemoryLimit:
		return unavailable("worker_start_failed")
	case reason.LoadTimeout:
		return unavailable("worker_health_timeout")
	case reason.BackingOff, reason.Quarantined:
		return unavailable("model_restart_suppressed")
	case reason.ModelUnavailable, reason.NeverFits, reason.MemoryTaken, reason.ShuttingDown, reason.DiskFull, reason.StoreDown:
		return unavailable(string(code))
	}
	switch {
	case oversize(f):
		return failure{http.StatusUnprocessableEntity, string(inputTooLarge), string(code), "input too large: " + detail}
	case f.Status >= http.StatusInternalServerError:
		return failure{f.Status, "worker_error", "worker_exception", detail}
	}
	// Prefer an engine's own code, such as unsupported_payload, which is more
	// specific.
	own := cmp.Or(gjson.Get(f.Detail, "code").Str, string(code))
	return failure{f.Status, own, own, detail}
}

func errorReply(refusal *engine.Refusal) (int, []byte) {
	f := translate(refusal)
	// The client reads only the start of the body, so the order of the fields
	// matters.
	body, _ := json.Marshal(struct { // strings always encode
		Error   string `json:"error"`
		Detail  string `json:"detail"`
		Reason  string `json:"reason"`
		EtaMs   int64  `json:"eta_ms,omitempty"`
		BoundMs int64  `json:"eta_bound_ms,omitempty"`
		Guess   bool   `json:"eta_guess,omitempty"`
	}{f.code, f.detail, f.reason, refusal.Reason.ETA.Milliseconds(), refusal.Reason.Bound.Milliseconds(), refusal.Reason.Guess})
	return f.status, body
}
