// Package messages implements the wire format of Anthropic's Messages API. It
// decodes a request to a chat.Request, and encodes chat.Events as a message or
// a stream.
//
// A field that changes the meaning of the reply is either honoured or refused
// with an error that names it. Any other field that has no effect is listed in
// the request's Ignored. The same conversation always decodes to the same
// bytes, however its blocks are written or marked for caching, so that later
// turns hit the worker's prompt cache. No URL or file id in a request is passed
// on for a worker to fetch.
package messages

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
)

// Decode is the chat.Decoder of /v1/messages.
func Decode(body rawjson.Object, model string) (chat.Request, chat.Encoder, error) {
	d := decoder{}
	request, err := d.decode(body)
	if err != nil {
		return chat.Request{}, nil, err
	}
	return request, &encoder{replyOptions: d.replyOptions, id: chat.NewID("msg_"), model: model, asked: time.Now()}, nil
}

// DecodeCount is the chat.Decoder of /v1/messages/count_tokens.
func DecodeCount(body rawjson.Object, _ string) (chat.Request, chat.Encoder, error) {
	d := decoder{counting: true}
	request, err := d.decode(body)
	if err != nil {
		return chat.Request{}, nil, err
	}
	return request, counter{}, nil
}

// counter is the encoder of a count, which is never streamed.
type counter struct{}

func (counter) Encode(chat.Event) []client.Event { return nil }
func (counter) KeepAlive() []client.Event        { return nil }

func (counter) Whole(r chat.Reply) ([]byte, error) {
	return fmt.Appendf(nil, `{"input_tokens":%d}`, r.Usage.Prompt), nil
}

// decoder holds what has been read of one request.
type decoder struct {
	problems
	replyOptions
	counting bool // the prompt is only counted, so it need not be one that a model can answer
	draft    chat.Draft
	tools    toolbox
	// reasoning collects the thinking of the latest message, which may be merged
	// from many assistant messages.
	reasoning strings.Builder
}

func (d *decoder) decode(body rawjson.Object) (chat.Request, error) {
	if !gjson.ValidBytes(body.Bytes()) { // rawjson has not looked inside the strings
		return chat.Request{}, reason.New(reason.BadRequest, "the body is not valid JSON: a string has a bad escape or a bare control character")
	}
	top := &object{value: value{problems: &d.problems}, fields: body}
	top.accept("model", "stream", "service_tier") // the server itself reads these
	d.readLimits(top)
	d.readThinking(top.field("thinking").object())
	d.readOutput(top)
	d.readState(top)
	for _, tool := range top.field("tools").list() {
		d.tools.declare(tool.object())
	}
	d.readConversation(top)
	d.readToolChoice(top.field("tool_choice").object())
	for key := range body.Fields() {
		if !chat.IsOption(key) || slices.Contains(top.read, key) {
			continue
		}
		if v := top.field(key); v.exists() {
			d.draft.Options = append(d.draft.Options, rawjson.Edit{Key: key, Value: string(v.raw)})
		}
	}
	top.ignoreRest("")
	if d.err != nil {
		return chat.Request{}, d.err
	}
	d.draft.Ignored = d.ignored
	request, err := d.draft.Request()
	if err != nil {
		return chat.Request{}, reason.New(reason.BadRequest, "the request cannot be passed on as a chat completion: %v", err)
	}
	return request, nil
}

// readLimits reads the token limit, the stop sequences and the sampling
// settings.
func (d *decoder) readLimits(top *object) {
	if v := top.field("max_tokens"); v.exists() {
		limit := v.count()
		d.warmsOnly = limit == 0
		d.draft.MaxTokens = new(max(limit, 1)) // workers refuse zero, or take it for no limit
	}
	for _, v := range top.field("stop_sequences").list() {
		if v.text() == "" {
			v.refuse("is empty; give the text at which the reply is to stop")
		}
		d.stops = append(d.stops, v.text())
	}
	d.draft.Stop, d.draft.NamesStop = slices.Clone(d.stops), len(d.stops) > 0
	// The model's defaults may have added "stop", the worker's name for the same
	// setting. Both lists apply.
	if v := top.field("stop"); v.isText() {
		d.draft.Stop = append(d.draft.Stop, v.text())
	} else {
		for _, stop := range v.list() {
			d.draft.Stop = append(d.draft.Stop, stop.text())
		}
	}
	d.draft.Temperature = top.field("temperature").number()
	d.draft.TopP = top.field("top_p").number()
}

func (d *decoder) readThinking(o *object) {
	if !o.exists() {
		return
	}
	switch o.field("type").oneOf("enabled", "disabled", "adaptive", "between_tools") {
	case "enabled":
		d.expectsThinking = true
		d.draft.Thinking = new(true)
		d.draft.ThinkingBudget = o.field("budget_tokens").count()
	case "adaptive":
		d.expectsThinking = true
	case "disabled", "between_tools": // no template can think only between tool calls
		d.draft.Thinking = new(false)
	}
	if v := o.field("display"); v.exists() {
		d.hidesThinking = v.oneOf("summarized", "omitted", "updates") != "summarized"
	}
	o.ignoreRest("thinking.")
}

// readOutput reads the reply's format and the reasoning effort.
func (d *decoder) readOutput(top *object) {
	config := top.field("output_config").object()
	d.readEffort(config)
	format, older := config.field("format").object(), top.field("output_format").object()
	config.ignoreRest("output_config.")
	if format.exists() && older.exists() {
		older.refuse(`is the older name of "output_config.format"; send only one of them`)
	}
	if !format.exists() {
		format = older
	}
	if !format.exists() {
		return
	}
	format.field("type").oneOf("json_schema")
	schema := format.field("schema")
	if !schema.object().exists() {
		schema.refuse("is missing; give the JSON schema that the reply is to fit")
	}
	d.draft.Format = chat.JSONSchema("reply", json.RawMessage(schema.raw))
	format.ignoreRest("output_config.format.")
}

func (d *decoder) readEffort(config *object) {
	if v := config.field("effort"); v.exists() {
		d.draft.Effort = v.oneOf("low", "medium", "high", "xhigh", "max")
	}
}

// readState reads the fields that ask the server to keep or to edit the conversation.
func (d *decoder) readState(top *object) {
	if v := top.field("thread"); v.exists() {
		v.refuse("needs a server that keeps conversations, and this route keeps none; leave it out, and send all of the messages each time")
	}
	if v := top.field("compaction"); v.exists() && !d.counting {
		v.refuse("is not supported; ask the model for a summary in a message instead")
	}
	for _, v := range top.field("context_management").object().field("edits").list() {
		edit := v.object()
		// An edit that keeps all thinking changes nothing, so it is not reported as
		// ignored.
		if keep := edit.field("keep").json(); keep.Str != "all" && keep.Get("type").Str != "all" {
			d.ignore("context_management." + edit.field("type").text())
		}
	}
}
