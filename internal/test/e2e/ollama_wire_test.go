package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	ollama "github.com/ollama/ollama/api"
	"github.com/tidwall/gjson"
)

// Random weights neither think nor call tools, so here a worker replays such a reply.
func TestOllamaToolsThinkingAndImages(t *testing.T) {
	s := newServer(t)
	bodies := make(chan gjson.Result, 2)
	worker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodPost {
			return
		}
		bodies <- gjson.ParseBytes(body)
		if !gjson.GetBytes(body, "stream").Bool() {
			fmt.Fprint(w, `{"choices":[{"finish_reason":"tool_calls","message":{"reasoning_content":"Hm.","tool_calls":[
				{"id":"x","function":{"name":"weather","arguments":"{\"z\":1,\"a\":2}"}},{"id":"y","function":{"name":"time","arguments":""}}]}}]}`)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, delta := range []string{
			`{"reasoning_content":"Hm."}`, `{"tool_calls":[{"index":0,"id":"x","function":{"name":"weather","arguments":"{\"z\":"}}]}`,
			`{"tool_calls":[{"index":1,"id":"y","function":{"name":"time"}}]}`, `{"tool_calls":[{"index":0,"function":{"arguments":"1,\"a\":2}"}}]}`,
			`{},"finish_reason":"tool_calls"`,
		} {
			fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":%s}]}\n\n", delta)
		}
		fmt.Fprint(w, "data: [DONE]\n\n")
	}))
	defer worker.Close()
	s.serve(object{"a": object{"url": worker.URL}}, nil)

	var r ollama.ChatRequest
	s.must(json.Unmarshal([]byte(`{"model":"a","think":"low","format":{"properties":{"z":{},"a":{}}},
		"options":{"num_predict":-1,"seed":7,"top_k":5.0,"num_ctx":99,"stop":null},
		"tools":[{"function":{"name":"weather"}}],
		"messages":[{"role":"user","content":"Look","images":["iVBORw0KGgoAAAAA"]},
			{"role":"assistant","thinking":"So.","tool_calls":[{"function":{"name":"weather","arguments":{"city":"Oslo"}}},{"function":{"name":"time"}}]},
			{"role":"tool","tool_name":"time","content":"noon"},{"role":"tool","content":"rain"}]}`), &r))
	for _, stream := range []bool{true, false} {
		r.Stream = &stream
		var thought string
		var calls []ollama.ToolCall
		last, err := s.ollamaChat(&r, func(line ollama.ChatResponse) {
			thought, calls = thought+line.Message.Thinking, append(calls, line.Message.ToolCalls...)
		})
		s.must(err)
		text, err := json.Marshal(calls)
		s.must(err)
		s.equal("calls", string(text), `[{"id":"x","function":{"index":0,"name":"weather","arguments":{"z":1,"a":2}}},{"id":"y","function":{"index":1,"name":"time","arguments":{}}}]`)
		s.equal("thinking and end", thought+last.DoneReason, "Hm.stop")

		sent := <-bodies
		for query, want := range map[string]string{
			"[seed,top_k,max_tokens,num_ctx,stop]": "[7,5]", "tools.0.type": "function", "chat_template_kwargs.reasoning_effort": "low",
			"response_format.json_schema.schema": `{"properties":{"z":{},"a":{}}}`, "messages.1.reasoning_content": "So.",
			"messages.0.content.0.image_url.url": "data:image/png;base64,iVBORw0KGgoAAAAA", "messages.1.tool_calls.0.function.arguments": `{"city":"Oslo"}`,
			"messages.1.tool_calls.#.id": `["call00000","call00001"]`, "messages.#.tool_call_id": `["call00001","call00000"]`,
		} {
			s.equal(query, sent.Get(query).String(), want)
		}
	}
}
