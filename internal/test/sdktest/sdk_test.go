package sdktest

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"drayman/internal/api"
	"drayman/internal/api/ollama"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/relay/relaytest"
)

type front struct {
	node      *relaytest.Node
	config    *config.Config
	url       string
	secret    string // of the key that post uses
	openai    openai.Client
	anthropic anthropic.Client
}

func serve(t *testing.T, engine string, worker launch.Endpoint) *front {
	node := relaytest.New(ticket.Turn{Launch: &launch.Launch{Engine: engine, StallTimeout: time.Minute}, Endpoint: worker, Slot: 1})
	cfg := &config.Config{
		MaxBody: 1 << 20, Heartbeat: 5 * time.Millisecond,
		Models:  map[string]config.Model{"m": {Name: "m", Aliases: []string{"org/alias", "claude-*"}}},
		Classes: map[string]config.Class{config.Interactive: {}},
		Keys:    map[string]config.Key{"k": {Name: "k", Secret: "secret"}, "o": {Name: "o", Secret: "other"}},
	}
	server := httptest.NewServer(api.New(api.Options{
		Config: func() *config.Config { return cfg }, Admitter: node,
		Describe: func(string) api.ModelInfo { return api.ModelInfo{} },
		Routes:   ollama.New(nil, nil, "").Routes(), // its chat needs no node
	}))
	t.Cleanup(server.Close)
	return &front{
		node, cfg, server.URL, "secret",
		openai.NewClient(option.WithBaseURL(server.URL+"/v1"), option.WithAPIKey("secret"), option.WithMaxRetries(0)),
		anthropic.NewClient(anthropicoption.WithBaseURL(server.URL), anthropicoption.WithAPIKey("secret"), anthropicoption.WithMaxRetries(0)),
	}
}

func fake(t *testing.T, work http.HandlerFunc) *front {
	worker := httptest.NewServer(work)
	t.Cleanup(worker.Close)
	f := serve(t, launch.Generic, launch.Endpoint{URL: worker.URL})
	delete(f.config.Keys, "o") // with a second key, the worker would be asked what it is
	return f
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

var (
	chatParams = openai.ChatCompletionNewParams{
		Model: "m", MaxTokens: openai.Int(8), Temperature: openai.Float(0),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
		Tools:    []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "clock"})},
	}
	responseParams = responses.ResponseNewParams{
		Model: "m", MaxOutputTokens: openai.Int(8), Temperature: openai.Float(0),
		Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("hi")},
	}
	messageParams = anthropic.MessageNewParams{
		Model: "claude-any", MaxTokens: 8,
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
		Tools:    []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{Name: "clock", InputSchema: anthropic.ToolInputSchemaParam{Properties: map[string]any{}}}}},
	}
)

type stream[T any] interface {
	Next() bool
	Current() T
	Err() error
}

func drain[T any](s stream[T]) (all []T, err error) {
	for s.Next() {
		all = append(all, s.Current())
	}
	return all, s.Err()
}

func TestModels(t *testing.T) {
	f, ctx := fake(t, http.NotFound), t.Context()
	if list := must(f.openai.Models.List(ctx))(t).Data; len(list) != 2 || list[1].ID != "org/alias" {
		t.Errorf("OpenAI lists %+v", list)
	}
	if list := must(drain(f.anthropic.Models.ListAutoPaging(ctx, anthropic.ModelListParams{})))(t); len(list) != 2 || list[0].CreatedAt.IsZero() {
		t.Errorf("Anthropic lists %+v", list)
	}
	if model := must(f.openai.Models.Get(ctx, "org/alias"))(t); model.ID != "org/alias" {
		t.Errorf("got %+v", model)
	}
	_, err := f.openai.Models.Get(ctx, "other")
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusNotFound || e.Code != "model_not_found" {
		t.Errorf("got %v", err)
	}
	_, err = f.anthropic.Models.Get(ctx, "other", anthropic.ModelGetParams{})
	if e, ok := errors.AsType[*anthropic.Error](err); !ok || !strings.Contains(e.RawJSON(), "not_found_error") {
		t.Errorf("got %v", err)
	}
}

func TestCutStreamIsAnError(t *testing.T) {
	f, ctx := fake(t, func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(30 * time.Millisecond) // for some heartbeats
		_, _ = io.WriteString(w, "event: message_start\ndata: {\"type\":\"message_start\"}\n\n")
	}), t.Context()
	_, chatErr := drain(f.openai.Chat.Completions.NewStreaming(ctx, chatParams))
	_, responsesErr := drain(f.openai.Responses.NewStreaming(ctx, responseParams))
	_, messagesErr := drain(f.anthropic.Messages.NewStreaming(ctx, messageParams))
	for route, err := range map[string]error{"chat": chatErr, "responses": responsesErr, "messages": messagesErr} {
		if err == nil || !strings.Contains(err.Error(), "the worker exited") {
			t.Errorf("%s: %v", route, err)
		}
	}
}

func TestToolCallAmidHeartbeats(t *testing.T) {
	f := fake(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, choice := range []string{
			`"delta":{"tool_calls":[{"index":0,"id":"1","type":"function","function":{"name":"clock","arguments":"{"}}]}`,
			`"delta":{"tool_calls":[{"index":0,"function":{"arguments":"}"}}]},"finish_reason":"tool_calls"`,
		} {
			time.Sleep(20 * time.Millisecond)
			_, _ = io.WriteString(w, `data: {"id":"c","choices":[{"index":0,`+choice+"}]}\n\n")
			w.(http.Flusher).Flush()
		}
	})
	var whole openai.ChatCompletionAccumulator
	for _, chunk := range must(drain(f.openai.Chat.Completions.NewStreaming(t.Context(), chatParams)))(t) {
		whole.AddChunk(chunk)
	}
	if call := whole.Choices[0].Message.ToolCalls[0].Function; call.Name != "clock" || call.Arguments != "{}" {
		t.Errorf("got %+v", call)
	}
}

func TestAudioAndImages(t *testing.T) {
	f, ctx := fake(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/v1/audio/speech":
			w.Header().Set("Content-Type", "audio/wav")
			_, _ = io.WriteString(w, "RIFF\x00\xff")
		case "/v1/audio/transcriptions":
			if file, header, err := r.FormFile("file"); err == nil {
				sound, _ := io.ReadAll(file)
				_, _ = io.WriteString(w, `{"text":"`+r.FormValue("model")+" "+header.Filename+" "+string(sound)+`"}`)
			}
		default:
			_, _ = io.WriteString(w, `{"data":[{"b64_json":"QQ=="}]}`)
		}
	}), t.Context()
	speech, err := f.openai.Audio.Speech.New(ctx, openai.AudioSpeechNewParams{Model: "m", Input: "hi"})
	if err != nil {
		t.Fatal(err)
	}
	defer speech.Body.Close()
	if sound := must(io.ReadAll(speech.Body))(t); string(sound) != "RIFF\x00\xff" || speech.Header.Get("Content-Type") != "audio/wav" {
		t.Errorf("got %q, %v", sound, speech.Header)
	}
	file := openai.File(strings.NewReader("RIFF"), "a.wav", "audio/wav")
	if heard := must(f.openai.Audio.Transcriptions.New(ctx, openai.AudioTranscriptionNewParams{Model: "org/alias", File: file}))(t); heard.Text != "m a.wav RIFF" {
		t.Errorf("heard %q", heard.Text)
	}
	if images := must(f.openai.Images.Generate(ctx, openai.ImageGenerateParams{Prompt: "a dray"}))(t); images.Data[0].B64JSON != "QQ==" {
		t.Errorf("got %+v", images)
	}
}
