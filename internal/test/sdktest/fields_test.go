package sdktest

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

const (
	lamp = `{"type":"function","function":{"name":"lamp","parameters":` +
		`{"type":"object","properties":{"on":{"type":"boolean"},"note":{"type":"string","maxLength":524288}},"required":["on"]}}}`
	fan = `{"type":"function","function":{"name":"fan"}}`
	// closing makes the model end a string, an object and its turn as soon as a grammar lets it.
	closing = `"logit_bias":[[2,9e6],["\"",6e6],["}",5e6]]`
	// turns is a template that shows only the text of messages.
	turns = `{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}<|im_end|>{% endfor %}` +
		`{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`
)

func serveModel(t *testing.T, spec gguftest.Spec, args ...string) *front {
	return newStage(t, gguftest.File(t, spec), roomy, args...).front
}

func withTemplate(source string) gguftest.Spec {
	return gguftest.Spec{Meta: gguf.Metadata{"tokenizer.chat_template": source}}
}

// complete sends a greeting with further fields through the SDK, and returns the reply and what it names as ignored.
func (f *front) complete(t *testing.T, fields string) (reply *openai.ChatCompletion, ignored string, err error) {
	var resp *http.Response
	options := []option.RequestOption{option.WithResponseInto(&resp)}
	for key, value := range gjson.Parse("{" + fields + "}").ForEach {
		options = append(options, option.WithJSONSet(key.Str, json.RawMessage(value.Raw)))
	}
	reply, err = f.openai.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
		Model: "m", MaxCompletionTokens: openai.Int(200), Seed: openai.Int(1),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
	}, options...)
	if err == nil {
		ignored = resp.Header.Get("X-Drayman-Ignored")
	}
	return reply, ignored, err
}

func (f *front) answer(t *testing.T, fields string) *openai.ChatCompletion {
	t.Helper()
	reply, _, err := f.complete(t, fields)
	if err != nil {
		t.Fatalf("%s: %v", fields, err)
	}
	return reply
}

func wantRefusal(t *testing.T, err error, words string) {
	t.Helper()
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.StatusCode != http.StatusBadRequest || !strings.Contains(e.Message, words) {
		t.Errorf("got %v, want 400 with %q", err, words)
	}
}

