package probe

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

// spell makes an id of each character.
func spell(text string) (ids []int) {
	for _, c := range text {
		ids = append(ids, int(c))
	}
	return ids
}

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		prompt, output string
		verdict        Verdict
		thinking       int
	}{
		{"q", "<(ab)<a", Below, 2},
		{"q<(", "abc)<a", AtBudget, 3},
		{"q<(a", "bc)<", AtBudget, 3},
		{"<(old)<q<(", "abc)<", AtBudget, 3},
		{"q<(", "abc!!)<", AtBudget, 3},
		{"q<(", "abcd)<", Over, 4},
		{"q<(", "abcde)<", Over, 5},
		{"q<(", "abcdefghi", Unknown, 9},
		{"q", "answer", Unknown, 0},
		{"q<()<", "answer", Unknown, 0},
		{"q<(", "a<(b)<", Reopened, 0},
		{"q<(", "a)<b<(c)<", Reopened, 0},
		{"q<(", "a)<b)<", Unopened, 0},
		{"q", "a)<", Unopened, 0},
		{"q<(", "a)<(", Overlapping, 0},
	} {
		got := Classify(spell(c.prompt), spell(c.output), Markers{spell("<("), spell(")<"), spell("!!")}, 3)
		if got.Verdict != c.verdict || got.Thinking != c.thinking {
			t.Errorf("%s|%s: got %+v, want %s after %d", c.prompt, c.output, got, c.verdict, c.thinking)
		}
	}
	if got := Classify(nil, spell("abc"), Markers{Start: spell("ab"), End: spell("bc")}, 3); got.Verdict != Overlapping {
		t.Errorf("got %+v", got)
	}
}

func TestVLLM(t *testing.T) {
	thinks := func(n int) []int { return spell(strings.Repeat("x", n) + ")a") }
	for name, c := range map[string]struct {
		outputs [][]int
		usage   object
		verdict Verdict
	}{
		"enforced":       {[][]int{thinks(64)}, object{"prompt_tokens": 2, "completion_tokens": 66, "total_tokens": 68}, AtBudget},
		"a second try":   {[][]int{thinks(5), thinks(65)}, nil, Over},
		"a brief model":  {[][]int{thinks(5), thinks(6)}, nil, Below},
		"wrong usage":    {[][]int{thinks(64)}, object{"completion_tokens": 67}, Miscounted},
		"an old version": {[][]int{nil}, nil, Unknown},
	} {
		outputs := c.outputs
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			switch {
			case r.URL.Path == "/v1/models":
				_, _ = io.WriteString(w, `{"data":[{"id":"glm"}]}`)
			case gjson.GetBytes(body, "[model,thinking_token_budget,return_token_ids]").Raw != `["glm",64,true]`:
				http.Error(w, `{"error":{"message":"no such model"}}`, http.StatusNotFound)
			default:
				_ = json.NewEncoder(w).Encode(object{"prompt_token_ids": spell("q("), "choices": []object{{"token_ids": outputs[0]}}, "usage": c.usage})
				outputs = outputs[1:]
			}
		}))
		target := Target{Engine: VLLM, Endpoint: launch.Endpoint{URL: server.URL}, Markers: Markers{Start: spell("("), End: spell(")")}}
		if got, err := Run(t.Context(), target); got.Verdict != c.verdict || got.Requests != len(c.outputs) || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		target.Model = "other"
		if got, err := Run(t.Context(), target); got.Passed() || err == nil || !strings.Contains(err.Error(), "no such model") {
			t.Errorf("a refusal gives %+v, %v", got, err)
		}
		server.Close()
	}
}

func TestRefusalsSendNothing(t *testing.T) {
	for want, target := range map[string]Target{"sglang": {Engine: "sglang"}, "markers": {Engine: VLLM}} {
		if got, err := Run(t.Context(), target); got.Requests != 0 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

// The generated model never stops thinking by itself.
func TestLlamaServer(t *testing.T) {
	const template = `{%- for m in messages -%}{{ '<|im_start|>' + m.role + '\n' }}` +
		`{%- if m.reasoning_content -%}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{%- endif -%}{{ m.content + '<|im_end|>\n' }}` +
		`{%- endfor -%}{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\n<think>\n' }}{%- endif -%}`
	for name, c := range map[string]struct {
		template string
		args     []string
		verdict  Verdict
		thinking int
	}{
		"the request's budget":         {template, nil, AtBudget, 64},
		"the server's, with a message": {template, []string{"--reasoning-budget", "20", "--reasoning-budget-message", "Enough."}, AtBudget, 20},
		"a template with no end":       {strings.ReplaceAll(template, "m.reasoning_content -%}", "false -%}"), nil, Unknown, 513},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			weights := gguftest.File(t, gguftest.Spec{Meta: gguf.Metadata{"tokenizer.chat_template": c.template}})
			server := plantest.Start(t, plan.Input{Weights: weights, Name: "m", Slots: 1, Args: c.args})
			marker := func(text string) []int {
				return ids(server.Post(t, "/tokenize", object{"content": text}).Get("tokens"))
			}
			got, err := Run(t.Context(), Target{
				Engine: LlamaCpp, Endpoint: launch.Endpoint{Socket: server.Socket}, Command: server.Command,
				Markers: Markers{Start: marker("<think>"), End: marker("</think>")},
			})
			if got.Verdict != c.verdict || got.Thinking != c.thinking || got.Requests != 1 || err != nil {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}
