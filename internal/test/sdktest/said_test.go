package sdktest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicsse "github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"
	ollamaapi "github.com/ollama/ollama/api"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

// said is what a route's official SDK makes of a stream. Each list has one entry for each choice or call.
type said struct {
	Reasoning        string
	Texts, Finishes  []string
	Names, Arguments []string
	Logprobs         []string
	Prompt, Output   int64
}

// saidOn reads a stream, and fails the test if the SDK refuses it or a call has other than one id of its own.
func saidOn(t *testing.T, path, stream string) said {
	t.Helper()
	resp := &http.Response{Header: http.Header{}, Body: io.NopCloser(strings.NewReader(stream))}
	read := map[string]func(*testing.T, *http.Response) (said, []string){
		chatPath: saidOnChat, "/v1/messages": saidOnMessages, "/v1/responses": saidOnResponses, "/api/chat": saidOnOllama,
	}[path]
	got, ids := read(t, resp)
	distinct := map[string]bool{"": true}
	for _, id := range ids {
		distinct[id] = true
	}
	if len(distinct) != len(got.Names)+1 || len(ids) != len(got.Names) {
		t.Fatalf("the calls %q have the ids %q", got.Names, ids)
	}
	return got
}

func saidOnChat(t *testing.T, resp *http.Response) (got said, ids []string) {
	var whole openai.ChatCompletionAccumulator
	for _, chunk := range must(drain(ssestream.NewStream[openai.ChatCompletionChunk](ssestream.NewDecoder(resp), nil)))(t) {
		if !whole.AddChunk(chunk) {
			t.Fatalf("the SDK refuses %s", chunk.RawJSON())
		}
		delta := gjson.Get(chunk.RawJSON(), "choices.0.delta")
		got.Reasoning += delta.Get("reasoning_content").Str
		for _, id := range delta.Get("tool_calls.#.id").Array() {
			ids = append(ids, id.Str)
		}
	}
	for _, choice := range whole.Choices {
		got.Texts, got.Finishes = append(got.Texts, choice.Message.Content), append(got.Finishes, choice.FinishReason)
		for _, call := range choice.Message.ToolCalls {
			got.Names, got.Arguments = append(got.Names, call.Function.Name), append(got.Arguments, call.Function.Arguments)
		}
		for _, token := range choice.Logprobs.Content {
			got.Logprobs = append(got.Logprobs, fmt.Sprint(token.Token, len(token.TopLogprobs)))
		}
	}
	got.Prompt, got.Output = whole.Usage.PromptTokens, whole.Usage.CompletionTokens
	return got, ids
}

func saidOnMessages(t *testing.T, resp *http.Response) (got said, ids []string) {
	var whole anthropic.Message
	for _, event := range must(drain(anthropicsse.NewStream[anthropic.MessageStreamEventUnion](anthropicsse.NewDecoder(resp), nil)))(t) {
		if err := whole.Accumulate(event); err != nil {
			t.Fatal(err)
		}
	}
	got.Texts, got.Finishes = []string{""}, []string{string(whole.StopReason) + whole.StopSequence}
	for _, block := range whole.Content {
		got.Reasoning, got.Texts[0] = got.Reasoning+block.Thinking, got.Texts[0]+block.Text
		if block.Type == "tool_use" {
			got.Names, got.Arguments, ids = append(got.Names, block.Name), append(got.Arguments, string(block.Input)), append(ids, block.ID)
		}
	}
	got.Prompt, got.Output = whole.Usage.InputTokens+whole.Usage.CacheReadInputTokens, whole.Usage.OutputTokens
	return got, ids
}

func saidOnResponses(t *testing.T, resp *http.Response) (got said, ids []string) {
	events := must(drain(ssestream.NewStream[responses.ResponseStreamEventUnion](ssestream.NewDecoder(resp), nil)))(t)
	var text, arguments string
	for i, event := range events {
		if event.SequenceNumber != int64(i) {
			t.Fatalf("event %d is %s", i, event.RawJSON())
		}
		switch event.Type {
		case "response.reasoning_text.delta":
			got.Reasoning += event.Delta
		case "response.output_text.delta":
			text += event.Delta
		case "response.function_call_arguments.delta":
			arguments += event.Delta
		}
	}
	whole := events[len(events)-1].Response
	for _, item := range whole.Output {
		if item.Type == "function_call" {
			call := item.AsFunctionCall()
			got.Names, got.Arguments, ids = append(got.Names, call.Name), append(got.Arguments, call.Arguments), append(ids, call.CallID)
		}
	}
	if text != whole.OutputText() || arguments != strings.Join(got.Arguments, "") {
		t.Fatalf("the pieces %q and %q are not those of %s", text, arguments, whole.RawJSON())
	}
	got.Texts, got.Finishes, got.Prompt, got.Output = []string{text}, []string{string(whole.Status)}, whole.Usage.InputTokens, whole.Usage.OutputTokens
	return got, ids
}

func saidOnOllama(t *testing.T, resp *http.Response) (got said, ids []string) {
	got.Texts = []string{""}
	for lines := json.NewDecoder(resp.Body); lines.More(); {
		var line ollamaapi.ChatResponse
		if err := lines.Decode(&line); err != nil {
			t.Fatal(err)
		}
		got.Reasoning, got.Texts[0] = got.Reasoning+line.Message.Thinking, got.Texts[0]+line.Message.Content
		for _, call := range line.Message.ToolCalls {
			got.Names, got.Arguments, ids = append(got.Names, call.Function.Name), append(got.Arguments, call.Function.Arguments.String()), append(ids, call.ID)
		}
		if line.Done {
			got.Finishes, got.Prompt, got.Output = append(got.Finishes, line.DoneReason), int64(line.PromptEvalCount), int64(line.EvalCount)
		}
	}
	return got, ids
}
