package llamacpp

import (
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/engine/rawjson"
	"drayman/internal/ticket"
)

// transcript is a reply that may come from several calls, and reaches the caller as one.
//
// Text is passed on only once the worker is known to have gone on after it. So the reply can always be cut
// at the last text that was passed on: the worker holds back half a character or half a stop string, and
// would not have gone on after a whole stop string or the last token. Its methods that only report allow
// a nil transcript.
type transcript struct {
	req      *engine.Request
	envelope rawjson.Object // what every chunk has besides its choices
	whole    assembler      // nil for a stream
	thinking *thinking

	reasoning, content strings.Builder
	count              int // tokens behind that text
	prefill, decode    time.Duration

	// The current call's prompt is base. Its tokens so far are in ids, by their place in the reply, and
	// those that gave no text of their own may be missing.
	base  []int32
	first int // the place of the call's first token
	ids   map[int]int32
	held  *step
}

// step is the text that the worker sent on reaching a token.
type step struct {
	piece
	count  int
	decode time.Duration // of the whole reply by then
}

func newTranscript(req *engine.Request) *transcript {
	t := &transcript{req: req, ids: map[int]int32{}}
	if !req.Stream {
		t.whole = assemblerFor(req.Route)
	}
	return t
}

func (t *transcript) begun() bool { return t.tokens() > 0 }

func (t *transcript) tokens() int {
	if t == nil {
		return 0
	}
	return t.count
}

// pace returns the time of a token.
func (t *transcript) pace() time.Duration {
	if t.tokens() < 2 {
		return slowToken
	}
	return t.decode / time.Duration(t.count-1)
}

// exact returns the prompt and as much of the reply as is known by id, and whether that is all of it.
func (t *transcript) exact() (tokens []int32, all bool) {
	if t.base == nil {
		return nil, false
	}
	tokens = slices.Clone(t.base)
	for place := t.first; place < t.count; place++ {
		id, ok := t.ids[place]
		if !ok {
			return tokens, false
		}
		tokens = append(tokens, id)
	}
	return tokens, true
}

// confirm takes the tokens of a saved slot, which fill the gaps, and may show that the worker went on.
func (t *transcript) confirm(saved []int32, sink engine.Sink) error {
	if len(saved) < len(t.base) || !slices.Equal(saved[:len(t.base)], t.base) {
		return nil
	}
	saved = saved[len(t.base):]
	for i, id := range saved {
		t.ids[t.first+i] = id
	}
	if t.held == nil || t.held.count > t.first+len(saved) {
		return nil
	}
	return t.commit(sink)
}

// open takes the reply's id and other constants from the worker's first chunk.
func (t *transcript) open(chunk rawjson.Object) {
	var envelope tree
	envelope.setFields(gjson.ParseBytes(chunk.Bytes()))
	for _, key := range [...]string{"timings", "usage", "prompt_progress", "__verbose"} {
		envelope.remove(key)
	}
	envelope.field("model").raw = []byte(rawjson.Quote(t.req.Model))
	t.envelope, _ = rawjson.Parse(envelope.appendTo(nil)) // it was an object before
}

// commit passes on the text that was held back.
func (t *transcript) commit(sink engine.Sink) error {
	s := t.held
	if s == nil {
		return nil
	}
	var choices []string
	if t.req.Route == engine.Chat && t.count == 0 {
		choices = append(choices, delta(`{"role":"assistant","content":null}`, "null"))
	}
	if s.reasoning != "" {
		choices = append(choices, delta(`{"reasoning_content":`+rawjson.Quote(s.reasoning)+`}`, "null"))
	}
	switch {
	case s.content == "":
	case t.req.Route == engine.Chat:
		choices = append(choices, delta(`{"content":`+rawjson.Quote(s.content)+`}`, "null"))
	default:
		choices = append(choices, plain(s.content, "null"))
	}
	t.reasoning.WriteString(s.reasoning)
	t.content.WriteString(s.content)
	t.count, t.decode, t.held = s.count, s.decode, nil
	for _, choice := range choices {
		if err := t.send(sink, t.chunk(choice)); err != nil {
			return err
		}
	}
	return nil
}

// finish sends the end of the reply, with the worker's last usage and timings corrected to the result.
func (t *transcript) finish(sink engine.Sink, why, usage, timings string, result ticket.Result) error {
	if err := t.commit(sink); err != nil {
		return err
	}
	why = rawjson.Quote(why)
	timed, counted := rawjson.Edit{Key: "timings", Value: timings}, rawjson.Edit{Key: "usage", Value: usage}
	switch {
	case t.req.Route != engine.Chat:
		return t.send(sink, amend(t.chunk(plain("", why), counted, timed), result))
	case t.req.Stream && !t.req.JSON.Get("stream_options").Get("include_usage").Bool():
		return t.send(sink, amend(t.chunk(delta("{}", why), timed), result))
	}
	if err := t.send(sink, t.chunk(delta("{}", why))); err != nil {
		return err
	}
	return t.send(sink, amend(t.chunk("", counted, timed), result))
}

func (t *transcript) chunk(choice string, edits ...rawjson.Edit) []byte {
	edits = slices.DeleteFunc(edits, func(e rawjson.Edit) bool { return e.Value == "" })
	return t.envelope.With(append(edits, rawjson.Edit{Key: "choices", Value: "[" + choice + "]"})...)
}

func (t *transcript) send(sink engine.Sink, chunk []byte) error {
	if t.whole == nil {
		return sink.Event(client.Event{Data: chunk})
	}
	t.whole.add(gjson.ParseBytes(chunk))
	return nil
}

func delta(object, why string) string {
	return `{"finish_reason":` + why + `,"index":0,"delta":` + object + `}`
}

func plain(text, why string) string {
	return `{"text":` + rawjson.Quote(text) + `,"index":0,"logprobs":null,"finish_reason":` + why + `}`
}
