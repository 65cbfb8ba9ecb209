package sdktest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/respjson"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"
)

// chatWorkerOf has only chat completions, and streams the given chunks.
func chatWorkerOf(t *testing.T, asked chan<- gjson.Result, chunks ...string) *front {
	return fake(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path != "/v1/chat/completions" {
			http.NotFound(w, r)
			return
		}
		asked <- gjson.ParseBytes(body)
		w.Header().Set("Content-Type", "text/event-stream")
		for _, chunk := range chunks {
			fmt.Fprintf(w, "data: %s\n\n", chunk)
		}
	})
}

// requireFields reports the fields that the SDK marks as required, and that a value it has read lacks.
func requireFields(t *testing.T, value any) {
	t.Helper()
	v := reflect.ValueOf(value)
	if !v.IsValid() {
		t.Error("the SDK does not know a type of event or item")
		return
	}
	for i := range v.NumField() {
		field := v.Type().Field(i)
		if !strings.Contains(field.Tag.Get("api"), "required") {
			continue
		}
		read := v.FieldByName("JSON").FieldByName(field.Name).Interface().(respjson.Field)
		if !read.Valid() && read.Raw() != respjson.Null {
			t.Errorf("%T has %q for %s", value, read.Raw(), field.Name)
		}
	}
}

func TestResponsesStreamsEveryKindOfItemAndTakesItBack(t *testing.T) {
	calls := [][2]string{
		{"home__lamp", `{"on":true}`}, {"edit", `{"input":"a\nb"}`}, {"shell", `{"commands":["ls"]}`},
		{"local_shell", `{"command":["ls"]}`}, {"apply_patch", `{"type":"delete_file","path":"p"}`},
	}
	chunks := []string{
		`{"choices":[{"delta":{"reasoning_content":"hm"}}]}`,
		`{"choices":[{"delta":{"content":"ok"},"logprobs":{"content":[{"token":"ok","logprob":-1}]}}]}`,
	}
	for i, call := range calls {
		chunks = append(chunks, fmt.Sprintf(`{"choices":[{"delta":{"tool_calls":[{"index":%d,"function":{"name":%q,"arguments":%q}}]}}]}`, i, call[0], call[1]))
	}
	chunks = append(chunks, `{"choices":[{"delta":{},"finish_reason":"tool_calls"}],"usage":{"prompt_tokens":7,"completion_tokens":3}}`, "[DONE]")
	asked := make(chan gjson.Result, 2)
	f := chatWorkerOf(t, asked, chunks...)

	params := responseParams
	params.Tools = []responses.ToolUnionParam{
		{OfNamespace: &responses.NamespaceToolParam{Name: "home", Tools: []responses.NamespaceToolToolUnionParam{
			{OfFunction: &responses.NamespaceToolToolFunctionParam{Name: "lamp"}},
		}}},
		{OfCustom: &responses.CustomToolParam{Name: "edit"}},
		{OfShell: &responses.FunctionShellToolParam{}},
		{OfLocalShell: new(responses.NewToolLocalShellParam())},
		{OfApplyPatch: &responses.ApplyPatchToolParam{}},
	}
	events := must(drain(f.openai.Responses.NewStreaming(t.Context(), params)))(t)
	for _, event := range events {
		requireFields(t, event.AsAny())
	}
	response := events[len(events)-1].AsResponseCompleted().Response
	requireFields(t, response)
	requireFields(t, response.Usage.InputTokensDetails)
	if len(response.Output) != 2+len(calls) || response.OutputText() != "ok" || response.Usage.TotalTokens != 10 {
		t.Fatalf("got %s", response.RawJSON())
	}
	lamp, edit := response.Output[2].AsFunctionCall(), response.Output[3].AsCustomToolCall()
	if lamp.Namespace != "home" || lamp.Name != "lamp" || edit.Input != "a\nb" || response.Output[4].AsShellCall().Action.Commands[0] != "ls" {
		t.Errorf("got %s", response.RawJSON())
	}

	var replay responses.ResponseInputParam
	for _, item := range response.Output {
		requireFields(t, item.AsAny())
		var again responses.ResponseInputItemUnion
		if err := again.UnmarshalJSON([]byte(item.RawJSON())); err != nil {
			t.Fatal(err)
		}
		replay = append(replay, again.ToParam())
	}
	params.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: replay}
	must(drain(f.openai.Responses.NewStreaming(t.Context(), params)))(t)
	<-asked
	messages := (<-asked).Get("messages")
	for i, call := range calls {
		got := messages.Get(fmt.Sprintf("0.tool_calls.%d.function", i))
		if got.Get("name").Str != call[0] || got.Get("arguments").Str != call[1] || messages.Get("#").Int() != 1 {
			t.Errorf("call %d came back in %s", i, messages.Raw)
		}
	}
}

func TestResponsesStreamFailsWithItsOwnID(t *testing.T) {
	f := chatWorkerOf(t, make(chan gjson.Result, 1), `{"choices":[{"delta":{"content":"a"}}]}`, `{"error":{"message":"it broke"}}`)
	events, err := drain(f.openai.Responses.NewStreaming(t.Context(), responseParams))
	if err == nil || !strings.Contains(err.Error(), "it broke") {
		t.Fatalf("got %v", err)
	}
	last := events[len(events)-1]
	requireFields(t, last.AsAny())
	failed := last.AsResponseFailed().Response
	if failed.Status != responses.ResponseStatusFailed || failed.ID != events[0].Response.ID || failed.Error.Code == "" || int(last.SequenceNumber) != len(events)-1 {
		t.Errorf("the stream ends with %s", last.RawJSON())
	}
}

// Coding agents compact their conversation only if the error has the code or the words that they look for.
func TestOverflowIsWordedForEachAPI(t *testing.T) {
	for name, refusal := range map[string]string{
		"llama-server": `{"error":{"code":400,"type":"exceed_context_size_error","message":"too much","n_prompt_tokens":9000,"n_ctx":8192}}`,
		"vLLM":         `{"error":{"code":400,"type":"BadRequestError","message":"This model's maximum context length is 8192 tokens. However, your request has 9000 input tokens."}}`,
	} {
		f := fake(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, refusal)
		})
		_, chatErr := f.openai.Chat.Completions.New(t.Context(), chatParams)
		_, responsesErr := f.openai.Responses.New(t.Context(), responseParams)
		for _, err := range []error{chatErr, responsesErr} {
			if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusBadRequest || e.Code != "context_length_exceeded" {
				t.Errorf("%s: got %v", name, err)
			}
		}
		_, err := f.anthropic.Messages.New(t.Context(), messageParams)
		e, ok := errors.AsType[*anthropic.Error](err)
		if !ok || !strings.HasPrefix(gjson.Get(e.RawJSON(), "error.message").Str, "prompt is too long: 9000 tokens > 8192 maximum") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestOverflowInAStreamIsWordedForOpencode(t *testing.T) {
	f := chatWorkerOf(t, make(chan gjson.Result, 2), `{"choices":[{"delta":{"role":"assistant"}}]}`,
		`{"error":{"type":"exceed_context_size_error","message":"too much"}}`)
	for agent, path := range map[string]string{"other/1": "error.code", "opencode/1": "error.message|@fromstr|error.code"} {
		_, err := drain(f.openai.Chat.Completions.NewStreaming(t.Context(), chatParams, option.WithHeader("User-Agent", agent)))
		e, ok := errors.AsType[*ssestream.StreamError](err)
		if !ok || gjson.GetBytes(e.Event.Data, path).Str != "context_length_exceeded" {
			t.Errorf("%s got %v", agent, err)
		}
	}
}
