package responses

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/text/rawjson"
)

// spelled returns one event for each character of the text.
func spelled(kind chat.Kind, index int, text string) (events []chat.Event) {
	for _, r := range text {
		events = append(events, chat.Event{Kind: kind, Index: index, Text: string(r)})
	}
	return events
}

func called(index int, name, arguments string) []chat.Event {
	opening := chat.Event{Kind: chat.ToolCall, Index: index, ID: fmt.Sprint("call_", index), Name: name}
	return append([]chat.Event{opening}, spelled(chat.Arguments, index, arguments)...)
}

func reply(why chat.Reason, pieces ...[]chat.Event) []chat.Event {
	events := []chat.Event{{Kind: chat.Start}}
	for _, piece := range pieces {
		events = append(events, piece...)
	}
	return append(events, chat.Event{Kind: chat.Finish, Reason: why},
		chat.Event{Kind: chat.End, Usage: chat.Usage{Prompt: 10, Cached: 4, Output: 5, Reasoning: 2}})
}

// stream encodes a reply with a keep-alive before every event, checks the stream as a strict client would, and
// returns its last response.
func stream(t *testing.T, encoder chat.Encoder, events []chat.Event) gjson.Result {
	t.Helper()
	var sent []client.Event
	for _, event := range events {
		sent = append(sent, encoder.KeepAlive()...)
		sent = append(sent, encoder.Encode(event)...)
	}
	var ids []string
	texts, done := map[int]string{}, map[int]string{}
	for n, event := range sent {
		data := gjson.ParseBytes(event.Data)
		if !json.Valid(event.Data) || data.Get("type").Str != event.Name || int(data.Get("sequence_number").Int()) != n {
			t.Fatalf("event %d is %s %s", n, event.Name, event.Data)
		}
		if (n == 0) != (event.Name == "response.created") {
			t.Fatalf("event %d is %s", n, event.Name)
		}
		i := int(data.Get("output_index").Int())
		switch {
		case data.Get("response").Exists():
			if got := len(data.Get("response.output").Array()); got != len(ids) {
				t.Fatalf("%s has %d items, and %d were announced", event.Name, got, len(ids))
			}
		case event.Name == "response.output_item.added" && i == len(ids):
			ids = append(ids, data.Get("item.id").Str)
		case i >= len(ids) || done[i] != "" || data.Get("item_id").Str+data.Get("item.id").Str != ids[i]:
			t.Fatalf("this is not about an open item: %s", event.Data)
		case strings.HasSuffix(event.Name, ".delta"):
			texts[i] += data.Get("delta").Str
		case event.Name == "response.output_item.done":
			done[i] = data.Get("item").Raw
		}
	}
	last := gjson.GetBytes(sent[len(sent)-1].Data, "response")
	if name := sent[len(sent)-1].Name; name != "response."+last.Get("status").Str {
		t.Errorf("the stream ends with %s, and its status is %s", name, last.Get("status"))
	}
	for i, item := range last.Get("output").Array() {
		text := ""
		for _, part := range item.Get("[content.0.text,summary.0.text,arguments,input,action.commands].@flatten").Array() {
			text += part.Str
		}
		if item.Raw != done[i] || text != texts[i] {
			t.Errorf("item %d is %s, but it was done as %s after the deltas %q", i, item.Raw, done[i], texts[i])
		}
	}
	return last
}

func whole(t *testing.T, encoder chat.Encoder, events []chat.Event) gjson.Result {
	t.Helper()
	var gathered chat.Reply
	for _, event := range events {
		gathered.Add(event)
	}
	body, err := encoder.Whole(gathered)
	if err != nil || !json.Valid(body) {
		t.Fatalf("%v: %s", err, body)
	}
	return gjson.ParseBytes(body)
}

func withLogprob(kind chat.Kind, text, token string) []chat.Event {
	entry := chat.Logprob(`{"id":3,"token":"` + token + `","logprob":-1,"bytes":null}`)
	return []chat.Event{{Kind: kind, Text: text, Logprobs: []chat.Logprob{entry}}}
}

