package api

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/launch"
)

func TestLlamaCppSlot(t *testing.T) {
	slots := make(chan int64, 1)
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		slots <- gjson.GetBytes(body, "id_slot").Int()
		if send(w, token); strings.Contains(string(body), "hold") {
			hang(req)
		}
		send(w, finish+done)
	})
	r.Turn.Launch.Engine = launch.LlamaCpp
	check := func(fields string, want int64) {
		t.Helper()
		r.do("/v1/completions", `{"model":"chat",`+fields+`}`)
		if got := soon(t, slots); got != want {
			t.Errorf("%s went to slot %d, want %d", fields, got, want)
		}
	}
	check(`"id_slot":0`, 1)
	check(`"prompt":[1,2,"x"]`, 1)
	check(`"prompt":["a","b"],"id_slot":0`, -1)
	check(`"n":2`, -1)
	check(`"n":1`, 1)
	r.open(chat, `{"model":"chat","stream":true,"n":2,"user":"hold"}`)
	soon(t, slots)
	check(`"n":1`, -1)
}

func TestLlamaCppAssemblesReasoningAndTools(t *testing.T) {
	events := func(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }
	delta := func(d string) string { return `{"model":"x.gguf","choices":[{"index":0,"delta":` + d + `}]}` }
	for path, c := range map[string]struct{ sent, want string }{
		chat: {events(
			delta(`{"role":"assistant","content":null}`), delta(`{"reasoning_content":"h"}`), delta(`{"reasoning_content":"m\n"}`),
			delta(`{"tool_calls":[{"index":0,"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\""}}]}`),
			delta(`{"tool_calls":[{"index":0,"function":{"arguments":":1}"}},{"index":1,"id":"2"}]}`),
			`{"choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}],"extra":{"a":1.0}}`, "[DONE]"),
			`{"choices":[{"index":0,"message":{"role":"assistant","content":"","reasoning_content":"hm\n","tool_calls":[` +
				`{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}},{"id":"2"}]},"finish_reason":"tool_calls"}],` +
				`"model":"chat","extra":{"a":1.0},"object":"chat.completion"}`},
		"/v1/messages": {events(
			`{"type":"message_start","message":{"model":"x.gguf","content":[],"stop_reason":null,"usage":{"input_tokens":5,"output_tokens":0}}}`,
			`{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"hm"}}`,
			`{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"1","name":"f"}}`,
			`{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"a\""}}`,
			`{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":":1}"}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"signature_delta","signature":""}}`,
			`{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":9}}`, `{"type":"message_stop"}`),
			`{"model":"chat","content":[{"type":"thinking","thinking":"hm","signature":""},{"type":"tool_use","id":"1","name":"f","input":{"a":1}}],` +
				`"stop_reason":"tool_use","usage":{"input_tokens":5,"output_tokens":9}}`},
	} {
		r := newRig(t, says(c.sent))
		r.Turn.Launch.Engine = launch.LlamaCpp
		if got := r.do(path, plain).body; got != c.want {
			t.Errorf("%s gave\n%s\nwant\n%s", path, got, c.want)
		}
	}
}

func TestLlamaCppSilentPrefillIsNotAStall(t *testing.T) {
	asked := make(chan bool, 100)
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/slots" {
			send(w, `[{"is_processing":false},{"is_processing":true}]`)
			asked <- true
			return
		}
		_, _ = io.Copy(io.Discard, req.Body)
		for range 5 { // longer than the limit
			select {
			case <-asked:
			case <-req.Context().Done():
			}
		}
		send(w, "event: message_stop\ndata: {}\n\n")
	})
	r.Turn.Launch.Engine, r.Turn.Launch.StallTimeout = launch.LlamaCpp, time.Second
	r.expect(r.do("/v1/messages", streamed), 200, "message_stop")
}
