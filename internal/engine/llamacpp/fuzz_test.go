package llamacpp

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
)

// Whatever objects a worker streams, the reply that is made of them is JSON.
func FuzzAssemble(f *testing.F) {
	f.Add(`{"id":"a","choices":[{"index":0,"delta":{"content":"a\"","tool_calls":[{"index":1,"function":{"arguments":"{"}}]}}]}
{"choices":[{"delta":{"content":"b"},"text":"t","logprobs":{"content":[1]},"finish_reason":"stop"}],"usage":{}}`)
	f.Add(`{"type":"message_start","message":{"content":[],"usage":{"input_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"tool_use"}}
{"type":"content_block_delta","index":0,"delta":{"partial_json":"{\"a\":1}"}}
{"type":"message_delta","delta":{"stop_reason":"x"},"response":{"created_at":1}}`)
	f.Fuzz(func(t *testing.T, stream string) {
		for _, route := range []engine.Route{engine.Chat, engine.Completions, engine.Messages, engine.Responses} {
			a, last := assemblerFor(route), gjson.Result{}
			for event := range strings.Lines(stream) {
				if json.Valid([]byte(event)) {
					last = gjson.Parse(event)
					a.add(last)
				}
			}
			if reply := a.reply(last); !json.Valid(reply) {
				t.Fatalf("%s: got %s", route, reply)
			}
		}
	})
}
