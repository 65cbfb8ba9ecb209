package llamacpp

import (
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"drayman/internal/ticket"
)

// amend makes a chunk's usage and timings, which are those of one call, describe the whole request.
func amend(chunk []byte, r ticket.Result) []byte {
	set := func(path string, value any) {
		if gjson.GetBytes(chunk, path).Exists() {
			chunk, _ = sjson.SetBytes(chunk, path, value) // a path that exists can be set
		}
	}
	set("usage.prompt_tokens", r.PromptTokens)
	set("usage.completion_tokens", r.OutputTokens)
	set("usage.total_tokens", r.PromptTokens+r.OutputTokens)
	set("usage.prompt_tokens_details.cached_tokens", r.CachedTokens)
	set("timings.cache_n", r.CachedTokens)
	phase := func(name string, tokens int, took time.Duration) {
		ms := float64(max(took.Microseconds(), 1)) / 1000
		set(name+"_n", tokens)
		set(name+"_ms", ms)
		set(name+"_per_token_ms", ms/float64(max(tokens, 1)))
		set(name+"_per_second", 1000*float64(tokens)/ms)
	}
	phase("timings.prompt", r.PromptTokens-r.CachedTokens, r.Prefill)
	phase("timings.predicted", r.OutputTokens, r.Decode)
	return chunk
}