func TestChatFields(t *testing.T) {
	f := serveModel(t, gguftest.Spec{})

	t.Run("JSON mode", func(t *testing.T) {
		if got := f.answer(t, `"response_format":{"type":"json_object"},"logit_bias":[[2,9e6],["}",5e6]]`).Choices[0].Message.Content; !gjson.Valid(got) || got[0] != '{' {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a pattern without anchors", func(t *testing.T) {
		schema := `{"type":"object","properties":{"a":{"type":"string","pattern":"^B\\d"},"b":{"type":"number","maximum":1}},"required":["a"]}`
		reply, ignored, err := f.complete(t, `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":`+schema+`}},`+closing)
		got := must(reply, err)(t).Choices[0].Message.Content
		if a := gjson.Get(got, "a").Str; !gjson.Valid(got) || len(a) != 2 || a[0] != 'B' || ignored != "response_format.maximum" {
			t.Errorf("got %q, ignoring %q", got, ignored)
		}
	})
	t.Run("a forced call", func(t *testing.T) {
		for _, choice := range []string{
			`{"type":"function","function":{"name":"lamp"}}`,
			`{"type":"allowed_tools","allowed_tools":{"mode":"required","tools":[{"type":"function","function":{"name":"lamp"}}]}},"parallel_tool_calls":false`,
		} {
			got := f.answer(t, `"tools":[`+fan+`,`+lamp+`],"tool_choice":`+choice+`,`+closing).Choices[0]
			calls := got.Message.ToolCalls
			if got.FinishReason != "tool_calls" || got.Message.Content != "" || len(calls) != 1 ||
				calls[0].Function.Name != "lamp" || !gjson.Get(calls[0].Function.Arguments, "on").IsBool() {
				t.Errorf("%s: got %s", choice, got.RawJSON())
			}
		}
	})
	t.Run("one call at a time", func(t *testing.T) {
		const eager = `"tools":[` + fan + `],"tool_choice":"required","logit_bias":[["<",5e6],["\"",5e6],[":",5e6],["{",5e6],["}",6e6]]`
		if got := f.answer(t, eager).Choices[0]; len(got.Message.ToolCalls) < 2 {
			t.Errorf("by default, got %s", got.RawJSON())
		}
		if got := f.answer(t, eager+`,"parallel_tool_calls":false`).Choices[0]; len(got.Message.ToolCalls) != 1 || got.FinishReason != "tool_calls" {
			t.Errorf("got %s", got.RawJSON())
		}
	})
	t.Run("nulls, hints and a replayed conversation", func(t *testing.T) {
		reply, ignored, err := f.complete(t, `"max_completion_tokens":3,"max_tokens":9,"store":true,"novel":1,"repeat_last_n":-1,`+
			`"tools":null,"tool_choice":null,"response_format":null,"reasoning_format":null,"stop":null,"n":null,"logit_bias":null,"messages":[`+
			`{"role":"user","name":null,"content":[{"type":"file","file":{"file_data":"aGk="}}]},`+
			`{"role":"assistant","reasoning_content":null,"tool_calls":[{"id":"a","type":"function","function":{"name":"fan","arguments":"{\"a"}}]},`+
			`{"role":"tool","tool_call_id":"a","content":"b"},{"role":"assistant","content":[{"type":"refusal","refusal":"No."}]},{"role":"user","content":"c"}]`)
		if tokens := must(reply, err)(t).Usage.CompletionTokens; tokens != 3 || ignored != "store" {
			t.Errorf("got %d tokens, ignoring %q", tokens, ignored)
		}
	})
	t.Run("refusals", func(t *testing.T) {
		for fields, words := range map[string]string{
			`"tools":[` + fan + `],"tool_choice":{"type":"function","function":{"name":"lamp"}}`: `"lamp", which is not in`,
			`"modalities":["audio"]`: "`modalities`",
			`"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"` + f.url + `/a.png"}}]}]`: "is an address",
		} {
			_, _, err := f.complete(t, fields)
			wantRefusal(t, err, words)
		}
		_, err := f.openai.Completions.New(t.Context(), openai.CompletionNewParams{
			Model: "m", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("hi")}, Echo: openai.Bool(true),
		})
		wantRefusal(t, err, "`echo`")
	})
}

// The opening that drayman writes for a forced call, and its end at the second call, both hold across a cut.
func TestForcedCallIsContinued(t *testing.T) {
	s := newStage(t, gguftest.Chat(t), roomy)
	const body = `{"model":"m","max_tokens":200,"messages":[{"role":"user","content":"hi"}],"tools":[` + fan + `,` + lamp + `],` +
		`"tool_choice":{"type":"function","function":{"name":"lamp"}},"logit_bias":[["<",4e6],[":",4e6],["{",4e6],["\"",4e6],["}",5e6]]}`
	for token := 1; token < 75; token += 6 {
		reply := s.cutting("/v1/chat/completions", body, atToken(token, false))
		choice := gjson.Get(reply, "choices.0")
		calls := choice.Get("message.tool_calls").Array()
		if len(calls) != 1 || choice.Get("finish_reason").Str != "tool_calls" || choice.Get("message.content").Str != "" ||
			!gjson.Valid(calls[0].Get("function.arguments").Str) || !gjson.Get(calls[0].Get("function.arguments").Str, "on").IsBool() {
			t.Errorf("cut at %d: got %s", token, choice.Raw)
		}
	}
}

func TestTemplateWithoutTools(t *testing.T) {
	f := serveModel(t, withTemplate(turns))
	_, _, err := f.complete(t, `"tools":[`+lamp+`],"tool_choice":"required"`)
	wantRefusal(t, err, "chat template has no place for tools")
	if _, ignored, err := f.complete(t, `"tools":[`+lamp+`],"max_completion_tokens":1`); err != nil || ignored != "tools" {
		t.Errorf("got %v, ignoring %q", err, ignored)
	}
}

