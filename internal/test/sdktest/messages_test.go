package sdktest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image/color"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/tidwall/gjson"

	"drayman/internal/api"
	"drayman/internal/core/launch"
	"drayman/internal/model/gguf/gguftest"
)

// askMessage sends a request whole or as a stream, and returns the message that the SDK makes of the reply.
func askMessage(t *testing.T, f *front, params anthropic.MessageNewParams, stream bool, options ...option.RequestOption) anthropic.Message {
	t.Helper()
	defer func() { <-f.node.Results }()
	if !stream {
		return *must(f.anthropic.Messages.New(t.Context(), params, options...))(t)
	}
	var m anthropic.Message
	for _, event := range must(drain(f.anthropic.Messages.NewStreaming(t.Context(), params, options...)))(t) {
		if err := m.Accumulate(event); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

// outline is a message's blocks and the reason for its end.
func outline(m anthropic.Message) string {
	var parts []string
	for _, block := range m.Content {
		input := gjson.GetBytes(block.Input, "@ugly").Raw
		parts = append(parts, block.Type+":"+strings.TrimSpace(block.Thinking+block.Text)+block.Name+input)
	}
	return strings.Join(append(parts, string(m.StopReason)+m.StopSequence), "|")
}

// chatOnlyWorker serves nothing but chat completions. It thinks, speaks and calls a tool, and passes on each request.
func chatOnlyWorker(requests chan<- gjson.Result) http.HandlerFunc {
	const (
		usage = `"usage":{"prompt_tokens":20,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":8}}`
		call  = `"tool_calls":[{"index":0,"id":"c1","type":"function","function":{"name":"clock","arguments":"{\"zone\":`
	)
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/chat/completions" {
			http.NotFound(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		requests <- gjson.ParseBytes(body)
		if !gjson.GetBytes(body, "stream").Bool() {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"choices":[{"finish_reason":"tool_calls","message":{"reasoning_content":"Hm.","content":"One moment.",`+call+`1}"}}]}}],`+usage+"}")
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, delta := range []string{
			`{"reasoning_content":"Hm."}`, `{"content":"One "}`, `{"content":"moment."}`, "{" + call + `"}}]}`,
			`{"tool_calls":[{"index":0,"function":{"arguments":"1}"}}]}`, `{},"finish_reason":"tool_calls"`,
		} {
			time.Sleep(10 * time.Millisecond) // for heartbeats between the events
			fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":%s}]}\n\n", delta)
			w.(http.Flusher).Flush()
		}
		fmt.Fprint(w, `data: {"choices":[],`+usage+"}\n\ndata: [DONE]\n\n")
	}
}

func TestMessagesOnAChatOnlyWorker(t *testing.T) {
	requests := make(chan gjson.Result, 8)
	f := fake(t, chatOnlyWorker(requests))
	for _, stream := range []bool{true, false} {
		var response *http.Response
		params := messageParams
		params.Metadata.UserID = anthropic.String("someone")
		m := askMessage(t, f, params, stream, option.WithResponseInto(&response))
		<-requests
		if got := outline(m); got != `thinking:Hm.|text:One moment.|tool_use:clock{"zone":1}|tool_use` || m.Model != "m" {
			t.Fatalf("stream %v: got %s from %s", stream, got, m.Model)
		}
		if u := m.Usage; u.InputTokens != 12 || u.CacheReadInputTokens != 8 || u.CacheCreationInputTokens != 0 || u.OutputTokens != 5 {
			t.Errorf("stream %v: usage %s", stream, u.RawJSON())
		}
		if ignored := response.Header.Get(api.IgnoredHeader); ignored != "metadata" {
			t.Errorf("stream %v: ignored %q", stream, ignored)
		}

		params.Messages = append(params.Messages[:1:1], m.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(m.Content[2].ID, "noon", false)))
		askMessage(t, f, params, stream)
		sent := (<-requests).Get("messages").Get("[#.role,1.reasoning_content,1.tool_calls.0.id,1.tool_calls.0.function.arguments,2.tool_call_id,2.content]")
		if want := `[["user","assistant","tool"],"Hm.","c1","{\"zone\":1}","c1","noon"]`; sent.Raw != want {
			t.Errorf("stream %v: the worker got %s", stream, sent.Raw)
		}
	}
	count, err := f.anthropic.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: "m", Messages: messageParams.Messages})
	if err != nil || count.InputTokens != 20 {
		t.Errorf("counted %+v, %v", count, err)
	}
}

