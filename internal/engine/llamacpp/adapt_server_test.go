package llamacpp

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
)

// serveTemplate starts the real llama-server on a tiny model with the given chat template, or else its own.
func serveTemplate(t *testing.T, source string) launch.Endpoint {
	binary := testkit.LlamaServer(t)
	spec := gguftest.Spec{}
	if source != "" {
		spec.Meta = gguf.Metadata{"tokenizer.chat_template": source}
	}
	dir, err := os.MkdirTemp("", "llama") // short enough for a socket's path
	if err != nil {
		t.Fatal(err)
	}
	worker := launch.Endpoint{Socket: filepath.Join(dir, "w.sock")}
	cmd := exec.CommandContext(t.Context(), binary, "-m", gguftest.File(t, spec), "--host", worker.Socket,
		"-np", "1", "-t", "1", "--jinja", "--fit", "off", "--no-warmup", "--cache-ram", "0")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Wait()
		os.RemoveAll(dir)
	})
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(5 * time.Millisecond) {
		if checkpoint.Exchange(t.Context(), worker, "/tokenize", struct{}{}, new(any)) == nil {
			return worker
		}
	}
	t.Fatal("llama-server did not start")
	return worker
}

func TestProbeTemplate(t *testing.T) {
	const (
		tools = `{% for t in tools %}{{ t | tojson }}{% endfor %}`
		turn  = `<|im_start|>{{ m.role }}:{{ m.content or '' }}`
		calls = `{% for c in m.tool_calls or [] %}<call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</call>{% endfor %}`
		each  = `{% for m in messages %}`
		done  = `<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant:{% endif %}`
	)
	for name, c := range map[string]struct {
		source string
		want   template
	}{
		"plain": {each + turn + done, template{laterSystem: true}},
		"calls, and drops later system messages": {
			tools + each + `{% if loop.first or m.role != 'system' %}` + turn + calls + `{% endif %}` + done,
			template{tools: true, callOpening: "<call>"},
		},
		"thinks, and refuses later system messages and most efforts": {
			`{% if reasoning_effort is defined and reasoning_effort not in ['low', 'high'] %}{{ raise_exception('effort') }}{% endif %}` +
				each + `{% if m.role == 'system' and not loop.first %}{{ raise_exception('system') }}{% endif %}` + turn + done +
				`{% if add_generation_prompt and enable_thinking %}<think>{% endif %}`,
			template{thinks: true, thinkingSwitch: true, efforts: []string{"low", "high"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := probeTemplate(t.Context(), serveTemplate(t, c.source)); err != nil || !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %+v, %v; want %+v", got, err, c.want)
			}
		})
	}
}

// enforcedSchemas are of the kinds that pydantic, zod and coding agents write. Each is that of a property, and
// without rewriting, at least one build refuses most of them or breaks them.
var enforcedSchemas = []string{
	`{"type":"string","pattern":"^B"}`,
	`{"type":"string","pattern":"\\.$"}`,
	`{"type":"string","pattern":"^\\d{3}-\\w{2}\\s\\/é+?$"}`,
	`{"type":"string","pattern":"^.{4}[^a][\"\\\\]\\n$"}`,
	`{"type":"string","pattern":"^(?:[\\w\\-.\\]^]{1,3}|\\p{Ll})\\.?$|^$"}`,
	`{"type":"string","pattern":"^(?i)(ab)*c{0}(d|){2,}$"}`,
	`{"type":"string","maxLength":524288}`,
	`{"type":"array","items":{"type":"string","maxLength":1900},"maxItems":1900}`,
	`{"type":"array","items":true,"maxItems":5000}`,
	`{"type":"array","prefixItems":[{"type":"boolean"},{"const":2}],"items":false,"minItems":2}`,
	`{"type":"integer","minimum":-9223372036854775808,"maximum":9223372036854775807}`,
	`{"type":"integer","exclusiveMinimum":0,"maximum":9007199254740991}`,
	`{"type":"integer","minimum":0.5,"exclusiveMaximum":2.5}`,
	`{"description":"a","allOf":[{"$ref":"#/$defs/count"}]}`,
	`{"allOf":[{"$ref":"#/$defs/count"},{"minimum":7,"maximum":8}]}`,
	`{"$ref":"#/$defs/a~1b"}`,
	`{"anyOf":[{"$ref":"#"},{"type":"null"},{"not":{}}]}`,
	`{"type":"object","properties":{"a":{"const":1},"b":{"const":2}},"anyOf":[{"required":["a"]},{"required":["b"]}]}`,
	`{"type":"object","properties":{"é]":{"const":1}},"required":["é]","b"],"additionalProperties":{"type":"boolean"}}`,
}

// The model picks almost evenly among the tokens that the grammar allows, so it finds any hole in it.
func TestRepliesFitTheirSchema(t *testing.T) {
	worker := serveTemplate(t, "")
	// Token 2 ends the turn, and token 4 is the byte 0. Bytes at random would not be UTF-8, so only those of "é" are left.
	bias := `[2,9e6],["\"",4e6],["}",3e6],["]",3e6],["\\",2e6],[".",3e6]`
	for b := 0x80; b <= 0xFF; b++ {
		if b != 0xC3 && b != 0xA9 {
			bias += fmt.Sprintf(",[%d,false]", 4+b)
		}
	}
	for _, property := range enforcedSchemas {
		source := `{"type":"object","properties":{"v":` + property + `},"required":["v"],"$defs":{"count":{"type":"integer"},"a/b":{"const":1}}}`
		schema := compileSchema(t, source)
		finished := 0
		for seed := range 6 {
			req, err := adapt(requestOf(t, fmt.Sprintf(`"messages":[%s],"json_schema":%s,"seed":%d,"logit_bias":[%s],`+
				`"max_tokens":200,"temperature":1e6,"top_k":0,"top_p":1,"min_p":0`, greeting, source, seed, bias)), nil)
			var reply json.RawMessage
			if err == nil {
				err = checkpoint.Exchange(t.Context(), worker, "/v1/chat/completions", json.RawMessage(req.Body.Bytes()), &reply)
			}
			if err != nil {
				t.Fatalf("%s: %v", property, err)
			}
			choice := gjson.GetBytes(reply, "choices.0")
			if choice.Get("finish_reason").Str == "length" {
				continue
			}
			finished++
			text := choice.Get("message.content").Str
			value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
			if err == nil {
				err = schema.Validate(value)
			}
			if err != nil {
				t.Errorf("%s: got %q: %v", property, text, err)
			}
		}
		if finished == 0 {
			t.Errorf("%s: no reply came to its end", property)
		}
	}
}

func compileSchema(t *testing.T, source string) *jsonschema.Schema {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
	if err == nil {
		err = compiler.AddResource("schema.json", document)
	}
	if err != nil {
		t.Fatal(err)
	}
	return compiler.MustCompile("schema.json")
}
