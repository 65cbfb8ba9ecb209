package llamacpp

import (
	"slices"
	"strings"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/engine/checkpoint"
)

// slowToken is the assumed time per token until it has been measured.
const slowToken = 100 * time.Millisecond

// transcript records one choice of a reply, which may come from several calls.
//
// Events are held back until the reply could be continued from them, which takes three conditions. First, the worker
// must have generated a later token: it withholds half a character or half a stop string, and would not have gone on
// after a whole stop string or the last token. Second, inside a tool call the events must end within a JSON string,
// because only there can the call be rendered again without its token ids. Third, they must not end in what could be
// the start of a template's marker, which llama-server's parser would withhold when it reads the text again.
type transcript struct {
	Said      chat.Choice // what has been passed on
	Count     int         // the number of tokens in Said
	Reasoning int         // of those, the ones up to the end of the reasoning
	Prompt    int         // tokens of the request's own prompt, once the worker has said
	Stop      chat.StopFilter

	Prefill, Decode time.Duration

	// Base is the prompt of the latest call, if it is known. First is the position in the reply of that call's first
	// token, and IDs has the call's token ids by position. The worker reports no id for a token without text of its
	// own.
	Base  *prompt
	First int
	IDs   map[int]int32

	held      []step
	arguments partialJSON // of the last call, up to the end of held
	inCall    bool
	parsed    bool // the text passes through a parser that looks for marks
	dangling  bool // the last piece in held ends in what may begin a mark
	unsafeEnd bool // the reply could not be continued from Said by its text alone
	// batched says that the worker has counted several tokens at once, as it does with a draft model.
	batched bool
}

// step is what the worker sent on reaching a token.
type step struct {
	events []chat.Event
	count  int
	decode time.Duration // of the whole choice by then
	safe   bool          // the reply could be continued from here by its text alone
	inCall bool
}

func (t *transcript) begun() bool { return t.Count > 0 }

// pace returns the time of a token.
func (t *transcript) pace() time.Duration {
	if t.Count < 2 {
		return slowToken
	}
	return t.Decode / time.Duration(t.Count-1)
}

// open begins a call from the last event that was passed on.
func (t *transcript) open(base *prompt, plain bool) {
	t.parsed, t.dangling = !plain || len(t.Said.Reasoning) > 0, false
	t.Base, t.First, t.IDs, t.held = base, t.Count, map[int]int32{}, nil
	t.arguments, t.inCall = partialJSON{}, len(t.Said.Calls) > 0
	if t.inCall {
		t.arguments.add(string(t.Said.Partial[len(t.Said.Partial)-1]))
	}
}

// hold queues the events of one token. count is the length of the reply in tokens, including that one.
func (t *transcript) hold(events []chat.Event, count int, decode time.Duration) {
	for _, e := range events {
		if e.Text != "" {
			t.dangling = mayBeginMark(e.Text)
		}
		switch e.Kind {
		case chat.Reasoning:
			t.parsed = true
		case chat.ToolCall:
			t.arguments, t.inCall = partialJSON{}, true
		case chat.Arguments:
			t.arguments.add(e.Text)
		}
	}
	if last := len(t.held) - 1; last >= 0 && t.held[last].count == count {
		events, t.held, t.batched = append(t.held[last].events, events...), t.held[:last], true
	}
	safe := (!t.inCall || t.arguments.inValueString()) && (!t.parsed || !t.dangling)
	t.held = append(t.held, step{events: events, count: count, decode: decode, safe: safe, inCall: t.inCall})
}

// mayBeginMark reports whether the end of a text could be the start of a template's marker: white space (escaped, in a
// tool call's arguments) or the start of a tag.
func mayBeginMark(text string) bool {
	return slices.ContainsFunc([]string{" ", "\n", `\n`, "<", "</", "<|", "["}, func(end string) bool { return strings.HasSuffix(text, end) })
}

// hasReasoningAndText reports whether the choice has both reasoning and text, counting what is held.
func (t *transcript) hasReasoningAndText() bool {
	reasoned, spoke := len(t.Said.Reasoning) > 0, len(t.Said.Text) > 0
	for _, s := range t.held {
		for _, e := range s.events {
			reasoned, spoke = reasoned || e.Kind == chat.Reasoning, spoke || e.Kind == chat.Text
		}
	}
	return reasoned && spoke
}

// release returns the held events up to the last step that is wanted, and counts them as passed on.
func (t *transcript) release(wanted func(step) bool) (events []chat.Event) {
	n := len(t.held)
	for n > 0 && !wanted(t.held[n-1]) {
		n--
	}
	for _, s := range t.held[:n] {
		for _, e := range s.events {
			if e.Kind == chat.Reasoning {
				t.Reasoning = s.count
			}
			events = append(events, e)
			e.Logprobs = nil
			t.Said.Add(e)
		}
		t.Count, t.Decode, t.unsafeEnd = s.count, s.decode, !s.safe
	}
	t.held = t.held[n:]
	return events
}

func everyStep(step) bool { return true }

// confirm reads the call's token ids from a saved slot, which fills the gaps in IDs and shows how far the worker got.
// It returns the events that can now be passed on. They end at a safe step unless anywhere is set.
func (t *transcript) confirm(saved []int32, anywhere bool) []chat.Event {
	for i, id := range saved {
		if known, ok := t.IDs[t.First+i]; ok && known != id {
			return nil // the slot is not as the stream has shown it
		}
	}
	for i, id := range saved {
		t.IDs[t.First+i] = id
	}
	return t.release(func(s step) bool { return !t.batched && (s.safe || anywhere) && s.count < t.First+len(saved) })
}

// callTokens returns the ids of the latest call's tokens that have been passed on, and whether all are known. An unknown
// id is checkpoint.UnknownToken.
func (t *transcript) callTokens() (tokens []int32, all bool) {
	all = t.Base != nil
	for place := t.First; place < t.Count; place++ {
		id, ok := t.IDs[place]
		if !ok {
			id, all = checkpoint.UnknownToken, false
		}
		tokens = append(tokens, id)
	}
	return tokens, all
}

// exact is like callTokens, but the result begins with the tokens of the call's prompt.
func (t *transcript) exact() (tokens []int32, all bool) {
	if t.Base == nil || t.Base.Tokens == nil {
		return nil, false
	}
	tokens, all = t.callTokens()
	return slices.Concat(t.Base.Tokens, tokens), all
}
