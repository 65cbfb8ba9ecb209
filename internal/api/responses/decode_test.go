package responses

import (
	"errors"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
)

func decode(t *testing.T, body string) (chat.Request, chat.Encoder, error) {
	t.Helper()
	o, err := rawjson.Parse([]byte(body))
	if err != nil {
		t.Fatalf("the test's own body: %v", err)
	}
	return Decode(o, "m")
}

const (
	hi   = `{"role":"user","content":"hi"}`
	lamp = `{"type":"function","name":"lamp","parameters":{"type":"object","properties":{"z":{},"a":{}}}}`
	png  = `data:image/png;base64,AAAA`

	agentTools = `[` + lamp + `,{"type":"web_search"},{"type":"local_shell"},{"type":"shell"},{"type":"apply_patch"},
		{"type":"tool_search","execution":"client"},
		{"type":"custom","name":"edit","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}},
		{"type":"namespace","name":"mcp__home__","description":"The house.","tools":[
			{"type":"function","name":"door"},{"type":"custom","name":"say"}]}]`
)

// accepted gives a request, a path into the chat request that it becomes, and what is there.
var accepted = []struct{ name, body, path, want, ignored string }{
	{"a string", `{"model":"x","stream":true,"instructions":"be brief","input":"a < b"}`, "@this",
		`{"messages":[{"role":"system","content":"be brief"},{"role":"user","content":"a < b"}]}`, ""},
	{"null is absent", `{"input":"hi","tools":null,"text":null,"reasoning":null,"tool_choice":null,"include":null,"conversation":null,
		"previous_response_id":null,"temperature":null,"seed":null,"other":null}`, "@this", `{"messages":[` + hi + `]}`, ""},
	{"sampling and options", `{"input":"hi","max_output_tokens":2,"temperature":0,"top_p":0.5,"top_logprobs":3,"seed":7,"max_tokens":9}`,
		"[max_tokens,temperature,top_p,logprobs,top_logprobs,seed]", `[2,0,0.5,true,3,7]`, "max_tokens"},
	{"defaults written for chat", `{"input":"hi","max_tokens":9,"reasoning_effort":"low"}`, "[max_tokens,reasoning_effort]", `[9,"low"]`, ""},
	{"hints", `{"input":"hi","text":{"verbosity":"low"},"include":["file_search_call.results"],"user":"u","a\r\nb":1}`, "messages.#", `1`,
		"text.verbosity include.file_search_call.results user a__b"},
	{"a schema keeps its order", `{"input":"hi","text":{"format":{"type":"json_schema","name":"n","strict":true,"schema":{"z":1,"a":2}}}}`,
		"response_format.json_schema", `{"name":"n","schema":{"z":1,"a":2}}`, ""},
	{"JSON mode", `{"input":"hi","text":{"format":{"type":"json_object"}}}`, "response_format", `{"type":"json_object"}`, ""},
	{"no reasoning", `{"input":"hi","reasoning":{"effort":"none"}}`, "chat_template_kwargs", `{"enable_thinking":false}`, ""},
	{"a later effort", `{"input":[` + hi + `,{"type":"configuration_update","reasoning":{"effort":"high"}}],"reasoning":{"effort":"none"}}`,
		"[reasoning_effort,chat_template_kwargs]", `["high"]`, ""},
	{"roles stay in place", `{"input":[{"role":"developer","content":"a"},` + hi + `,{"role":"assistant","content":"yo"},
		{"type":"message","role":"system","content":[{"type":"input_text","text":"b"},{"type":"input_text","text":"c"}]}]}`,
		"[messages.#.role,messages.#.content]", `[["developer","user","assistant","system"],["a","hi","yo","b\nc"]]`, ""},
	{"one output is one message", `{"input":[` + hi + `,{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"hm"}]},
		{"type":"message","role":"assistant","content":[{"type":"output_text","text":"ok"}]},
		{"type":"function_call","call_id":"1","namespace":"home","name":"door","arguments":"{\"a\":1}"},
		{"type":"custom_tool_call","call_id":"2","name":"edit","input":"x\n"},
		{"type":"function_call_output","call_id":"1","output":"open"}]}`, "[messages.1,messages.2]",
		`[{"role":"assistant","content":"ok","reasoning_content":"hm","tool_calls":[` +
			`{"id":"1","type":"function","function":{"name":"home__door","arguments":"{\"a\":1}"}},` +
			`{"id":"2","type":"function","function":{"name":"edit","arguments":"{\"input\":\"x\\n\"}"}}]},` +
			`{"role":"tool","content":"open","tool_call_id":"1","name":"home__door"}]`, ""},
	{"items without content", `{"input":[{"type":"reasoning","id":"rs_a","summary":[],"encrypted_content":"gAAA"},
		{"type":"web_search_call","id":"w"},{"type":"compaction","encrypted_content":"x"},` + hi + `]}`, "messages", `[` + hi + `]`,
		"input.reasoning.encrypted_content input.web_search_call input.compaction"},
	{"only this turn's reasoning", `{"reasoning":{"context":"current_turn"},"input":[{"type":"reasoning","summary":[{"text":"a"}]},` + hi +
		`,{"type":"reasoning","summary":[{"text":"b"}]}]}`, "messages.#.reasoning_content", `["b"]`, ""},
	{"a call that was cut", `{"input":[{"type":"function_call","call_id":"1","name":"f","arguments":"{\"a"}]}`,
		"messages.0.tool_calls.0.function.arguments|@fromstr", `{"arguments":"{\"a"}`, ""},
	{"images follow all results", `{"input":[{"type":"function_call_output","call_id":"1","output":[{"type":"input_image","image_url":"` + png + `"}]},
		{"type":"function_call_output","call_id":"2","output":"x"}]}`, "[messages.#.role,messages.2.content.0.image_url.url]",
		`[["tool","tool","user"],"` + png + `"]`, ""},
	{"results of built-in tools", `{"input":[{"type":"local_shell_call","call_id":"1","action":{"command":["ls"]}},
		{"type":"local_shell_call_output","id":"1","output":"a"},{"type":"apply_patch_call_output","call_id":"2","status":"failed","output":"no"},
		{"type":"shell_call_output","call_id":"3","output":[{"stdout":"o","stderr":"","outcome":{"type":"exit","exit_code":2}}]}]}`,
		"[messages.#.tool_call_id,messages.#.content]", `[["1","2","3"],["","a","failed\nno","Exit code: 2\nstdout:\no"]]`, ""},
	{"a hosted call with its result", `{"input":[{"type":"mcp_call","id":"m","server_label":"s","name":"f","arguments":"{}","output":"42"}]}`,
		"[messages.0.tool_calls.0.function.name,messages.1.content]", `["s__f","42"]`, ""},
	{"a result without a call", `{"input":[{"type":"function_call_output","name":"timer","output":"rang"}]}`, "messages",
		`[{"role":"user","content":"Output of timer:\nrang"}]`, ""},
	{"a text file and a sound", `{"input":[{"role":"user","content":[{"type":"input_file","filename":"a.txt","file_data":"data:text/plain;base64,aGk="},
		{"type":"input_audio","input_audio":{"data":"AAAA","format":"wav"}}]}]}`, "messages.0.content.[0.text,1.input_audio.data]",
		`["File a.txt:\nhi","AAAA"]`, ""},
	{"every tool that the caller runs", `{"input":"hi","tools":` + agentTools + `}`, "tools.#.function.name",
		`["lamp","local_shell","shell","apply_patch","tool_search","edit","mcp__home__door","mcp__home__say"]`, "tools.web_search tools.edit.format"},
	{"a regular expression is enforced", `{"input":"hi","tools":[{"type":"custom","name":"n","format":{"type":"grammar","syntax":"regex","definition":"^a|b$"}}]}`,
		"tools.0.function.parameters.properties.input.pattern", `"^(a|b)$"`, ""},
	{"tools that a search found", `{"tools":[` + lamp + `],"input":[{"type":"tool_search_call","call_id":"1","arguments":{"query":"q"}},
		{"type":"tool_search_output","call_id":"1","tools":[{"type":"function","name":"new"},` + lamp + `]}]}`,
		"[tools.#.function.name,messages.1.content]", `[["lamp","new"],"Tools that can now be called: new, lamp"]`, ""},
	{"only hosted tools", `{"input":"hi","tools":[{"type":"shell","environment":{"type":"container_auto"}}],"tool_choice":"auto","parallel_tool_calls":true}`,
		"@this", `{"messages":[` + hi + `]}`, "tools.shell"},
	{"a named tool in a namespace", `{"input":"hi","tools":` + agentTools + `,"tool_choice":{"type":"custom","name":"say"},"parallel_tool_calls":false}`,
		"[tool_choice.function.name,parallel_tool_calls]", `["mcp__home__say",false]`, "tools.web_search tools.edit.format"},
	{"allowed tools", `{"input":"hi","tools":` + agentTools + `,"tool_choice":{"type":"allowed_tools","mode":"required",
		"tools":[{"type":"shell"},{"type":"web_search"},{"type":"function","name":"lamp"}]}}`,
		"[tool_choice,tools.#.function.name]", `["required",["lamp","shell"]]`, "tools.web_search tools.edit.format"},
}

