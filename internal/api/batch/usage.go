package batch

import (
	"cmp"

	"github.com/tidwall/gjson"
)

// usage is the tokens of a batch's answers, under the names of OpenAI's Responses API.
type usage struct {
	Input        int64 `json:"input_tokens"`
	InputDetails struct {
		Cached int64 `json:"cached_tokens"`
	} `json:"input_tokens_details"`
	Output        int64 `json:"output_tokens"`
	OutputDetails struct {
		Reasoning int64 `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	Total int64 `json:"total_tokens"`
}

// add counts one answer, whichever route gave it.
func (u *usage) add(answer []byte) {
	said := gjson.GetBytes(answer, "usage")
	either := func(chat, responses string) int64 { return cmp.Or(said.Get(chat).Int(), said.Get(responses).Int()) }
	apart := said.Get("cache_read_input_tokens").Int() // Anthropic's input_tokens leaves these out
	u.Input += either("prompt_tokens", "input_tokens") + apart
	u.InputDetails.Cached += either("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens") + apart
	u.Output += either("completion_tokens", "output_tokens")
	u.OutputDetails.Reasoning += either("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens")
	u.Total = u.Input + u.Output
}
