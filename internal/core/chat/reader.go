package chat

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// maxChoices bounds the index of a choice that is read.
const maxChoices = 1024

// NewID returns a random id that begins with the prefix.
func NewID(prefix string) string { return prefix + rand.Text() }

// Reader turns the chunks of a chat or text completion, or a whole one, into the events between Start and End.
// It evens out what servers do differently: calls without an id or an index, and names that are repeated.
// The zero value is ready.
type Reader struct {
	// Usage is the latest that the chunks have given.
	Usage Usage
	calls map[int][]openCall // by choice
}

// openCall is a tool call that is being read, with the index and id that the server gave it.
type openCall struct {
	index     int
	id        string
	announced bool
	early     string // arguments that came before the name
}

// Continue prepares the reader for a resumed reply, whose earlier stream has already announced the given number of tool
// calls in choice zero.
func (r *Reader) Continue(calls int) {
	r.calls = map[int][]openCall{}
	for i := range calls {
		r.calls[0] = append(r.calls[0], openCall{index: i, announced: true})
	}
}

// Read returns the events of a chunk.
func (r *Reader) Read(chunk rawjson.Object) (events []Event) {
	r.readUsage(chunk)
	chunk.Elements("choices", func(raw []byte) {
		if choice, err := rawjson.Parse(raw); err == nil {
			events = append(events, r.readChoice(choice)...)
		}
	})
	return events
}

func (r *Reader) readChoice(choice rawjson.Object) (events []Event) {
	n := int(choice.Get("index").Int())
	if n < 0 || n >= maxChoices {
		return nil
	}
	said := choice.Get("delta")
	if !said.Exists() {
		said = choice.Get("message")
	}
	if text := cmp.Or(said.Get("reasoning_content").Str, said.Get("reasoning").Str); text != "" {
		events = append(events, Event{Kind: Reasoning, Choice: n, Text: text})
	}
	if text := cmp.Or(said.Get("content").Str, said.Get("refusal").Str, choice.Get("text").Str); text != "" {
		events = append(events, Event{Kind: Text, Choice: n, Text: text})
	}
	for position, piece := range said.Get("tool_calls").Array() {
		events = append(events, r.readCall(n, position, piece)...)
	}
	if tokens := choice.Get("logprobs").Get("content").Array(); len(tokens) > 0 {
		if len(events) == 0 { // a token that has no text of its own
			events = append(events, Event{Kind: Text, Choice: n})
		}
		last := &events[len(events)-1]
		for _, token := range tokens {
			last.Logprobs = append(last.Logprobs, Logprob(token.Raw))
		}
	}
	if why := choice.Get("finish_reason").Str; why != "" {
		// vLLM and SGLang each have a field for the stop string.
		stop := cmp.Or(choice.Get("stop_reason").Str, choice.Get("matched_stop").Str)
		events = append(events, Event{Kind: Finish, Choice: n, Reason: r.reason(n, why), Stop: stop})
	}
	return events
}

func (r *Reader) reason(choice int, why string) Reason {
	switch {
	case Reason(why) == Length || Reason(why) == Filtered:
		return Reason(why)
	case slices.ContainsFunc(r.calls[choice], func(c openCall) bool { return c.announced }): // some servers say "stop" after a call
		return Called
	}
	return Stopped
}

func (r *Reader) readCall(choice, position int, piece gjson.Result) (events []Event) {
	if r.calls == nil {
		r.calls = map[int][]openCall{}
	}
	calls, id, name := r.calls[choice], piece.Get("id").Str, piece.Get("function.name").Str
	index := position
	if given := piece.Get("index"); given.Type == gjson.Number {
		index = int(given.Int())
	}
	at := len(calls) - 1
	for at >= 0 && calls[at].index != index {
		at--
	}
	// Some servers give every call the same index, and tell them apart by id.
	if at < 0 || (name != "" && id != "" && calls[at].id != "" && id != calls[at].id) {
		at, calls = len(calls), append(calls, openCall{index: index})
		r.calls[choice] = calls
	}
	c := &calls[at]
	arguments := c.early + piece.Get("function.arguments").String()
	c.early = ""
	if !c.announced {
		c.id = cmp.Or(c.id, id)
		// A call without a name cannot be announced, and the later ones wait so that the numbers have no gap.
		if name == "" || (at > 0 && !calls[at-1].announced) {
			c.early = arguments
			return nil
		}
		c.announced = true
		events = append(events, Event{Kind: ToolCall, Choice: choice, Index: at, ID: cmp.Or(c.id, NewID("call_")), Name: name})
	}
	if arguments != "" {
		events = append(events, Event{Kind: Arguments, Choice: choice, Index: at, Text: arguments})
	}
	return events
}

func (r *Reader) readUsage(chunk rawjson.Object) {
	count := func(v gjson.Result, path string) int { return int(max(v.Get(path).Int(), 0)) }
	u := &r.Usage
	if t := chunk.Get("timings"); t.IsObject() { // llama.cpp's, which a server of any name may be built on
		ms := func(path string) time.Duration { return time.Duration(max(t.Get(path).Float(), 0) * 1e6) }
		u.Cached, u.Output = count(t, "cache_n"), count(t, "predicted_n")
		u.Prompt, u.Prefill, u.Decode = u.Cached+count(t, "prompt_n"), ms("prompt_ms"), ms("predicted_ms")
	}
	if v := chunk.Get("usage"); v.IsObject() {
		u.Prompt, u.Output = count(v, "prompt_tokens"), count(v, "completion_tokens")
		u.Cached = cmp.Or(count(v, "prompt_tokens_details.cached_tokens"), u.Cached)
		u.Reasoning = count(v, "completion_tokens_details.reasoning_tokens")
	}
}
