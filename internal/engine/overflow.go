package engine

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

// overflowWords are how llama-server, vLLM and OpenAI, SGLang, and Anthropic say that a prompt is too long.
var overflowWords = []string{
	"exceeds the available context size", "maximum context length", "maximum model length",
	"longer than the model's context length", "prompt is too long",
}

func (r *Refusal) overflowed() bool {
	detail := gjson.Parse(r.Detail)
	if detail.Get("type").Str == "exceed_context_size_error" || detail.Get("code").Str == string(reason.ContextExceeded) {
		return true
	}
	message := strings.ToLower(r.Reason.Message)
	return slices.ContainsFunc(overflowWords, func(words string) bool { return strings.Contains(message, words) })
}

// TooLong refuses a prompt as llama-server would with a context of limit.
func TooLong(prompt, limit int, bound launch.Bound) *Refusal {
	r := Refuse(http.StatusBadRequest, reason.ContextExceeded,
		"request (%d tokens) exceeds the available context size (%d tokens); %s", prompt, limit, bound.Advice())
	r.Detail = fmt.Sprintf(`{"type":"exceed_context_size_error","n_prompt_tokens":%d,"n_ctx":%d}`, prompt, limit)
	r.ContextBound = &bound
	return r
}

var tokenCount = regexp.MustCompile(`(\d+) (?:input |output )?(?:tokens|maximum)`)

// Overflow reports whether the prompt was too long for the model's context. It also returns the sizes of
// both in tokens, which are zero if the worker did not give them.
func (r *Refusal) Overflow() (prompt, limit int, ok bool) {
	if r.Reason.Code != reason.ContextExceeded {
		return 0, 0, false
	}
	if detail := gjson.Parse(r.Detail); detail.Get("n_ctx").Int() > 0 {
		return int(detail.Get("n_prompt_tokens").Int()), int(detail.Get("n_ctx").Int()), true
	}
	// Servers give the two numbers in either order. The larger one is the prompt's.
	if found := tokenCount.FindAllStringSubmatch(r.Reason.Message, 3); len(found) == 2 {
		a, _ := strconv.Atoi(found[0][1])
		b, _ := strconv.Atoi(found[1][1])
		return max(a, b), min(a, b), true
	}
	return 0, 0, true
}
