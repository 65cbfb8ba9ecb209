// Package responses implements the wire format of OpenAI's Responses API. It
// decodes a request to a chat.Request, and encodes chat events as a response or
// a stream.
//
// It keeps no state. Package stored resolves references to stored responses
// before a request gets here, so any reference that remains is to a response
// that drayman does not have, and is refused.
package responses

import (
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
)

// Decode is the chat.Decoder of POST /v1/responses.
func Decode(body rawjson.Object, model string) (chat.Request, chat.Encoder, error) {
	d := &decoder{body: body}
	request, err := d.decode()
	if err != nil {
		return chat.Request{}, nil, err
	}
	return request, newEncoder(d, model), nil
}

// DecodeCount is the chat.Decoder of POST /v1/responses/input_tokens.
func DecodeCount(body rawjson.Object, _ string) (chat.Request, chat.Encoder, error) {
	d := &decoder{body: body}
	if body.Get("truncation").Str == "auto" {
		d.ignore("truncation") // the count is of the whole input
	}
	request, err := d.decode()
	if err != nil {
		return chat.Request{}, nil, err
	}
	return request, counter{}, nil
}

// decoder holds what has been read of one request.
type decoder struct {
	body  rawjson.Object
	err   error
	draft chat.Draft
	tools toolbox

	callNames map[string]string // the tool behind each replayed call, by the call's id
	reasoning strings.Builder   // of the latest assistant message
	media     chat.Content      // from the latest tool results, until a user message can carry it

	summary        bool // the caller reads reasoning from `summary`, and not from `content`
	carryReasoning bool // the caller wants `encrypted_content`
}

// defined lists the fields that decode reads, or that drayman has handled
// earlier.
var defined = []string{
	"model", "stream", "service_tier", "store", "background", "previous_response_id", "conversation", "prompt", "moderation",
	"instructions", "input", "tools", "tool_choice", "parallel_tool_calls", "text", "reasoning", "include",
	"max_output_tokens", "temperature", "top_p", "top_logprobs", "truncation", "metadata",
}

func (d *decoder) field(name string) value { return value{d.body.Get(name), name, &d.err} }

func (d *decoder) decode() (chat.Request, error) {
	if !gjson.ValidBytes(d.body.Bytes()) { // rawjson does not look inside strings, and the reply repeats some
		return chat.Request{}, reason.New(reason.BadRequest, "the body is not valid JSON: a string in it has a control character or a bad escape")
	}
	d.refuseUnavailable()
	d.readSampling()
	d.readFormat(d.field("text"))
	d.readReasoning(d.field("reasoning"))
	d.readInclude()
	d.readTools(d.field("tools"))
	d.readConversation()
	d.readToolChoice()
	d.readOtherFields()
	if d.err != nil {
		return chat.Request{}, d.err
	}
	request, err := d.draft.Request()
	if err != nil {
		return chat.Request{}, reason.Of(err, reason.BadRequest)
	}
	return request, nil
}

// refuseUnavailable refuses the fields that ask for something that cannot be
// done here.
func (d *decoder) refuseUnavailable() {
	if v := d.field("previous_response_id"); v.text() != "" {
		v.refuse("is %.80q, and this key has no such response. It was not stored, has expired or was deleted; "+
			"send the whole conversation in `input`", v.text())
	}
	if v := d.field("background"); v.flag() {
		v.refuse("cannot be used inside a job or a batch, which runs in the background already; leave it out")
	}
	if v := d.field("conversation"); v.present() {
		v.refuse("is not supported; continue a conversation with `previous_response_id`")
	}
	if v := d.field("prompt"); v.present() {
		v.refuse("names a stored prompt, and drayman has none; send its text in `instructions` or `input`")
	}
	if v := d.field("moderation"); v.present() {
		v.refuse("is not supported, because drayman runs no moderation model; leave it out")
	}
	if v := d.field("prompt_cache_options").field("prewarm"); v.flag() {
		v.refuse("is not supported; to fill the prompt cache, send the request with `max_output_tokens: 1`")
	}
	d.field("store").flag()
	d.field("metadata").object()
	d.field("truncation").oneOf("auto", "disabled")
}

