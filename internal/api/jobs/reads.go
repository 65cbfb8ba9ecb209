package jobs

import (
	"github.com/tidwall/gjson"

	"drayman/internal/api/responses"
	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// Reads is the job.Spec.Reads of a call. One that refers to stored responses counts as the most that it can
// grow to, because those may not have their output until the job runs.
func Reads(cfg *config.Config, path string, body []byte) int64 {
	if path != string(engine.Responses) && path != string(engine.InputTokens) {
		return 0
	}
	request, err := rawjson.Parse(body)
	if err != nil {
		return 0
	}
	refers := request.Get("previous_response_id").Str != ""
	if input := request.Raw("input"); len(input) > 0 && input[0] == '[' {
		rawjson.Elements(input, func(item []byte) {
			refers = refers || responses.ItemType(gjson.ParseBytes(item)) == "item_reference"
		})
	}
	if !refers {
		return 0
	}
	return cfg.MaxBody
}
