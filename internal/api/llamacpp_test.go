package api

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/llamacpp"
)

func TestLlamaCppSlot(t *testing.T) {
	slots := make(chan int64, 2)
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		slots <- gjson.GetBytes(body, "id_slot").Int()
		send(w, token+finish+done)
	})
	r.Turn.Launch = &launch.Launch{Engine: launch.LlamaCpp, Slots: 2, Weights: []string{"m.gguf"}}
	r.Turn.Session = llamacpp.Engine{}.Attach(t.Context(), engine.Worker{Launch: r.Turn.Launch, Endpoint: r.Turn.Endpoint})
	check := func(fields string, want ...int64) {
		t.Helper()
		r.do("/v1/completions", `{"model":"chat",`+fields+`}`)
		for _, want := range want {
			if got := soon(t, slots); got != want {
				t.Errorf("%s went to slot %d, want %d", fields, got, want)
			}
		}
	}
	check(`"id_slot":0`, 1)
	check(`"prompt":[1,2,"x"]`, 1)
	check(`"prompt":["a","b"],"id_slot":0`, 1, 1)
	check(`"n":2`, 1, 1)
	check(`"n":1`, 1)
	release := r.Turn.Share(t.Context())
	check(`"n":1`, -1)
	release()
	check(`"n":1`, 1)
}

func TestLlamaCppAssemblesReasoningAndTools(t *testing.T) {
	events := func(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }
	delta := func(d string) string { return `{"model":"x.gguf","choices":[{"index":0,"delta":` + d + `}]}` }
	r := newRig(t, says(events(
		delta(`{"role":"assistant","content":null}`), delta(`{"reasoning_content":"h"}`), delta(`{"reasoning_content":"m\n"}`),
		delta(`{"tool_calls":[{"index":0,"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\""}}]}`),
		delta(`{"tool_calls":[{"index":0,"function":{"arguments":":1}"}},{"index":1,"id":"2","function":{"name":"g","arguments":"{}"}}]}`),
		`{"choices":[{"index":0,"delta":{},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":5,"completion_tokens":9}}`, "[DONE]")))
	r.Turn.Launch.Engine = launch.LlamaCpp
	const body = `{"model":"chat","max_tokens":99,"messages":[{"role":"user","content":"hi"}]}`
	r.expect(r.do(chatPath, body), 200, `"model":"chat"`, `"finish_reason":"tool_calls"`, `"total_tokens":14`,
		`"message":{"role":"assistant","content":"","reasoning_content":"hm\n","tool_calls":[`+
			`{"id":"1","type":"function","function":{"name":"f","arguments":"{\"a\":1}"}},{"id":"2","type":"function","function":{"name":"g","arguments":"{}"}}]}`)
	r.expect(r.do("/v1/messages", body), 200, `"model":"chat"`, `"thinking":"hm\n"`, `"input":{"a":1}`, `"stop_reason":"tool_use"`, `"output_tokens":9`)
}

func TestLlamaCppSilentWorkIsNotAStall(t *testing.T) {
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
		send(w, `{"data":[]}`)
	})
	r.Turn.Launch.Engine, r.Turn.Launch.StallTimeout = launch.LlamaCpp, time.Second
	r.expect(r.do("/v1/embeddings", `{"model":"chat","input":"a"}`), 200, "data")
}
