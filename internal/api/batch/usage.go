package batch

import (
	"cmp"

	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// usage is the total token count of a batch's replies, with the field names of
// OpenAI's Responses API.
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

// add adds the tokens of one reply, in the format of any inference route.
func (u *usage) add(answer []byte) {
	reply, _ := rawjson.Parse(answer) // a reply that is not a JSON object counts as zero
	counted, said := engine.Measure(reply), reply.Get("usage")
	u.Input += int64(counted.PromptTokens)
	u.InputDetails.Cached += int64(counted.CachedTokens)
	u.Output += int64(counted.OutputTokens)
	u.OutputDetails.Reasoning += cmp.Or(said.Get("completion_tokens_details.reasoning_tokens").Int(), said.Get("output_tokens_details.reasoning_tokens").Int())
	u.Total = u.Input + u.Output
}
