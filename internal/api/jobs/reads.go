package jobs

import (
	"github.com/tidwall/gjson"

	"drayman/internal/api/responses"
	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// Reads returns a call's job.Spec.Reads, the bytes that it loads besides its
// body. A call that refers to stored responses counts as `max_body`, because
// their size may be unknown until the job runs.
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
