package messages

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
)

func thinks(s string) chat.Event { return chat.Event{Kind: chat.Reasoning, Text: s} }
func says(s string) chat.Event   { return chat.Event{Kind: chat.Text, Text: s} }

func calls(index int, id string) chat.Event {
	return chat.Event{Kind: chat.ToolCall, Index: index, ID: id, Name: "lamp"}
}

func passes(index int, s string) chat.Event {
	return chat.Event{Kind: chat.Arguments, Index: index, Text: s}
}

func ends(why chat.Reason, stop string) chat.Event {
	return chat.Event{Kind: chat.Finish, Reason: why, Stop: stop}
}

// framed puts a choice's events between Start and End.
func framed(events []chat.Event) []chat.Event {
	all := append([]chat.Event{{Kind: chat.Note}, {Kind: chat.Start}}, events...)
	return append(all, chat.Event{Kind: chat.End, Usage: chat.Usage{Prompt: 10, Cached: 4, Output: 3}})
}

// seen is what a client makes of a reply. Each block is its type and its text.
type seen struct {
	blocks     []string
	signatures []string
	ids        []string
	end        string
}

const endQuery = "[%[1]sstop_reason,%[1]sstop_sequence,usage.input_tokens,usage.cache_read_input_tokens,usage.output_tokens]"

type failer interface {
	Fatalf(format string, args ...any)
}

// follow reads a stream as a strict client does: one message, and in it one block at a time, numbered in order.
func follow(t failer, events []client.Event) (s seen) {
	state := "new"
	for _, e := range events {
		data := gjson.ParseBytes(e.Data)
		if !json.Valid(e.Data) || data.Get("type").Str != e.Name {
			t.Fatalf("the event %s has %s", e.Name, e.Data)
		}
		switch step := state + " " + e.Name; step {
		case state + " ping":
		case "new message_start", "inside content_block_stop":
			state = "between"
		case "between content_block_start":
			state = "inside"
			s.blocks = append(s.blocks, data.Get("content_block.type").Str+":")
			if id := data.Get("content_block.id"); id.Exists() {
				s.ids = append(s.ids, id.Str)
			}
		case "inside content_block_delta":
			last := &s.blocks[len(s.blocks)-1]
			kind, _, _ := strings.Cut(*last, ":")
			if piece := data.Get("delta." + strings.Replace(kind, "tool_use", "partial_json", 1)); piece.Exists() {
				*last += piece.Str
			} else if kind == "thinking" && data.Get("delta.signature").Str != "" {
				s.signatures = append(s.signatures, data.Get("delta.signature").Str)
			} else {
				t.Fatalf("a %s block got %s", kind, e.Data)
			}
		case "between message_delta":
			state, s.end = "ending", data.Get(fmt.Sprintf(endQuery, "delta.")).Raw
		case "ending message_stop":
			state = "ended"
		default:
			t.Fatalf("out of order: %s", step)
		}
		if index := data.Get("index"); index.Exists() && int(index.Int()) != len(s.blocks)-1 {
			t.Fatalf("block %d got %s", len(s.blocks)-1, e.Data)
		}
	}
	if state != "ended" {
		t.Fatalf("the stream stops while it is %s", state)
	}
	return s
}

// streamed has a pause before every event.
func streamed(t failer, encoder chat.Encoder, events []chat.Event) seen {
	var out []client.Event
	for _, e := range framed(events) {
		out = append(out, encoder.KeepAlive()...)
		out = append(out, encoder.Encode(e)...)
	}
	return follow(t, out)
}

func gathered(encoder chat.Encoder, events []chat.Event) (s seen, err error) {
	var r chat.Reply
	for _, e := range framed(events) {
		r.Add(e)
	}
	body, err := encoder.Whole(r)
	for _, block := range gjson.GetBytes(body, "content").Array() {
		s.blocks = append(s.blocks, block.Get("type").Str+":"+block.Get("text").Str+block.Get("thinking").Str+block.Get("input").Raw)
		if signature := block.Get("signature"); signature.Exists() {
			s.signatures = append(s.signatures, signature.Str)
		}
	}
	s.end = gjson.GetBytes(body, fmt.Sprintf(endQuery, "")).Raw
	return s, err
}