func TestRepliesAreTheSameStreamedAndWhole(t *testing.T) {
	thought, said := spelled(chat.Reasoning, 0, "hm"), spelled(chat.Text, 0, "hé")
	for _, c := range []struct {
		name, fields string
		events       []chat.Event
		path, want   string
	}{
		{"text", "", reply(chat.Stopped, thought, said), "[status,model,output.#.type,output.#.content.0.text,usage]",
			`["completed","m",["reasoning","message"],["hm","hé"],{"input_tokens":10,"input_tokens_details":{"cached_tokens":4,"cache_write_tokens":0},` +
				`"output_tokens":5,"output_tokens_details":{"reasoning_tokens":2},"total_tokens":15}]`},
		{"a summary", `,"reasoning":{"summary":"auto"}`, reply(chat.Stopped, thought), "output.0.summary", `[{"text":"hm","type":"summary_text"}]`},
		{"nothing", "", reply(chat.Stopped), "output.#.content.0.text", `[""]`},
		{"the limit", "", reply(chat.Length, thought, said), "[status,incomplete_details.reason,completed_at,output.#.status]",
			`["incomplete","max_output_tokens",null,["completed","incomplete"]]`},
		{"a filter", "", reply(chat.Filtered, said), "incomplete_details.reason", `"content_filter"`},
		{"a call in a namespace", "", reply(chat.Called, said, called(0, "mcp__home__door", "")),
			"output.1.[type,namespace,name,call_id,arguments]", `["function_call","mcp__home__","door","call_0","{}"]`},
		{"mixed calls", "", reply(chat.Called, called(0, "lamp", `{"a"`), called(1, "other", `{}`), spelled(chat.Arguments, 0, `:1}`)),
			"output.#.arguments", `["{\"a\":1}","{}"]`},
		{"a call that is cut", "", reply(chat.Length, called(0, "lamp", `{}`), called(1, "lamp", `{"a`)), "output.#.status", `["completed","incomplete"]`},
		{"a custom call", "", reply(chat.Called, called(0, "edit", `{ "input": "a\n\"\u00e9\ud83d\ude00é\\"}`)),
			"output.0.[type,name,input]", `["custom_tool_call","edit","a\n\"é😀é\\"]`},
		{"a custom call off its schema", "", reply(chat.Called, called(0, "edit", `{"patch":"p"}`), called(1, "edit", `raw`)), "output.#.input", `["p","raw"]`},
		{"built-in calls", "", reply(chat.Called, called(0, "shell", `{"commands":["a","b"]}`), called(1, "local_shell", `{"command":["ls"]}`),
			called(2, "apply_patch", `{"type":"delete_file","path":"p"}`), called(3, "tool_search", `{"query":"q"}`)),
			"[output.#.type,output.0.action.commands,output.1.action,output.2.operation,output.3.arguments]",
			`[["shell_call","local_shell_call","apply_patch_call","tool_search_call"],["a","b"],{"type":"exec","command":["ls"],"env":{}},` +
				`{"type":"delete_file","path":"p"},{"query":"q"}]`},
		{"half a command", "", reply(chat.Length, called(0, "shell", `{"commands":["rm a`)), "output.0.[type,status]", `["function_call","incomplete"]`},
		{"logprobs of the text alone", "", reply(chat.Stopped, withLogprob(chat.Text, "", "["), withLogprob(chat.Reasoning, "a", "a"),
			withLogprob(chat.Text, "a", "a")), "output.1.content.0.logprobs", `[{"token":"a","logprob":-1,"bytes":[97],"top_logprobs":[]}]`},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, encode := range []func(*testing.T, chat.Encoder, []chat.Event) gjson.Result{stream, whole} {
				_, encoder, err := decode(t, `{"input":"hi","tools":`+agentTools+c.fields+`}`)
				if err != nil {
					t.Fatal(err)
				}
				if got := encode(t, encoder, c.events).Get(c.path).Raw; got != c.want {
					t.Errorf("got  %s\nwant %s", got, c.want)
				}
			}
		})
	}
}

func TestAReplayedOutputIsWhatTheModelWrote(t *testing.T) {
	calls := [][2]string{
		{"mcp__home__door", `{"a": 1}`}, {"mcp__home__say", `{"input":"<\n>"}`}, {"shell", `{"commands":["ls"],"timeout_ms":5}`},
		{"local_shell", `{"command":["ls"]}`}, {"apply_patch", `{"type":"create_file","path":"p","diff":"+x"}`}, {"tool_search", `{"query":"q"}`},
	}
	pieces := [][]chat.Event{spelled(chat.Reasoning, 0, "hm"), spelled(chat.Text, 0, "ok")}
	want := chat.Message{Role: chat.Assistant, Content: chat.TextContent("ok"), Reasoning: "hm"}
	for i, call := range calls {
		pieces = append(pieces, called(i, call[0], call[1]))
		want.Calls = append(want.Calls, chat.Call{ID: fmt.Sprint("call_", i), Name: call[0], Arguments: call[1]})
	}
	_, encoder, _ := decode(t, `{"input":"hi","include":["reasoning.encrypted_content"],"tools":`+agentTools+`}`)
	output := stream(t, encoder, reply(chat.Called, pieces...)).Get("output").Raw
	// Some clients keep nothing of the reasoning but its encrypted_content.
	for _, input := range []string{output, strings.Replace(output, `[{"text":"hm","type":"reasoning_text"}]`, "null", 1)} {
		request, _, err := decode(t, `{"input":`+input+`}`)
		if err != nil {
			t.Fatal(err)
		}
		if got, want := string(request.Body.Raw("messages")), string(chat.Marshal([]chat.Message{want})); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestIDsLeadToTheirResponse(t *testing.T) {
	_, encoder, _ := decode(t, `{"input":"hi"}`)
	r := whole(t, encoder, reply(chat.Stopped))
	id, _ := ResponseOf(r.Get("output.0.id").Str)
	if id != r.Get("id").Str || !IsOwnID(id) || IsOwnID("resp_0123456789abcdef") {
		t.Errorf("the item leads to %q in %s", id, r.Raw)
	}
}

func FuzzRequestAndReply(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.body, `{"input":"a\ud83d\ude00\n"}`)
	}
	for _, c := range refused {
		f.Add(`{"input":"hi",`+c[0]+`}`, `{"commands":["a`)
	}
	f.Fuzz(func(t *testing.T, text, arguments string) {
		body, err := rawjson.Parse([]byte(text))
		if err != nil {
			return
		}
		request, encoder, err := Decode(body, "m")
		if err != nil {
			return
		}
		if !json.Valid(request.Body.Bytes()) {
			t.Fatalf("the chat request is %s", request.Body.Bytes())
		}
		for _, address := range request.Body.Get("messages").Get("#.content.#.image_url.url|@flatten").Array() {
			if !strings.HasPrefix(address.Str, "data:") {
				t.Fatalf("the worker would fetch %s", address.Raw)
			}
		}
		var pieces [][]chat.Event
		for i, name := range request.Body.Get("tools").Get("#.function.name").Array() {
			pieces = append(pieces, called(i, name.Str, arguments[:min(len(arguments), 60)]))
		}
		output := stream(t, encoder, reply(chat.Called, pieces...)).Get("output").Raw
		if _, _, err := decode(t, `{"input":`+output+`}`); err != nil {
			t.Fatalf("the output %s cannot be replayed: %v", output, err)
		}
	})
}