func TestRequestsBecomeChats(t *testing.T) {
	for _, c := range accepted {
		t.Run(c.name, func(t *testing.T) {
			request, _, err := decode(t, c.body)
			if err != nil {
				t.Fatal(err)
			}
			if got := gjson.GetBytes(request.Body.Bytes(), c.path).Raw; got != c.want {
				t.Errorf("got  %s\nwant %s\nin   %s", got, c.want, request.Body.Bytes())
			}
			if got := strings.Join(request.Ignored, " "); got != c.ignored {
				t.Errorf("ignored %q, want %q", got, c.ignored)
			}
		})
	}
}

func inMessage(part string) string { return `"input":[{"role":"user","content":[` + part + `]}]` }

// refused gives the fields of a request, and the path that its refusal must name.
var refused = [][2]string{
	{`"input":[]`, "input"},
	{`"input":7`, "input"},
	{`"input":["hi"]`, "input[0]"},
	{`"input":[{"role":"tool","content":"x"}]`, "input[0].role"},
	{`"input":[{"type":"telepathy"}]`, "input[0].type"},
	{`"input":[{"id":"msg_1"}]`, "input[0]"},
	{`"input":[{"type":"compaction_trigger"}]`, "input[0]"},
	{`"input":[{"type":"function_call","name":"f"}]`, "input[0].call_id"},
	{inMessage(`{"type":"input_text","text":1}`), "input[0].content[0].text"},
	{inMessage(`{"type":"input_image","image_url":"http://example.invalid/a.png"}`), "input[0].content[0].image_url"},
	{inMessage(`{"type":"input_image","image_url":{"url":"file://a.png"}}`), "input[0].content[0].image_url.url"},
	{inMessage(`{"type":"input_image","file_id":"file-1"}`), "input[0].content[0].file_id"},
	{inMessage(`{"type":"input_file","file_url":"http://example.invalid/a"}`), "input[0].content[0].file_url"},
	{inMessage(`{"type":"input_file","file_data":"JVBERi0xLjc="}`), "input[0].content[0].file_data"},
	{inMessage(`{"type":"input_audio","input_audio":{"data":"file://a.wav","format":"wav"}}`), "input[0].content[0].input_audio.data"},
	{`"tools":[{"type":"namespace","name":"` + strings.Repeat("n", maxName+1) + `"}]`, "tools[0].name"},
	{`"previous_response_id":"resp_1"`, "previous_response_id"},
	{`"conversation":"conv_1"`, "conversation"},
	{`"prompt":{"id":"p"}`, "prompt"},
	{`"moderation":{"model":"x"}`, "moderation"},
	{`"background":true`, "background"},
	{`"prompt_cache_options":{"prewarm":true}`, "prompt_cache_options.prewarm"},
	{`"max_output_tokens":1.5`, "max_output_tokens"},
	{`"truncation":"middle"`, "truncation"},
	{`"text":{"format":{"type":"json_schema"}}`, "text.format.schema"},
	{`"text":{"format":{"type":"xml"}}`, "text.format.type"},
	{`"tools":[{"type":"function","function":{"name":"f"}}]`, "tools[0].name"},
	{`"tools":[` + lamp + `,{"type":"custom","name":"lamp"}]`, "tools[1]"},
	{`"tools":[` + lamp + `],"tool_choice":{"type":"function","name":"fan"}`, "tool_choice"},
	{`"tools":[{"type":"web_search"}],"tool_choice":"required"`, "tool_choice"},
	{`"tools":[` + lamp + `,{"type":"file_search"}],"tool_choice":{"type":"file_search"}`, "tool_choice"},
}

func TestRefusalsNameTheField(t *testing.T) {
	for _, c := range refused {
		_, _, err := decode(t, `{"input":"hi",`+c[0]+`}`)
		why, ok := errors.AsType[*reason.Error](err)
		if !ok || why.Code != reason.BadRequest || !strings.HasPrefix(why.Message, "`"+c[1]+"` ") {
			t.Errorf("%s: got %v, want a refusal of %s", c[0], err, c[1])
		}
	}
}

func TestLongListsAreRefused(t *testing.T) {
	_, _, err := decode(t, `{"input":[`+strings.Repeat("1,", maxElements)+`1]}`)
	if err == nil || !strings.HasPrefix(err.Error(), "`input` has more than") {
		t.Errorf("got %v", err)
	}
}

func TestCountsInputTokens(t *testing.T) {
	body, _ := rawjson.Parse([]byte(`{"input":"hi"}`))
	_, encoder, err := DecodeCount(body, "m")
	if err != nil {
		t.Fatal(err)
	}
	got, _ := encoder.Whole(chat.Reply{Usage: chat.Usage{Prompt: 12}})
	if want := `{"object":"response.input_tokens","input_tokens":12}`; string(got) != want {
		t.Errorf("got %s", got)
	}
}