func TestTemplateWithOneSystemMessage(t *testing.T) {
	f := serveModel(t, withTemplate(`{% for m in messages[1:] %}{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}{% endfor %}`+turns))
	const opening = `"max_completion_tokens":1,"messages":[{"role":"developer","content":"a"},{"role":"developer","content":"b"},` +
		`{"role":"user","content":"c"},{"role":"system","content":"d"}`
	first := f.answer(t, opening+`]`).Usage
	next := f.answer(t, opening+`,{"role":"assistant","content":"e"},{"role":"system","content":"f"},{"role":"user","content":"g"}]`).Usage
	if next.PromptTokensDetails.CachedTokens < first.PromptTokens {
		t.Errorf("%d of the first turn's %d tokens were cached", next.PromptTokensDetails.CachedTokens, first.PromptTokens)
	}
}

func TestReasoningFields(t *testing.T) {
	f := serveModel(t, withTemplate(`{{ reasoning_effort }}{% for m in messages %}<|im_start|>{{ m.role }}:`+
		`{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>{% endfor %}`+
		`{% if add_generation_prompt %}<|im_start|>assistant:<think>{% if not enable_thinking %}</think>{% endif %}{% endif %}`))
	ask := func(fields string) (reasoning string, prompt int64) {
		reply := f.answer(t, `"max_completion_tokens":20,`+fields)
		return gjson.Get(reply.RawJSON(), "choices.0.message.reasoning_content").Str, reply.Usage.PromptTokens
	}
	thought, low := ask(`"reasoning_effort":"low"`)
	if _, medium := ask(`"reasoning_effort":"medium"`); len(thought) != 20 || int(medium-low) != len("medium")-len("low") {
		t.Errorf("thought %q; the prompts have %d and %d tokens", thought, low, medium)
	}
	if thought, _ := ask(`"reasoning_effort":"none"`); thought != "" {
		t.Errorf("with no effort, thought %q", thought)
	}
	if thought, _ := ask(`"reasoning_budget_tokens":3`); len(thought) != 3 {
		t.Errorf("with a budget of 3, thought %q", thought)
	}
}

func TestEmbeddingFields(t *testing.T) {
	f := serveModel(t, gguftest.Spec{Kind: launch.Embedding}, "--embeddings")
	embed := func(dimensions int64, format openai.EmbeddingNewParamsEncodingFormat, inputs ...string) (*openai.CreateEmbeddingResponse, error) {
		return f.openai.Embeddings.New(t.Context(), openai.EmbeddingNewParams{
			Model: "m", Dimensions: openai.Int(dimensions), EncodingFormat: format, Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: inputs},
		})
	}
	for _, f.node.Turn.Preemptible = range []bool{false, true} {
		whole := must(embed(64, "float", "a", "b"))(t).Data[1].Embedding
		short := must(embed(32, "float", "a", "b"))(t).Data[1].Embedding
		encoded := gjson.Get(must(embed(32, "base64", "a", "b"))(t).RawJSON(), "data.1.embedding").Str
		data := must(base64.StdEncoding.DecodeString(encoded))(t)
		if len(short) != 32 || len(data) != 4*32 {
			t.Fatalf("got %d values, and %d bytes", len(short), len(data))
		}
		length := 0.0
		for _, v := range whole[:32] {
			length = math.Hypot(length, v)
		}
		for i, v := range short {
			decoded := float64(math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:])))
			if want := whole[i] / length; math.Abs(v-want) > 1e-3 || math.Abs(decoded-want) > 1e-3 {
				t.Errorf("value %d is %g, and %g in base64; want %g", i, v, decoded, want)
			}
		}
		_, err := embed(65, "float", "a", "b")
		wantRefusal(t, err, "have only 64")
		_, err = embed(32, "float", "a", "b", strings.Repeat("c ", 600), "d")
		wantRefusal(t, err, "`input[2]` is too long")
	}
}