func TestReplies(t *testing.T) {
	for _, c := range []struct {
		name, fields  string
		events        []chat.Event
		stream, whole string // whole is left out where it is the same
		end           string
	}{
		{name: "nothing", events: []chat.Event{says(""), ends(chat.Stopped, "")}, end: `["end_turn",null,6,4,3]`},
		{name: "every kind", events: []chat.Event{thinks("h"), thinks("m"), says("a\n"), says(`"<`), calls(0, "x"), passes(0, `{"a"`), passes(0, ":1}"), ends(chat.Called, "")},
			stream: "thinking:hm|text:a\n\"<|tool_use:{\"a\":1}", end: `["tool_use",null,6,4,3]`},
		{name: "mixed pieces", events: []chat.Event{calls(0, "x"), passes(0, `{"a":{}`), calls(1, "y"), says("t"), passes(1, "{}"), passes(0, "}"), passes(0, " "), ends(chat.Called, "")},
			stream: `tool_use:{"a":{}}|tool_use:{}|text:t`, whole: `text:t|tool_use:{"a":{}}|tool_use:{}`, end: `["tool_use",null,6,4,3]`},
		{name: "a call without arguments", events: []chat.Event{calls(0, "x"), ends(chat.Called, "")},
			stream: "tool_use:", whole: "tool_use:{}", end: `["tool_use",null,6,4,3]`},
		{name: "a call that is cut short", events: []chat.Event{calls(0, "x"), passes(0, `{"a":"b`), ends(chat.Length, "")},
			stream: `tool_use:{"a":"b`, whole: "tool_use:{}", end: `["max_tokens",null,6,4,3]`},
		{name: "a stop sequence", fields: `,"stop_sequences":["a","b"]`, events: []chat.Event{says("t"), ends(chat.Stopped, "b")},
			stream: "text:t", end: `["stop_sequence","b",6,4,3]`},
		{name: "the model's own stop", fields: `,"stop":["b"]`, events: []chat.Event{ends(chat.Stopped, "b")}, end: `["end_turn",null,6,4,3]`},
		{name: "a full context", events: []chat.Event{{Kind: chat.Finish, Reason: chat.Length, Full: true}}, end: `["model_context_window_exceeded",null,6,4,3]`},
		{name: "a filter", events: []chat.Event{ends(chat.Filtered, "")}, end: `["refusal",null,6,4,3]`},
		{name: "only the cache is warmed", fields: `,"max_tokens":0`, events: []chat.Event{says("t"), ends(chat.Length, "")}, end: `["max_tokens",null,6,4,0]`},
	} {
		_, encoder := mustDecode(t, hi+c.fields)
		if got := streamed(t, encoder, c.events); strings.Join(got.blocks, "|") != c.stream || got.end != c.end {
			t.Errorf("%s, streamed: %q", c.name, got)
		}
		if c.whole == "" {
			c.whole = c.stream
		}
		_, encoder = mustDecode(t, hi+c.fields)
		if got, err := gathered(encoder, c.events); err != nil || strings.Join(got.blocks, "|") != c.whole || got.end != c.end {
			t.Errorf("%s, whole: %q, %v", c.name, got, err)
		}
	}
}

func TestLongWaitForTheFirstTokenHasMoreThanPings(t *testing.T) {
	for fields, want := range map[string]string{"": "text:t", `,"thinking":{"type":"adaptive"}`: "thinking:|text:t"} {
		synctest.Test(t, func(t *testing.T) {
			_, encoder := mustDecode(t, hi+fields)
			var out []client.Event
			heard := time.Now()
			for range 20 {
				time.Sleep(time.Minute)
				out = append(out, encoder.KeepAlive()...)
				if out[len(out)-1].Name == "content_block_delta" {
					heard = time.Now()
				}
				if time.Since(heard) >= 5*time.Minute {
					t.Fatalf("there were only pings for %s", time.Since(heard))
				}
			}
			for _, e := range framed([]chat.Event{says("t"), ends(chat.Stopped, "")}) {
				out = append(out, encoder.Encode(e)...)
			}
			if got := follow(t, out); strings.Join(got.blocks, "|") != want || got.end != `["end_turn",null,6,4,3]` {
				t.Errorf("got %q", got)
			}
		})
	}
}