func (d *decoder) readSampling() {
	d.draft.MaxTokens = d.field("max_output_tokens").count(1, math.MaxInt32)
	d.draft.Temperature = d.field("temperature").number(0, 100) // local engines go above OpenAI's 2
	d.draft.TopP = d.field("top_p").number(0, 1)
	if n := d.field("top_logprobs").count(0, 20); n != nil && *n > 0 {
		d.draft.Logprobs = true
		d.draft.TopLogprobs = *n
	}
}

func (d *decoder) readFormat(text value) {
	format := text.field("format")
	d.ignoreOthers(text, "text.", "format")
	if !format.present() {
		return
	}
	kind := format.field("type")
	kind.required()
	switch kind.oneOf("text", "json_object", "json_schema") {
	case "json_object":
		d.draft.Format = chat.AnyJSON()
	case "json_schema":
		schema := format.field("schema")
		if !schema.present() {
			schema.refuse("is required")
		}
		name := format.field("name").text()
		if name == "" {
			name = "reply"
		}
		d.draft.Format = chat.JSONSchema(name, schema.object())
	}
	d.ignoreOthers(format, "text.format.", "type", "name", "schema", "strict") // a schema is always enforced
}

func (d *decoder) readReasoning(reasoning value) {
	d.readEffort(reasoning)
	for _, name := range []string{"summary", "generate_summary"} {
		if kind := reasoning.field(name).text(); kind != "" && kind != "none" {
			d.summary = true
		}
	}
	if reasoning.field("context").oneOf("auto", "current_turn", "all_turns") == "all_turns" {
		d.ignore("reasoning.context") // the worker gets all of it, but its template decides what to show
	}
	d.ignoreOthers(reasoning, "reasoning.", "effort", "summary", "generate_summary", "context")
}

func (d *decoder) readEffort(reasoning value) {
	effort := reasoning.field("effort").text()
	if effort == "" {
		return
	}
	d.draft.Effort = effort
	d.draft.Thinking = nil
	if effort == "none" {
		d.draft.Thinking = new(false)
	}
}

func (d *decoder) readInclude() {
	for _, v := range d.field("include").list() {
		switch name := v.text(); name {
		case "message.output_text.logprobs":
			d.draft.Logprobs = true
		case "reasoning.encrypted_content":
			d.carryReasoning = true
		default:
			d.ignore("include." + name)
		}
	}
}

// readOtherFields passes on the worker's options, and names the rest as ignored.
func (d *decoder) readOtherFields() {
	// A model's `defaults` often use the field names of chat completions. Those
	// apply unless the request sets the equivalent Responses field.
	fallback := map[string]bool{
		"max_tokens":       d.draft.MaxTokens == nil,
		"reasoning_effort": d.draft.Effort == "",
		"response_format":  d.draft.Format == nil,
	}
	for key, raw := range d.body.Fields() {
		switch {
		case string(raw) == "null" || slices.Contains(defined, key):
		case chat.IsOption(key) || fallback[key]:
			d.draft.Options = slices.DeleteFunc(d.draft.Options, func(e rawjson.Edit) bool { return e.Key == key })
			d.draft.Options = append(d.draft.Options, rawjson.Edit{Key: key, Value: string(raw)})
		default:
			d.ignore(key)
		}
	}
}

// ignore notes something that was accepted but has no effect.
func (d *decoder) ignore(name string) { d.draft.Ignored = chat.Ignore(d.draft.Ignored, name) }

func (d *decoder) ignoreOthers(v value, prefix string, known ...string) {
	for _, name := range v.otherFields(known...) {
		d.ignore(prefix + name)
	}
}
