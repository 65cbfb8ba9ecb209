package batch

import (
	"testing"

	"drayman/internal/config"
)

func TestALineThatRefersToStoredResponsesCountsAsALargeBody(t *testing.T) {
	cfg := &config.Config{MaxBody: 1 << 20}
	var b batch
	b.Endpoint = "/v1/responses"
	for body, want := range map[string]int64{
		`{"input":"2","previous_response_id":"resp_1"}`:          cfg.MaxBody,
		`{"input":[{"type":"item_reference","id":"msg_1"}]}`:     cfg.MaxBody,
		`{"input":"1","previous_response_id":null}`:              0,
		`{"input":[{"role":"user","content":"item_reference"}]}`: 0,
	} {
		if spec, _ := (line{Body: []byte(body)}).spec(cfg, b); spec.Reads != want {
			t.Errorf("%s reads %d bytes, want %d", body, spec.Reads, want)
		}
	}
}
