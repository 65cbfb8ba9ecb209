// Package completions is the wire format of OpenAI's chat completions and text
// completions.
//
// A request in this format already has the form of a chat.Request, so this
// package only has to encode the reply.
package completions

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/text/rawjson"
)

// DecodeChat is the chat.Decoder of /v1/chat/completions.
func DecodeChat(body rawjson.Object, model string) (chat.Request, chat.Encoder, error) {
	req := chat.Request{Body: body}
	return req, &encoder{req: req, model: model}, nil
}

// DecodeText is the chat.Decoder of /v1/completions.
func DecodeText(body rawjson.Object, model string) (chat.Request, chat.Encoder, error) {
	req := chat.Request{Body: body}
	return req, &encoder{req: req, model: model, plain: true}, nil
}

type encoder struct {
	req   chat.Request
	model string
	plain bool // a text completion

	envelope string      // the fields that every chunk has, once the first has been written
	opened   []int       // the choices whose role has been sent
	finish   *chat.Event // held back, because the last finish chunk may also carry the usage and timings
}

// Encode implements chat.Encoder.
func (c *encoder) Encode(e chat.Event) (out []client.Event) {
	if e.Kind == chat.Start || c.envelope == "" {
		c.open(e, "chat.completion.chunk")
	}
	if e.Kind == chat.End {
		return c.end(e)
	}
	if c.finish != nil {
		out, c.finish = append(out, c.chunk(c.piece(*c.finish), "")), nil
	}
	switch e.Kind {
	case chat.Start:
		return out
	case chat.Note:
		return append(out, c.chunk(c.piece(e), fields(e.Extra)))
	}
	if !c.plain && !slices.Contains(c.opened, e.Choice) {
		c.opened = append(c.opened, e.Choice)
		out = append(out, c.chunk(choice(e.Choice, `"delta":{"role":"assistant","content":null}`, "", nil), ""))
	}
	if e.Kind == chat.Finish {
		c.finish = &e
		return out
	}
	return append(out, c.chunk(c.piece(e), fields(e.Extra)))
}

func (c *encoder) end(e chat.Event) (out []client.Event) {
	// The envelope already has the fingerprint.
	figures := fields(slices.DeleteFunc(slices.Clone(e.Extra), func(f rawjson.Edit) bool { return f.Key == fingerprint }))
	last := ""
	if c.finish != nil {
		last = c.piece(*c.finish)
	}
	switch {
	case c.plain:
		out = append(out, c.chunk(last, usage(e.Usage)+figures))
	case c.req.WantsUsage():
		out = append(out, c.chunk(last, ""), c.chunk("", usage(e.Usage)+figures))
	default:
		out = append(out, c.chunk(last, figures))
	}
	return append(out, client.Event{Data: []byte("[DONE]")})
}

// KeepAlive implements chat.Encoder. It sends nothing, because SSE comments are
// enough for this format's clients.
func (*encoder) KeepAlive() []client.Event { return nil }

// Whole implements chat.Encoder.
func (c *encoder) Whole(r chat.Reply) ([]byte, error) {
	c.open(chat.Event{}, "chat.completion")
	choices := make([]string, len(r.Choices))
	for i, made := range r.Choices {
		said := `"text":` + rawjson.Quote(string(made.Text))
		if !c.plain {
			said = `"message":` + string(chat.Marshal(chat.Message{
				Role: chat.Assistant, Content: chat.TextContent(string(made.Text)), Reasoning: string(made.Reasoning), Calls: made.Calls,
			}))
		}
		choices[i] = choice(i, said, made.Reason, made.Logprobs)
	}
	return c.chunk(strings.Join(choices, ","), usage(r.Usage)+fields(r.Extra)).Data, nil
}

const fingerprint = "system_fingerprint"

// open builds the envelope. If a Note event came before Start, the id and the
// time that it was sent with are kept.
func (c *encoder) open(e chat.Event, object string) {
	if c.plain {
		object = "text_completion"
	}
	if c.envelope == "" {
		c.envelope = `"id":"` + chat.NewID("chatcmpl-") + `","object":"` + object + `","created":` + strconv.FormatInt(time.Now().Unix(), 10) +
			`,"model":` + rawjson.Quote(c.model)
	}
	if e.Kind == chat.Start {
		c.envelope += fields(e.Extra)
	}
}

// chunk builds one chunk. choices is a JSON list without its brackets, and each
// field in more begins with a comma.
func (c *encoder) chunk(choices, more string) client.Event {
	return client.Event{Data: []byte(`{` + c.envelope + `,"choices":[` + choices + `]` + more + `}`)}
}

// piece encodes an event as one element of a chunk's choices.
func (c *encoder) piece(e chat.Event) string {
	if c.plain {
		return choice(e.Choice, `"text":`+rawjson.Quote(e.Text), e.Reason, e.Logprobs)
	}
	var delta string
	switch call := `"tool_calls":[{"index":` + strconv.Itoa(e.Index); e.Kind {
	case chat.Reasoning:
		delta = `"reasoning_content":` + rawjson.Quote(e.Text)
	case chat.Text:
		delta = `"content":` + rawjson.Quote(e.Text)
	case chat.ToolCall:
		delta = call + `,"id":` + rawjson.Quote(e.ID) + `,"type":"function","function":{"name":` + rawjson.Quote(e.Name) + `,"arguments":""}}]`
	case chat.Arguments:
		delta = call + `,"function":{"arguments":` + rawjson.Quote(e.Text) + `}}]`
	}
	return choice(e.Choice, `"delta":{`+delta+`}`, e.Reason, e.Logprobs)
}

func choice(index int, said string, why chat.Reason, logprobs []chat.Logprob) string {
	reason, tokens := "null", "null"
	if why != "" {
		reason = `"` + string(why) + `"`
	}
	if len(logprobs) > 0 {
		tokens = `{"content":` + string(chat.Marshal(logprobs)) + `}`
	}
	return `{"index":` + strconv.Itoa(index) + `,` + said + `,"logprobs":` + tokens + `,"finish_reason":` + reason + `}`
}

func usage(u chat.Usage) string {
	n := strconv.Itoa
	return `,"usage":{"prompt_tokens":` + n(u.Prompt) + `,"completion_tokens":` + n(u.Output) + `,"total_tokens":` + n(u.Prompt+u.Output) +
		`,"prompt_tokens_details":{"cached_tokens":` + n(u.Cached) + `},"completion_tokens_details":{"reasoning_tokens":` + n(u.Reasoning) + `}}`
}

func fields(extra []rawjson.Edit) (text string) {
	for _, f := range extra {
		text += "," + rawjson.Quote(f.Key) + ":" + f.Value
	}
	return text
}
