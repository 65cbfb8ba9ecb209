package llamacpp

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// The templates that the tables use.
var (
	plainTemplate    = template{laterSystem: true}
	callingTemplate  = template{tools: true}
	openingTemplate  = template{tools: true, callOpening: "<call>"}
	thinkingTemplate = template{tools: true, callOpening: "<call>", thinks: true, thinkingSwitch: true}
	effortTemplate   = template{thinks: true, efforts: []string{"low", "high"}}
)

const (
	lampTool  = `{"type":"function","function":{"name":"lamp","parameters":{"type":"object"}}}`
	fanTool   = `{"type":"function","function":{"name":"fan","parameters":{"type":"object"}}}`
	bothTools = `"tools":[` + lampTool + `,` + fanTool + `]`
	anyJSON   = `"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"object"}}}`
	greeting  = `{"role":"user","content":"hi"}`
)

func requestOf(t testing.TB, fields string) chat.Request {
	t.Helper()
	body, err := rawjson.Parse([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatalf("%s: %v", fields, err)
	}
	return chat.Request{Body: body}
}

func always(t template) func() (template, error) { return func() (template, error) { return t, nil } }

// adaptCase is the fields of a request, and either what they become or words of their refusal.
type adaptCase struct {
	given, want, ignored, refused string
	template                      *template // nil if it must not be probed
}

func (c adaptCase) check(t *testing.T, got chat.Request, err error) {
	t.Helper()
	if c.refused != "" {
		refusal, ok := errors.AsType[*engine.Refusal](err)
		if !ok || refusal.Status != http.StatusBadRequest || !strings.Contains(err.Error(), c.refused) {
			t.Errorf("%s: got %v, want a refusal with %q", c.given, err, c.refused)
		}
		return
	}
	if c.want == "" {
		c.want = c.given
	}
	if err != nil || string(got.Body.Bytes()) != "{"+c.want+"}" || strings.Join(got.Ignored, " ") != c.ignored {
		t.Errorf("%s:\ngot  %s ignoring %q, %v\nwant {%s} ignoring %q", c.given, got.Body.Bytes(), got.Ignored, err, c.want, c.ignored)
	}
}

func withPart(part string) string { return `"messages":[{"role":"user","content":[` + part + `]}]` }
func withCall(call string) string {
	return `"messages":[{"role":"assistant","tool_calls":[` + call + `]}]`
}

var adaptCases = []adaptCase{
	{given: ` "messages" : [ ` + greeting + ` ], "novel": {"a": null}, "store": false, "modalities": ["text"], "max_completion_tokens": 5`},
	{given: `"a":1,"tools":null,"grammar":null,"reasoning_effort":null,"audio":null,"moderation":null`, want: `"a":1`},
	{given: `"store":true,"user":"u","prediction":{},"web_search_options":{}`, ignored: "store user prediction web_search_options"},
	{given: `"repeat_last_n":-1`, want: `"repeat_last_n":131072`},
	{given: `"temperature":"0"`, refused: "`temperature` must be a number, not a string"},
	{given: `"modalities":["text","audio"]`, refused: "`modalities` asks for \"audio\""},
	{given: `"moderation":{}`, refused: "`moderation`"},

	{given: `"response_format":{"type":"json_object"}`, want: anyJSON},
	{given: `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":null}}`, want: anyJSON},
	{given: `"json_schema":{}`, want: anyJSON},
	{given: `"a":1,"response_format":{"type":"text"}`, want: `"a":1`},
	{given: `"response_format":{"type":"yaml"}`, refused: `"yaml"`},
	{given: `"grammar":"root ::= \"\\\"{3,2}\" [{3,2}]{2,3} [a]{3,} # {3,2}"`},
	{given: `"grammar":"root ::= ([a]{ 10, # a\n9 })"`, refused: "the repetition {10,9}"},
	{given: `"grammar":"root ::= [a]",` + anyJSON, refused: "`grammar` and `response_format`"},

	{given: `"reasoning_budget_tokens":9`, want: `"reasoning_budget_tokens":9,"thinking_budget_tokens":9`},
	{given: `"reasoning_effort":"none"`, template: &thinkingTemplate, want: `"chat_template_kwargs":{"enable_thinking":false}`},
	{
		given: `"reasoning_effort":"none"`, template: &effortTemplate,
		want: `"thinking_budget_tokens":0,"chat_template_kwargs":{"reasoning_effort":"low","enable_thinking":false}`,
	},
	{given: `"reasoning_effort":"medium"`, template: &effortTemplate, want: `"chat_template_kwargs":{"reasoning_effort":"high"}`},
	{given: `"reasoning_effort":"max"`, template: &effortTemplate, want: `"chat_template_kwargs":{"reasoning_effort":"high"}`},
	{
		given: `"reasoning_effort":"high","chat_template_kwargs":{"reasoning_effort":"low"}`, template: &effortTemplate,
		want: `"chat_template_kwargs":{"reasoning_effort":"low"}`,
	},
	{given: `"a":1,"reasoning_effort":"high"`, template: &thinkingTemplate, want: `"a":1`, ignored: "reasoning_effort"},

	{given: bothTools + `, "tool_choice": "auto"`, template: &openingTemplate},
	{given: bothTools + `,"tool_choice":"none",` + anyJSON},
	{given: bothTools, template: &plainTemplate, ignored: "tools"},
	{given: bothTools + `,"tool_choice":"required"`, template: &plainTemplate, refused: "chat template has no place for tools"},
	{given: `"tools":[],"tool_choice":"required"`, refused: "offers no function"},
	{given: `"a":1,"tools":[{"type":"web_search"}],"tool_choice":"auto"`, want: `"a":1`, ignored: "tools.web_search"},
	{
		given: `"tools":[{"function":{"name":"a","description":null}}]`, template: &callingTemplate,
		want: `"tools":[{"function":{"name":"a","parameters":{"type":"object","properties":{}}},"type":"function"}]`,
	},
	{
		given: bothTools + `,"tool_choice":{"type":"function","function":{"name":"fan"}}`, template: &callingTemplate,
		want: `"tools":[` + fanTool + `],"tool_choice":"required","parallel_tool_calls":false`,
	},
	{
		given:    bothTools + `,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[` + lampTool + `]}}`,
		template: &callingTemplate, want: `"tools":[` + lampTool + `],"tool_choice":"auto"`,
	},
	{
		given: `"messages":[` + greeting + `],` + bothTools + `,"tool_choice":"required"`, template: &openingTemplate,
		want: `"messages":[` + greeting + `,{"role":"assistant","content":"<call>"}],` + bothTools +
			`,"tool_choice":"required","continue_final_message":true,"add_generation_prompt":false`,
	},
	{given: `"messages":[` + greeting + `],` + bothTools + `,"tool_choice":"required"`, template: &thinkingTemplate},
	{given: `"messages":[{"role":"assistant","content":"So"}],` + bothTools + `,"tool_choice":"required"`, template: &openingTemplate},
	{given: bothTools + `,"tool_choice":"required",` + anyJSON, template: &callingTemplate, want: bothTools + `,"tool_choice":"required"`},
	{given: bothTools + `,"json_schema":{"type":"array"}`, template: &callingTemplate, refused: "beside `tools`"},
	{given: bothTools + `,"tool_choice":{"type":"function","function":{"name":"oven"}}`, refused: `"oven", which is not in`},
	{given: bothTools + `,"tool_choice":"any"`, refused: "`tool_choice` cannot be"},
	{given: bothTools + `,"tool_choice":{"type":"custom","custom":{"name":"lamp"}}`, refused: "`tool_choice` cannot be"},
	{given: `"tools":[{"type":"custom","custom":{"name":"a"}}]`, refused: "`tools[0]` is a custom tool"},
	{given: `"tools":[{"type":"function"}]`, refused: "`tools[0]` needs"},
	{given: `"functions":[{"name":"a"}]`, refused: "`functions`"},

	{given: `"messages":[{"role":"developer","content":"a"},` + greeting + `]`},
	{given: `"messages":[` + greeting + `,{"role":"system","content":"a"}]`, template: &plainTemplate},
	{
		given: `"messages":[` + greeting + `,{"role":"system","content":"a"}]`, template: &callingTemplate,
		want: `"messages":[{"role":"user","content":"hi\n\na"}]`,
	},
	{
		given: `"messages":[{"role":"assistant","content":null,"name":null,"reasoning_content":null,"refusal":"No."}]`,
		want:  `"messages":[{"role":"assistant","content":"No.","refusal":"No."}]`,
	},
	{
		given: `"messages":[{"role":"assistant","function_call":{"name":"a","arguments":"{}"}},{"role":"function","content":"b"}]`,
		want: `"messages":[{"role":"assistant","tool_calls":[{"id":"call00000","type":"function","function":{"name":"a","arguments":"{}"}}]},` +
			`{"role":"tool","content":"b","tool_call_id":"call00000"}]`,
	},
	{given: `"messages":[{"role":"assistant","audio":{"id":"a"}}]`, refused: "`messages[0]`: `audio`"},
	{given: `"messages":[1]`, refused: "`messages[0]` must be an object"},
	{given: withCall(`{"id":null,"function":{"arguments":""}}`), want: withCall(`{"function":{"arguments":"{}"},"type":"function"}`)},
	{
		given: withCall(`{"type":"function","function":{"arguments":"{a"}}`),
		want:  withCall(`{"type":"function","function":{"arguments":"{\"invalid_json\":\"{a\"}"}}`),
	},
	{
		given: withCall(`{"type":"custom","custom":{"name":"a","input":"b"}}`),
		want:  withCall(`{"type":"function","function":{"arguments":"{\"input\":\"b\"}","name":"a"}}`),
	},

	{given: withPart(`{"type":"refusal","refusal":"No."}`), want: withPart(`{"type":"text","text":"No."}`)},
	{given: withPart(`{"type":"image_url","image_url":{"url":"data:image\/png;base64,AA"}}`)},
	{given: withPart(`{"type":"input_audio","input_audio":{"data":"\/9j+AA==","format":"wav"}}`)},
	{given: withPart(`{"type":"image_url","image_url":"data:a"}`), want: withPart(`{"type":"image_url","image_url":{"url":"data:a"}}`)},
	{given: withPart(`{"type":"image_url","image_url":{"url":"http://127.0.0.1/a"}}`), refused: "`image_url` is an address"},
	{given: withPart(`{"type":"image_url","image_url":"file:///a"}`), refused: "`image_url` is an address"},
	{given: withPart(`{"type":"image_url","image_url":{"url":"data:a","\u0075rl":"\u0068ttp"}}`), refused: "is an address"},
	{given: withPart(`{"type":"text","type":"input_audio","input_audio":{"url":"a.wav"}}`), refused: "`input_audio` is an address"},
	{given: withPart(`{"type":"input_video","input_video":{"data":"https://127.0.0.1"}}`), refused: "`input_video` is an address"},
	{
		given: withPart(`{"type":"file","file":{"filename":"a.txt","file_data":"data:text/plain;base64,aGk="}}`),
		want:  withPart(`{"type":"text","text":"a.txt:\nhi"}`),
	},
	{
		given: withPart(`{"type":"file","file":{"file_data":"data:image/png;base64,AA"}}`),
		want:  withPart(`{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}`),
	},
	{given: withPart(`{"type":"file","file":{"file_data":"JVBERi0x"}}`), refused: "no `file` but plain text and images"},
	{given: withPart(`{"type":"file","file":{"file_id":"a"}}`), refused: "`file_id`"},
}

func TestAdapt(t *testing.T) {
	for _, c := range adaptCases {
		got, err := adapt(requestOf(t, c.given), func() (template, error) {
			if c.template == nil {
				t.Fatalf("%s: the template was probed", c.given)
			}
			return *c.template, nil
		})
		c.check(t, got, err)
	}
}

func TestAdaptText(t *testing.T) {
	for _, c := range []adaptCase{
		{given: `"prompt": "hi", "user": "u"`, ignored: "user"},
		{given: `"n":2,"echo":false,"suffix":"","best_of":2,"stop":null`, want: `"n":2`},
		{given: `"response_format":{"type":"json_object"}`, want: `"json_schema":{"type":"object"}`},
		{given: `"json_schema":{"pattern":"^\\d$"}`, want: `"json_schema":{"pattern":"^[0-9]$"}`},
		{given: `"echo":true`, refused: "`echo`"},
		{given: `"suffix":"a"`, refused: "`suffix`"},
		{given: `"best_of":2`, refused: "`best_of`"},
	} {
		got, err := adaptText(requestOf(t, c.given))
		c.check(t, got, err)
	}
}

func TestAdaptBare(t *testing.T) {
	for _, c := range []adaptCase{
		{given: `"prompt": "hi", "json_schema": {}, "echo": true`},
		{given: `"json_schema":{"pattern":"^\\d$"}`, want: `"json_schema":{"pattern":"^[0-9]$"}`},
		{given: `"json_schema":{"minLength":1,"maxLength":0}`, refused: "`minLength`"},
		{given: `"grammar":"root ::= [a]{1,0}"`, refused: "`grammar`"},
	} {
		got, err := adaptBare(&engine.Request{Route: engine.Completion, JSON: requestOf(t, c.given).Body})
		c.check(t, chat.Request{Body: got.JSON}, err)
	}
}

func TestAdaptReturnsTheProbesError(t *testing.T) {
	gone := errors.New("the worker is gone")
	for _, fields := range []string{bothTools, `"reasoning_effort":"low"`, `"messages":[` + greeting + `,{"role":"system"}]`} {
		if _, err := adapt(requestOf(t, fields), func() (template, error) { return template{}, gone }); !errors.Is(err, gone) {
			t.Errorf("%s: got %v", fields, err)
		}
	}
}

func longChat(t testing.TB) chat.Request {
	message := `{"role":"user","content":"` + strings.Repeat(`A line of text that has no quotes in it, as most have.\n`, 900) + `"}`
	return requestOf(t, `"messages":[`+strings.Repeat(message+",", 19)+message+`],"temperature":0`)
}

func TestAdaptDoesNotCopyAPlainChat(t *testing.T) {
	req := longChat(t)
	if got, err := adapt(req, nil); err != nil || &got.Body.Bytes()[0] != &req.Body.Bytes()[0] {
		t.Errorf("the body was replaced (%v)", err)
	}
}

func BenchmarkAdaptMegabyte(b *testing.B) {
	req := longChat(b)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := adapt(req, nil); err != nil {
			b.Fatal(err)
		}
	}
}

// Any request is refused with 400 or stays valid JSON, and the caller's own bytes are not written to.
func FuzzAdapt(f *testing.F) {
	for _, c := range adaptCases {
		f.Add(c.given)
	}
	for _, c := range schemaCases {
		f.Add(`"json_schema":` + c.given)
	}
	f.Fuzz(func(t *testing.T, fields string) {
		text := "{" + fields + "}"
		body, err := rawjson.Parse([]byte(text))
		if err != nil {
			return
		}
		check := func(got chat.Request, err error) {
			refusal, refused := errors.AsType[*engine.Refusal](err)
			switch {
			case string(body.Bytes()) != text:
				t.Fatalf("the request became %s", body.Bytes())
			case refused && refusal.Status == http.StatusBadRequest:
			case err != nil || (json.Valid([]byte(text)) && !json.Valid(got.Body.Bytes())):
				t.Fatalf("got %s, %v", got.Body.Bytes(), err)
			}
		}
		for _, known := range []template{openingTemplate, effortTemplate} {
			check(adapt(chat.Request{Body: body}, always(known)))
		}
		check(adaptText(chat.Request{Body: body}))
	})
}
