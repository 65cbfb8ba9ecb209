package messages

import (
	"fmt"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
)

// longWait is how long a stream may have no content block before KeepAlive
// opens one. It is long because that block stays empty if the model then begins
// with another kind.
const longWait = 4 * time.Minute

// encoder writes one reply.
//
// A stream has one block open at a time, and clients run a tool as soon as its
// block stops. A worker may interleave text and several calls, so whatever
// arrives while a call's arguments are incomplete is buffered.
type encoder struct {
	replyOptions
	id, model string
	asked     time.Time

	started bool
	blocks  []*block // in the order in which they began
	current int      // the first block that has not been stopped
	calls   []*block // indexed by call number
	finish  chat.Event
	out     []client.Event // what the present call of Encode or KeepAlive returns
}

// block is a content block of a stream.
type block struct {
	kind  chat.Kind // Reasoning, Text or ToolCall
	start any       // its content_block_start
	text  []byte
	sent  int // how many bytes of text have been sent
	open  bool
}

// Encode implements chat.Encoder.
func (e *encoder) Encode(event chat.Event) []client.Event {
	e.out = nil
	switch {
	case event.Kind == chat.Start:
		e.begin(event.Usage)
	case event.Kind == chat.End:
		e.advance(true)
		e.emit("message_delta", `,"delta":%s,"usage":%s`, chat.Marshal(e.ending(e.finish)), chat.Marshal(e.usage(event.Usage)))
		e.emit("message_stop", "")
	case event.Kind == chat.Note || event.Choice != 0 || e.warmsOnly:
	case event.Kind == chat.Finish:
		e.finish = event
	default:
		e.add(event)
		e.advance(false)
	}
	return e.out
}

// KeepAlive implements chat.Encoder. Claude Code disconnects after ten minutes
// of only pings, so the open block also gets an empty delta. If there is no
// block after longWait, an empty one is opened.
func (e *encoder) KeepAlive() []client.Event {
	e.out = nil
	if len(e.blocks) == 0 && !e.warmsOnly && time.Since(e.asked) >= longWait {
		e.begin(chat.Usage{})
		if e.expectsThinking {
			e.lastBlock(chat.Reasoning)
		} else {
			e.lastBlock(chat.Text)
		}
		e.advance(false)
	}
	e.emit("ping", "")
	if e.current < len(e.blocks) {
		e.piece(e.blocks[e.current], "")
	}
	return e.out
}

func (e *encoder) begin(u chat.Usage) {
	if !e.started {
		e.started = true
		e.emit("message_start", `,"message":%s`, chat.Marshal(e.message(u)))
	}
}

// add puts a piece of the reply in its block.
func (e *encoder) add(event chat.Event) {
	switch {
	case event.Kind == chat.ToolCall:
		b := &block{kind: chat.ToolCall, start: e.toolUse(event.ID, event.Name)}
		e.blocks = append(e.blocks, b)
		e.calls = append(e.calls, b)
	case event.Kind == chat.Arguments:
		b := e.calls[event.Index]
		b.text = append(b.text, event.Text...)
	case event.Text != "":
		b := e.lastBlock(event.Kind)
		b.text = append(b.text, event.Text...)
	}
}

// lastBlock returns the last block if it is of the given kind, Reasoning or
// Text, and otherwise appends a new one.
func (e *encoder) lastBlock(kind chat.Kind) *block {
	if n := len(e.blocks); n > 0 && e.blocks[n-1].kind == kind {
		return e.blocks[n-1]
	}
	b := &block{kind: kind, start: textBlock{Type: "text"}}
	if kind == chat.Reasoning {
		b.start = thinkingBlock{Type: "thinking"}
	}
	e.blocks = append(e.blocks, b)
	return b
}

// advance sends all that can be sent. The last block stays open until the reply has ended.
func (e *encoder) advance(ended bool) {
	for ; e.current < len(e.blocks); e.current++ {
		b := e.blocks[e.current]
		if !b.open {
			b.open = true
			e.emit("content_block_start", `,"index":%d,"content_block":%s`, e.current, chat.Marshal(b.start))
		}
		if b.sent < len(b.text) {
			e.piece(b, string(b.text[b.sent:]))
			b.sent = len(b.text)
		}
		if !ended && (e.current == len(e.blocks)-1 || (b.kind == chat.ToolCall && !isObject(b.text))) {
			return
		}
		if b.kind == chat.Reasoning {
			e.delta("signature_delta", "signature", e.signature(string(b.text)))
		}
		e.emit("content_block_stop", `,"index":%d`, e.current)
	}
}

// piece sends a delta for the current block.
func (e *encoder) piece(b *block, text string) {
	switch b.kind {
	case chat.Reasoning:
		e.delta("thinking_delta", "thinking", e.shown(text))
	case chat.ToolCall:
		e.delta("input_json_delta", "partial_json", text)
	default:
		e.delta("text_delta", "text", text)
	}
}

func (e *encoder) delta(kind, key, text string) {
	e.emit("content_block_delta", `,"index":%d,"delta":{"type":"%s","%s":%s}`, e.current, kind, key, chat.Marshal(text))
}

// emit adds an event. format produces the fields after "type", each with a
// leading comma.
func (e *encoder) emit(name, format string, args ...any) {
	data := fmt.Appendf([]byte(`{"type":"`+name+`"`), format, args...)
	e.out = append(e.out, client.Event{Name: name, Data: append(data, '}')})
}