func TestBrokenArgumentsFailAWholeReply(t *testing.T) {
	_, encoder := mustDecode(t, hi)
	if _, err := gathered(encoder, []chat.Event{calls(0, "x"), passes(0, "[1]"), ends(chat.Called, "")}); err == nil || !strings.Contains(err.Error(), "lamp") {
		t.Errorf("got %v", err)
	}
}

func TestHiddenThinkingReturnsWithTheNextTurn(t *testing.T) {
	const fields = hi + `,"thinking":{"type":"adaptive","display":"omitted"}`
	events := []chat.Event{thinks("Let me "), thinks("see…"), says("t"), ends(chat.Stopped, "")}
	_, encoder := mustDecode(t, fields)
	stream := streamed(t, encoder, events)
	_, encoder = mustDecode(t, fields)
	whole, _ := gathered(encoder, events)
	for _, got := range []seen{stream, whole} {
		if strings.Join(got.blocks, "|") != "thinking:|text:t" || len(got.signatures) != 1 {
			t.Fatalf("got %q", got)
		}
		next, _ := mustDecode(t, talk(reply(`{"type":"thinking","thinking":"","signature":"`+got.signatures[0]+`"}`), user(text("a"))))
		if thought := next.Body.Get("messages").Get("0.reasoning_content").Str; thought != "Let me see…" {
			t.Errorf("the model is reminded of %q", thought)
		}
	}
}

func TestCallIDsAreUniqueInTheConversation(t *testing.T) {
	_, encoder := mustDecode(t, afterCall(`"content":"on"`))
	ids := streamed(t, encoder, []chat.Event{calls(0, "a"), calls(1, "b"), calls(2, "b"), ends(chat.Called, "")}).ids
	if len(ids) != 3 || ids[0] == "a" || ids[1] != "b" || ids[2] == "b" || ids[2] == ids[0] {
		t.Errorf("got %q", ids)
	}
}

func TestAnyMixOfPiecesLosesNothing(t *testing.T) {
	const arguments = `{"a":{"b":"}"},"c":[1]}`
	rapid.Check(t, func(r *rapid.T) {
		var events []chat.Event
		var sent []int // of each call's arguments
		want := map[string]string{}
		pass := func(call, upTo int) {
			events = append(events, passes(call, arguments[sent[call]:upTo]))
			sent[call] = upTo
		}
		for i, step := range rapid.SliceOf(rapid.IntRange(0, 6)).Draw(r, "steps") {
			switch piece := fmt.Sprint(i, ","); {
			case step == 0:
				events = append(events, thinks(piece))
				want["thinking"] += piece
			case step == 1:
				events = append(events, says(piece))
				want["text"] += piece
			case step == 2 || len(sent) == 0:
				events = append(events, calls(len(sent), piece))
				sent = append(sent, 0)
				want["tool_use"] += arguments
			default:
				call := rapid.IntRange(0, len(sent)-1).Draw(r, "call")
				pass(call, rapid.IntRange(sent[call], len(arguments)).Draw(r, "up to"))
			}
		}
		for call := range sent {
			pass(call, len(arguments))
		}
		_, encoder := mustDecode(t, hi)
		got := map[string]string{}
		for _, block := range streamed(r, encoder, append(events, ends(chat.Stopped, ""))).blocks {
			kind, text, _ := strings.Cut(block, ":")
			got[kind] += text
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			r.Fatalf("got %q, want %q", got, want)
		}
	})
}
