package messages

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
)

const (
	hi   = `"messages":[{"role":"user","content":"hi"}]`
	lamp = `{"name":"lamp","input_schema":{"type":"object"}}`
	// lampOut is lamp as a worker gets it.
	lampOut = `{"type":"function","function":{"name":"lamp","parameters":{"type":"object"}}}`
	png     = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAAA"}}`
	pngOut  = `{"image_url":{"url":"data:image/png;base64,AAAA"},"type":"image_url"}`
	pdf     = `{"type":"document","source":{"type":"base64","media_type":"application/pdf","data":"JVBE"}}`
	callOut = `{"role":"assistant","content":"","tool_calls":[{"id":"a","type":"function","function":{"name":"lamp","arguments":"{}"}}]}`
)

func decodeWith(t *testing.T, decode chat.Decoder, fields string) (chat.Request, chat.Encoder, error) {
	t.Helper()
	body, err := rawjson.Parse([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatalf("%s: %v", fields, err)
	}
	return decode(body, "m")
}

func mustDecode(t *testing.T, fields string) (chat.Request, chat.Encoder) {
	t.Helper()
	request, encoder, err := decodeWith(t, Decode, fields)
	if err != nil {
		t.Fatalf("%s: %v", fields, err)
	}
	return request, encoder
}

func talk(turns ...string) string { return `"messages":[` + strings.Join(turns, ",") + "]" }
func user(blocks string) string   { return `{"role":"user","content":[` + blocks + `]}` }
func reply(blocks string) string  { return `{"role":"assistant","content":[` + blocks + `]}` }
func text(s string) string        { return `{"type":"text","text":"` + s + `"}` }

// afterCall is a conversation that ends with a tool's result, which has the given fields.
func afterCall(fields string) string {
	return talk(reply(`{"type":"tool_use","id":"a","name":"lamp","input":{}}`), user(`{"type":"tool_result","tool_use_id":"a",`+fields+`}`))
}

func TestFields(t *testing.T) {
	for _, c := range []struct{ in, want, ignored string }{
		{`"model":"m","stream":true,"service_tier":"auto","cache_control":{"type":"ephemeral"}`, `{}`, ""},
		{`"system":null,"tools":null,"tool_choice":null,"thinking":null,"max_tokens":null,"thread":null,"top_k":null,"metadata":null`, `{}`, ""},
		{`"max_tokens":1e3,"temperature":0,"top_p":0.5,"top_k":3,"seed":7`, `{"max_tokens":1000,"temperature":0,"top_p":0.5,"top_k":3,"seed":7}`, ""},
		{`"max_tokens":0`, `{"max_tokens":1}`, ""},
		{`"stop_sequences":["a"],"stop":"b"`, `{"stop":["a","b"]}`, ""},
		{`"metadata":{"user_id":"u"},"speed":"fast","id_slot":1,"n":2,"bad\r\nname":1`, `{}`, "metadata speed id_slot n bad__name"},
		{`"thinking":{"type":"enabled","budget_tokens":2000}`, `{"thinking_budget_tokens":2000,"chat_template_kwargs":{"enable_thinking":true}}`, ""},
		{`"thinking":{"type":"disabled"},"chat_template_kwargs":{"a":1}`, `{"chat_template_kwargs":{"a":1,"enable_thinking":false}}`, ""},
		{`"thinking":{"type":"adaptive","display":"omitted","block_binding":{}}`, `{}`, "thinking.block_binding"},
		{`"output_config":{"effort":"low","task_budget":{"total":9}}`, `{"reasoning_effort":"low"}`, "output_config.task_budget"},
		{`"output_config":{"format":{"type":"json_schema","schema":{"properties":{"z":{},"a":{}}}}}`,
			`{"response_format":{"json_schema":{"name":"reply","schema":{"properties":{"z":{},"a":{}}}},"type":"json_schema"}}`, ""},
		{`"output_format":{"type":"json_schema","schema":{}}`, `{"response_format":{"json_schema":{"name":"reply","schema":{}},"type":"json_schema"}}`, ""},
		{`"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"},{"type":"compact_20260112"}]}`, `{}`, "context_management.compact_20260112"},
		{`"tools":[` + lamp + `],"tool_choice":{"type":"any","disable_parallel_tool_use":true}`,
			`{"tools":[` + lampOut + `],"tool_choice":"required","parallel_tool_calls":false}`, ""},
		{`"tools":[` + lamp + `],"tool_choice":{"type":"tool","name":"lamp"}`,
			`{"tools":[` + lampOut + `],"tool_choice":{"function":{"name":"lamp"},"type":"function"}}`, ""},
		{`"tools":[` + lamp + `],"tool_choice":{"type":"none"}`, `{"tools":[` + lampOut + `],"tool_choice":"none"}`, ""},
		{`"tools":[{"type":"web_search_20250305","name":"web_search"}],"tool_choice":{"type":"auto"},"mcp_servers":[{}]`, `{}`, "tools.web_search_20250305 mcp_servers"},
		{`"tools":[{"name":"t","description":"Does.","strict":true,"input_examples":[{"a": 1}],"eager_input_streaming":true,"colour":1}]`,
			`{"tools":[{"type":"function","function":{"name":"t","description":"Does.\nExample input: {\"a\":1}",` +
				`"parameters":{"type":"object","properties":{}},"strict":true}}]}`, "tools.colour"},
	} {
		request, _ := mustDecode(t, hi+","+c.in)
		got := request.Body.Without(func(key string) bool { return key == "messages" }).Bytes()
		if ignored := strings.Join(request.Ignored, " "); string(got) != c.want || ignored != c.ignored {
			t.Errorf("%s:\n got %s, ignoring %q\nwant %s, ignoring %q", c.in, got, ignored, c.want, c.ignored)
		}
	}
}

func TestConversations(t *testing.T) {
	for _, c := range []struct{ name, in, want, ignored string }{
		{"turns of one role are joined", talk(user(text("a")), user(text("")+","+text("b")), reply(""), user(text("c"))),
			`{"role":"user","content":"a\nb\nc"}`, ""},
		{"system turns stay in place", `"system":"s",` + talk(user(text("a")), `{"role":"system","content":"t"}`),
			`{"role":"system","content":"s"},{"role":"user","content":"a"},{"role":"system","content":"t"}`, ""},
		{"a system turn is cleared by the next user", talk(user(text("a")), `{"role":"system","content":"old","clear_at":"next_user_message"}`,
			reply(text("b")), user(text("c")), `{"role":"system","content":"new","clear_at":"next_user_message"}`),
			`{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"},{"role":"system","content":"new"}`, ""},
		{"a reply is put together again", talk(reply(`{"type":"thinking","thinking":"hm","signature":"x"},{"type":"redacted_thinking","data":"x"},`+
			text("one ")+","+text("text")+`,{"type":"tool_use","id":"a","name":"lamp","input":{ "z": 1.0, "a": "<" }}`),
			user(text("and")+`,{"type":"tool_result","tool_use_id":"a"}`)),
			`{"role":"assistant","content":"one text","reasoning_content":"hm","tool_calls":[{"id":"a","type":"function","function":{"name":"lamp",` +
				`"arguments":"{\"z\":1.0,\"a\":\"\u003c\"}"}}]},{"role":"tool","content":"","tool_call_id":"a","name":"lamp"},{"role":"user","content":"and"}`, ""},
		{"a failed tool", afterCall(`"is_error":true,"content":"no bulb"`),
			callOut + `,{"role":"tool","content":"The tool failed.\nno bulb","tool_call_id":"a","name":"lamp"}`, ""},
		{"an image in a result", afterCall(`"content":[` + png + `]`),
			callOut + `,{"role":"tool","content":"[An image, which follows in the next user message.]","tool_call_id":"a","name":"lamp"},` +
				`{"role":"user","content":[` + pngOut + `]}`, ""},
		{"a PDF in a result", afterCall(`"content":[` + pdf + `]`),
			callOut + `,{"role":"tool","content":"<document>\n[Left out, because it cannot be read here: a PDF document.]\n</document>","tool_call_id":"a","name":"lamp"}`,
			"content.document.pdf"},
		{"an earlier image by URL", talk(user(`{"type":"image","source":{"type":"url","url":"http://127.0.0.1/a.png"}}`), user(text("b"))),
			`{"role":"user","content":"[Left out, because it cannot be read here: an image given by its URL.]\nb"}`, "content.image.url"},
		{"documents", talk(user(`{"type":"document","title":"T","context":"C","citations":{"enabled":true},"source":{"type":"text","data":"D"}},` +
			`{"type":"document","source":{"type":"content","content":"E"}},{"type":"search_result","title":"T","source":"S","content":[` + text("F") + `]}`)),
			`{"role":"user","content":"<document>\ntitle: T\ncontext: C\nD\n</document>\n<document>\nE\n</document>\n<search_result>\ntitle: T\nsource: S\nF\n</search_result>"}`,
			"citations"},
		{"a hosted tool's work", talk(reply(`{"type":"server_tool_use","id":"s","name":"web_search","input":{"query":"q"}},`+
			`{"type":"web_search_tool_result","tool_use_id":"s","content":[{"type":"web_search_result","title":"T","url":"U","encrypted_content":"X","page_age":null}]}`),
			user(text("a"))),
			`{"role":"assistant","content":"\n[Called web_search with {\"query\":\"q\"}]\n\n<web_search_tool_result>\ntitle: T\nurl: U\n</web_search_tool_result>\n"},` +
				`{"role":"user","content":"a"}`, ""},
		{"a summary replaces what came before", `"system":"s",` + talk(user(text("old")), reply(`{"type":"compaction","content":"S"},`+text("b")),
			user(text("c")), reply(`{"type":"compaction","content":null}`)),
			`{"role":"system","content":"s"},{"role":"user","content":"A summary of the conversation so far:\nS"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}`, ""},
	} {
		request, _ := mustDecode(t, c.in)
		want := `{"messages":[` + c.want + "]}"
		if ignored := strings.Join(request.Ignored, " "); string(request.Body.Bytes()) != want || ignored != c.ignored {
			t.Errorf("%s:\n got %s, ignoring %q\nwant %s, ignoring %q", c.name, request.Body.Bytes(), ignored, want, c.ignored)
		}
	}
}

func TestReplayedBlocksAreAccepted(t *testing.T) {
	for block, want := range map[string]string{
		`{"type":"web_fetch_tool_result","content":{"url":"U","content":{"type":"document","source":{"type":"text","data":"D"}}}}`: "url: U\ndata: D\n</",
		`{"type":"web_fetch_tool_result","content":{"url":"U","content":` + pdf + `}}`:                                             "url: U\n</",
		`{"type":"web_search_tool_result","content":{"type":"web_search_tool_result_error","error_code":"unavailable"}}`:           "error_code: unavailable",
		`{"type":"code_execution_tool_result","content":{"encrypted_stdout":"X","return_code":1,"stderr":"E"}}`:                    ">\nreturn_code: 1\nstderr: E",
		`{"type":"bash_code_execution_tool_result","content":{"stdout":"O","content":[{"file_id":"F"}]}}`:                          "stdout: O\nfile_id: F",
		`{"type":"text_editor_code_execution_tool_result","content":{"lines":["-a","+b"]}}`:                                        ">\n-a\n+b\n</",
		`{"type":"advisor_tool_result","content":{"type":"advisor_result","text":"T"}}`:                                            "text: T",
		`{"type":"tool_search_tool_result","content":{"tool_references":[{"type":"tool_reference","tool_name":"fan"}]}}`:           "tool_name: fan",
		`{"type":"mcp_tool_use","id":"a","name":"find","server_name":"s","input":{}}`:                                              "Called find with {}",
		`{"type":"mcp_tool_result","tool_use_id":"a","is_error":true,"content":"C"}`:                                               "is_error: true\ncontent: C",
		`{"type":"browser_state","tabs":[{"title":"T","active":true}]}`:                                                            "title: T\nactive: true",
		`{"type":"container_upload","file_id":"F"}`:                                                                                "Left out",
		`{"type":"hologram"}`:                   "Left out",
		png:                                     "Left out",
		`{"type":"fallback","from":{},"to":{}}`: "[]",
		`{"type":"mcp_tool_listing","mcp_server_name":"s","tools":[]}`: "[]",
	} {
		request, _ := mustDecode(t, talk(user(text("a")), reply(text("[")+","+block+","+text("]")), user(text("b"))))
		if got := request.Body.Get("messages").Get("1.content").Str; !strings.Contains(got, want) {
			t.Errorf("%s: the model gets %q, without %q", block, got, want)
		}
	}
}

func TestWhichToolsAreOffered(t *testing.T) {
	const later = `"tools":[` + lamp + `,{"name":"fan","defer_loading":true}],`
	change := func(kind, tool string) string {
		return talk(user(text("a")), `{"role":"system","content":[{"type":"`+kind+`","tool":`+tool+`}]}`)
	}
	for in, want := range map[string]string{
		later + hi: `["lamp"]`,
		later + hi + `,"tool_choice":{"type":"tool","name":"fan"}`:                                      `["lamp","fan"]`,
		later + afterCall(`"content":[{"type":"tool_reference","tool_name":"fan"}]`):                    `["lamp","fan"]`,
		later + change("tool_addition", `{"type":"tool_reference","name":"fan"}`):                       `["lamp","fan"]`,
		later + change("tool_addition", `{"type":"tool_definition","definition":{"name":"bell"}}`):      `["lamp","bell"]`,
		later + change("tool_removal", `{"type":"tool_reference","name":"lamp"}`):                       ``,
		`"tools":[{"type":"tool_search_tool_bm25_20251119"},{"name":"fan","defer_loading":true}],` + hi: `["fan"]`,
		`"tools":[{"name":"fan","allowed_callers":["code_execution_20250825"]},` + lamp + `],` + hi:     `["lamp"]`,
		`"tools":[{"type":"bash_20250124","name":"bash"},{"type":"text_editor_20250124","name":"old"},` +
			`{"type":"text_editor_20250728","name":"new"},{"type":"memory_20250818","name":"memory"}],` + hi: `["bash","old","new","memory"]`,
	} {
		request, _ := mustDecode(t, in)
		if got := request.Body.Get("tools").Get("#.function.name").Raw; got != want {
			t.Errorf("%s: offered %s, want %s", in, got, want)
		}
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for in, want := range map[string]string{
		`"max_tokens":5`:                                           `"messages" has no message`,
		`"messages":"hi"`:                                          `"messages" must be a list`,
		`"messages":[{"role":"x"}]`:                                `"messages.0.role" is "x"`,
		`"messages":[{"role":"user","content":7}]`:                 `"messages.0.content" must be a string or a list`,
		"\"messages\":[{\"role\":\"user\",\"content\":\"a\nb\"}]":  `not valid JSON`,
		talk(user(`{"text":"a"}`)):                                 `"messages.0.content.0.type" is missing`,
		talk(user(`{"type":"hologram"}`)):                          `"messages.0.content.0" (hologram)`,
		talk(user(pdf)):                                            `is a PDF document`,
		talk(user(`{"type":"document","source":{"type":"file"}}`)): `(document.file)`,
		talk(user(`{"type":"image","source":{"type":"url","url":"file://a.png"}}`)):                          `drayman fetches nothing`,
		talk(user(strings.Replace(png, "image/png", "text/html", 1))):                                        `"messages.0.content.0.source.media_type"`,
		talk(user(`{"type":"tool_use"}`)):                                                                    `belongs in an assistant message`,
		talk(user(text("a")), reply(`{"type":"tool_use","id":"a","name":"lamp"}`)):                           `add a user message with its "tool_result"`,
		hi + `,"system":[` + png + `]`:                                                                       `"system.0.type"`,
		hi + `,"stop_sequences":[` + strings.Repeat(`"a",`, maxElements) + `"a"]`:                            `"stop_sequences" has more than`,
		hi + `,"tools":[{"name":"` + strings.Repeat("a", maxToolName+1) + `"}]`:                              `"tools.0.name" is longer`,
		hi + `,"max_tokens":-1`:                                                                              `"max_tokens" must be a whole number`,
		hi + `,"temperature":"hot"`:                                                                          `"temperature" must be a number`,
		hi + `,"stop_sequences":[""]`:                                                                        `"stop_sequences.0" is empty`,
		hi + `,"thinking":{"type":"deep"}`:                                                                   `"thinking.type"`,
		hi + `,"output_config":{"effort":"some"}`:                                                            `"output_config.effort"`,
		hi + `,"output_config":{"format":{"type":"json_schema"}}`:                                            `"output_config.format.schema" is missing`,
		hi + `,"output_config":{"format":{}},"output_format":{}`:                                             `"output_format" is the older name`,
		hi + `,"thread":{"type":"create"}`:                                                                   `"thread"`,
		hi + `,"compaction":{"type":"summarize"}`:                                                            `"compaction"`,
		hi + `,"tools":[{"description":"d"}]`:                                                                `"tools.0.name" is missing`,
		hi + `,"tool_choice":{"type":"any"}`:                                                                 `"tool_choice" asks for a call`,
		hi + `,"tool_choice":{"type":"tool","name":"fan"},"tools":[` + lamp + `]`:                            `"fan", which is not offered`,
		hi + `,"tool_choice":{"type":"tool","name":"s"},"tools":[{"type":"web_search_20250305","name":"s"}]`: `only Anthropic's own service`,
	} {
		_, _, err := decodeWith(t, Decode, in)
		if why, ok := errors.AsType[*reason.Error](err); !ok || why.Code != reason.BadRequest || !strings.Contains(why.Message, want) {
			t.Errorf("%.300s: got %v, want a refusal with %s", in, err, want)
		}
	}
}

func TestLastAssistantMessageIsContinued(t *testing.T) {
	request, _ := mustDecode(t, talk(user(text("a")), reply(text("The answer is ("))))
	want := `{"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"The answer is ("}],"continue_final_message":true,"add_generation_prompt":false}`
	if got := string(request.Body.Bytes()); got != want {
		t.Errorf("got %s", got)
	}
}

func TestLaterTurnsRepeatTheSameBytes(t *testing.T) {
	const marked = `{"type":"text","text":"a","cache_control":{"type":"ephemeral"}}`
	first, _ := mustDecode(t, `"system":[`+text("x-anthropic-billing-header: cc_version=2.1.0.a1; cch=11111;")+","+text("Be brief.")+`],`+talk(user(marked)))
	start := strings.TrimSuffix(string(first.Body.Raw("messages")), "]")
	if want := `[{"role":"system","content":"Be brief."},{"role":"user","content":"a"}`; start != want {
		t.Fatalf("the first turn is %s", start)
	}
	for _, system := range []string{
		`"x-anthropic-billing-header: cc_version=2.1.0.b2; cch=22222;\nBe brief."`,
		`[` + text("x-anthropic-billing-header: cch=33333;Be brief.") + `]`,
	} {
		next, _ := mustDecode(t, `"system":`+system+","+talk(`{"role":"user","content":"a"}`, reply(text("b")), user(marked)))
		if got := string(next.Body.Raw("messages")); !strings.HasPrefix(got, start) {
			t.Errorf("%s does not begin with %s", got, start)
		}
	}
}

func TestCountTakesWhatNoModelCouldAnswer(t *testing.T) {
	for in, roles := range map[string]string{
		talk(user(pdf)) + `,"compaction":{"type":"summarize"}`:                     `["user"]`,
		talk(user(text("a")), reply(`{"type":"tool_use","id":"a","name":"lamp"}`)): `["user","assistant","tool"]`,
	} {
		request, encoder, err := decodeWith(t, DecodeCount, in)
		if err != nil {
			t.Fatalf("%s: %v", in, err)
		}
		if got := request.Body.Get("messages").Get("#.role").Raw; got != roles {
			t.Errorf("%s: roles %s", in, got)
		}
		if body, err := encoder.Whole(chat.Reply{Usage: chat.Usage{Prompt: 12, Cached: 5}}); err != nil || string(body) != `{"input_tokens":12}` {
			t.Errorf("%s: %s, %v", in, body, err)
		}
	}
}

func TestIgnoredNamesAreBounded(t *testing.T) {
	fields := []string{hi}
	for i := range 500 {
		fields = append(fields, fmt.Sprintf(`"%d%s":1`, i, strings.Repeat("é", 200)))
	}
	request, _ := mustDecode(t, strings.Join(fields, ","))
	if header := strings.Join(request.Ignored, ", "); len(header) > 2000 || !strings.HasSuffix(header, ", ...") || strings.Contains(header, "é") {
		t.Errorf("the header is %s", header)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add("{" + hi + `,"tools":[` + lamp + `],"tool_choice":{"type":"any"},"thinking":{"type":"enabled","budget_tokens":5},"stop":["a"],"top_k":1}`)
	f.Add("{" + afterCall(`"content":[`+png+","+pdf+`,{"type":"image","source":{"type":"url","url":"http://127.0.0.1/"}}]`) + "}")
	f.Add("{" + talk(reply(`{"type":"compaction","content":"s"},{"type":"mcp_tool_result","content":[`+text("a")+`]},`+png), `{"role":"system","content":"s"}`) + "}")
	f.Fuzz(func(t *testing.T, in string) {
		body, err := rawjson.Parse([]byte(in))
		if err != nil {
			return
		}
		request, _, err := Decode(body, "m")
		if err != nil {
			if why, ok := errors.AsType[*reason.Error](err); !ok || why.Code != reason.BadRequest {
				t.Fatalf("the error is no refusal: %v", err)
			}
			return
		}
		if !gjson.ValidBytes(request.Body.Bytes()) {
			t.Fatalf("the worker would get %s", request.Body.Bytes())
		}
		for _, url := range request.Body.Get("messages").Get("#.content.#.image_url.url|@flatten").Array() {
			if !strings.HasPrefix(url.Str, "data:image/") {
				t.Fatalf("the worker would fetch %s", url.Raw)
			}
		}
	})
}