func TestMessagesStreamFromAWorkerThatCannotStream(t *testing.T) {
	worker := chatOnlyWorker(make(chan gjson.Result, 8))
	f := fake(t, func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.NoBody // it does not see `stream`
		worker(w, r)
	})
	if got, want := outline(askMessage(t, f, messageParams, true)), outline(askMessage(t, f, messageParams, false)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMessagesRefusalComesBeforeTheWorker(t *testing.T) {
	f := serve(t, launch.LlamaCpp, launch.Endpoint{})
	params := messageParams
	params.ToolChoice = anthropic.ToolChoiceParamOfTool("lamp")
	_, err := f.anthropic.Messages.New(t.Context(), params)
	e, ok := errors.AsType[*anthropic.Error](err)
	if !ok || e.StatusCode != http.StatusBadRequest || !strings.Contains(e.RawJSON(), "invalid_request_error") || !strings.Contains(e.RawJSON(), "lamp") {
		t.Errorf("got %v", err)
	}
}

func TestMessagesOnLlamaServer(t *testing.T) {
	script := gguftest.Script{
		Call:   gguftest.Thought("Hm.") + "One moment." + gguftest.ToolCall("clock", `{"zone": "Europe/Oslo"}`),
		Answer: "It is noon there.",
		Plain:  "Horses pull drays; oxen pull ploughs.",
	}
	f := newStage(t, gguftest.File(t, gguftest.Spec{Script: script}), roomy).front
	base := messageParams
	base.MaxTokens = 200
	base.System = []anthropic.TextBlockParam{{Text: "Be brief."}}
	base.Tools = []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
		Name: "clock", InputSchema: anthropic.ToolInputSchemaParam{Properties: json.RawMessage(`{"zone":{"type":"string"}}`), Required: []string{"zone"}},
	}}}
	plain := base
	plain.Tools = nil
	prompt := func(m anthropic.Message) int64 { return m.Usage.InputTokens + m.Usage.CacheReadInputTokens }

	for _, stream := range []bool{true, false} {
		t.Run(fmt.Sprint("stream ", stream), func(t *testing.T) {
			expect := func(params anthropic.MessageNewParams, want string) anthropic.Message {
				t.Helper()
				m := askMessage(t, f, params, stream)
				if got := outline(m); got != want {
					t.Fatalf("got %s, want %s", got, want)
				}
				return m
			}
			// Hidden thinking must come back too, or the second turn would not match the cache.
			params := base
			params.Thinking.OfAdaptive = &anthropic.ThinkingConfigAdaptiveParam{Display: "omitted"}
			first := expect(params, `thinking:|text:One moment.|tool_use:clock{"zone":"Europe/Oslo"}|tool_use`)
			if want := int64(len(script.Pieces(script.Call)) + 1); first.Usage.OutputTokens != want {
				t.Errorf("%d tokens were counted, of %d", first.Usage.OutputTokens, want)
			}
			params.Messages = append(params.Messages[:1:1], first.ToParam(),
				anthropic.NewUserMessage(anthropic.NewToolResultBlock(first.Content[2].ID, "noon", false)))
			second := expect(params, "text:It is noon there.|end_turn")
			if second.Usage.CacheReadInputTokens < prompt(first)-2 {
				t.Errorf("of the first turn's %d tokens, the second found %d in the cache", prompt(first), second.Usage.CacheReadInputTokens)
			}

			params = base
			params.MaxTokens = first.Usage.OutputTokens - 6
			expect(params, "thinking:Hm.|text:One moment.|tool_use:clock{}|max_tokens")

			params = plain
			params.StopSequences = []string{"mules", "oxen"}
			expect(params, "text:Horses pull drays;|stop_sequenceoxen")

			params = plain
			begun := strings.Join(script.Pieces(script.Plain)[:3], "")
			params.Messages = append(params.Messages[:1:1], anthropic.NewAssistantMessage(anthropic.NewTextBlock(begun)))
			expect(params, "text:"+strings.TrimSpace(strings.TrimPrefix(script.Plain, begun))+"|end_turn")

			params = plain
			params.MaxTokens = 0
			expect(params, "max_tokens")
		})
	}

	count := must(f.anthropic.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{Model: "m", Messages: plain.Messages}))(t)
	<-f.node.Results
	plain.System = nil
	if m := askMessage(t, f, plain, false); count.InputTokens != prompt(m) {
		t.Errorf("%d tokens were counted, and the reply says %s", count.InputTokens, m.Usage.RawJSON())
	}
}

func TestMessagesWithAnImageFromATool(t *testing.T) {
	image := `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"` +
		base64.StdEncoding.EncodeToString(gguftest.PNG(t, color.White)) + `"}}`
	conversation := json.RawMessage(`[{"role":"user","content":"Look."},
		{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"clock","input":{}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[` + image + `]}]}]`)
	params := messageParams
	params.Tools = nil
	for want, args := range map[string][]string{"content.image": nil, "": {"--mmproj", gguftest.Projector(t)}} {
		f := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Chat(t), append(args, "--jinja", "-c", "4096")...))
		var response *http.Response
		m := askMessage(t, f, params, false, option.WithJSONSet("messages", conversation), option.WithResponseInto(&response))
		if ignored := response.Header.Get(api.IgnoredHeader); ignored != want || m.Usage.OutputTokens != params.MaxTokens {
			t.Errorf("with %q: ignored %q, and answered %s", args, ignored, outline(m))
		}
	}
}

func TestMessagesThatFillTheContext(t *testing.T) {
	f := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Chat(t), "--jinja", "-c", "512"))
	f.node.Turn.Launch.Context = 256 // of each of the two slots
	params := messageParams
	params.Tools = nil
	for limit, want := range map[int64]anthropic.StopReason{5: "max_tokens", 1000: "model_context_window_exceeded"} {
		params.MaxTokens = limit
		for _, stream := range []bool{true, false} {
			if m := askMessage(t, f, params, stream); m.StopReason != want {
				t.Errorf("with a limit of %d, stream %v: %s after %+v", limit, stream, m.StopReason, m.Usage)
			}
		}
	}
}

// Random weights write only letters, so JSON can come from nothing but the schema.
func TestMessagesParseOnLlamaServer(t *testing.T) {
	f := serve(t, launch.LlamaCpp, startLlama(t, gguftest.Chat(t), "--jinja", "-c", "4096"))
	var horse struct {
		Colour string `json:"colour" jsonschema:"enum=bay,enum=grey"`
	}
	_, err := f.anthropic.Beta.Messages.New(t.Context(), anthropic.BetaMessageNewParams{
		Model: "m", MaxTokens: 300,
		Messages:     []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock("A horse?"))},
		OutputConfig: anthropic.BetaOutputConfigParam{Format: anthropic.BetaJSONOutputFormatParam{Schema: &horse}},
	})
	if err != nil || (horse.Colour != "bay" && horse.Colour != "grey") {
		t.Errorf("parsed %+v, %v", horse, err)
	}
}
