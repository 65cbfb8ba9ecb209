package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/scripted"
)

func sdkResponse(model, input string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(input)}}
}

// respond sends a body to /v1/responses, and requires a response.
func (s *server) respond(fields string) gjson.Result {
	s.Helper()
	r := s.request(http.MethodPost, s.url+"/v1/responses", []byte("{"+fields+"}"), nil).wait()
	if r.status != http.StatusOK || r.code != "" {
		s.Fatalf("%s: %v", fields, r)
	}
	return gjson.Parse(r.body)
}

func TestResponsesOutliveAKill(t *testing.T) {
	onEachStore(t, func(s *server, top object) {
		ctx := s.Context()
		s.serve(s.models(script{HoldLoad: true}, nil, "a"), top)
		params := sdkResponse("a", "Hello")
		params.Background = openai.Bool(true)
		first, err := s.sdk().Responses.New(ctx, params)
		s.must(err)
		s.equal("the status", first.Status, responses.ResponseStatusQueued)

		s.stop(syscall.SIGKILL)
		s.serve(s.models(script{}, nil, "a"), top)
		s.until("the response is completed", func() bool {
			first, err = s.sdk().Responses.Get(ctx, first.ID, responses.ResponseGetParams{})
			s.must(err)
			return first.Status == responses.ResponseStatusCompleted
		})
		s.equal("the text", first.OutputText(), scripted.Text("a", 5))

		params = sdkResponse("a", "More")
		params.PreviousResponseID = openai.String(first.ID)
		second, err := s.sdk().Responses.New(ctx, params)
		s.must(err)
		var roles []string
		pages := s.sdk().Responses.InputItems.ListAutoPaging(ctx, second.ID, responses.InputItemListParams{Limit: openai.Int(2), Order: "asc"})
		for pages.Next() {
			roles = append(roles, pages.Current().Role)
		}
		s.must(pages.Err())
		s.equal("the conversation", strings.Join(roles, " "), "user assistant user")
		s.must(s.sdk().Responses.Delete(ctx, second.ID))
		s.refused(s.get("/v1/responses/"+second.ID, nil), http.StatusNotFound, reason.NotFound)
	})
}

func TestResponsesOnLlama(t *testing.T) {
	s := newServer(t)
	weights := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{
		Call:   gguftest.Thought("Hm.") + gguftest.ToolCall("home__lamp", `{"on": true}`) + gguftest.ToolCall("edit", `{"input": "a b"}`),
		Answer: "The lamp is lit.",
	}})
	s.serve(object{"m": s.llama(weights, object{"context": 1024, "defaults": object{"temperature": 0}})}, nil)
	const hi = `{"role":"user","content":"hi"}`

	short := s.respond(`"input":"hi","max_output_tokens":2,"tools":null,"top_logprobs":1`)
	s.equal("a reply at its limit", short.Get("[status,incomplete_details.reason,usage.output_tokens,output.0.content.0.logprobs.#]").Raw,
		`["incomplete","max_output_tokens",2,2]`)
	count, err := s.sdk().Responses.InputTokens.Count(s.Context(), responses.InputTokenCountParams{
		Input: responses.InputTokenCountParamsInputUnion{OfString: openai.String("hi")},
	})
	s.must(err)
	s.equal("the count", count.InputTokens, short.Get("usage.input_tokens").Int())

	s.respond(`"max_output_tokens":1,"input":[{"role":"developer","content":"a"},{"role":"developer","content":"b"},` + hi + `,
		{"type":"reasoning","id":"rs_a","summary":[]},{"role":"assistant","content":"yo"},{"role":"developer","content":"c"},` + hi + `]`)

	fitted := s.respond(`"input":"hi","max_output_tokens":200,"text":{"format":{"type":"json_schema","name":"n",
		"schema":{"type":"object","properties":{"a":{"const":7}},"required":["a"],"additionalProperties":false}}}`)
	s.equal("the JSON", fitted.Get(`output.#(type=="message").content.0.text|@fromstr|a`).Raw, "7")

	const tools = `"parallel_tool_calls":true,"tools":[{"type":"web_search"},{"type":"custom","name":"edit"},{"type":"namespace","name":"home","tools":[
		{"type":"function","name":"lamp","parameters":{"type":"object","properties":{"on":{"type":"boolean"}},"required":["on"]}}]}]`
	called := s.respond(`"input":"Light the lamp",` + tools)
	s.equal("the calls", called.Get("[output.#.type,output.1.namespace,output.1.name,output.2.input]").Raw,
		`[["reasoning","function_call","custom_tool_call"],"home","lamp","a b"]`)
	answered := s.respond(`"previous_response_id":` + called.Get("id").Raw + `,` + tools + `,"input":[
		{"type":"function_call_output","call_id":` + called.Get("output.1.call_id").Raw + `,"output":"on"},
		{"type":"custom_tool_call_output","call_id":` + called.Get("output.2.call_id").Raw + `,"output":"done"}]`)
	s.equal("the answer", answered.Get(`output.#(type=="message").content.0.text`).Str, "The lamp is lit.")
	if cached, before := answered.Get("usage.input_tokens_details.cached_tokens").Int(), called.Get("usage.input_tokens").Int(); cached < before {
		t.Errorf("%d tokens were cached, and the turn before had %d", cached, before)
	}

	long := `"max_output_tokens":1,"input":[{"role":"user","content":"` + strings.Repeat("x", 2000) + `"},{"role":"assistant","content":"yo"},` + hi + `]`
	s.equal("the truncated prompt", s.respond(long+`,"truncation":"auto"`).Get("usage.input_tokens").Int(), count.InputTokens)
}

func TestFleetSharesResponsesAndWordsAnOverflow(t *testing.T) {
	slowWithStore(t)
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	models := object{"m": back.llama(gguftest.Chat(t), object{"context": 256, "hot": true, "defaults": object{"temperature": 0}})}
	back.join(models, nil)
	front.join(front.hot("other"), nil)
	front.awaitNode(back, "serving")

	first := front.respond(`"model":"m","input":"hi","max_output_tokens":2`)
	for _, n := range nodes {
		next := n.respond(`"model":"m","input":"hi","max_output_tokens":2,"previous_response_id":` + first.Get("id").Raw)
		if next.Get("usage.input_tokens").Int() <= first.Get("usage.total_tokens").Int() {
			t.Errorf("on %s the conversation did not go on: %s", n.name, next.Get("usage").Raw)
		}
	}
	text := strings.Repeat("x", 1000)
	fields := object{"input": text, "max_tokens": 1}
	front.refused(front.do(ask{model: "m", path: "/v1/responses", fields: fields}), http.StatusBadRequest, reason.ContextExceeded)
	fields["messages"] = []object{{"role": "user", "content": text}}
	front.refused(front.do(ask{model: "m", path: "/v1/messages", fields: fields}), http.StatusBadRequest, reason.ContextExceeded,
		"prompt is too long: 10", " tokens > 256 maximum; shorten the conversation, or raise the model's `context`")
}
