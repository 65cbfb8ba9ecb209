package responses

import (
	"encoding/base64"
	"slices"
	"strconv"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
)

// encoder builds one response from chat events, and writes the events of its stream as it goes.
type encoder struct {
	response       response
	tools          toolbox
	summary        bool
	carryReasoning bool

	items   []*item // those that have been announced, by output index
	writing *item   // the reasoning or message that is open, or nil
	calls   []*item // by the index of the call
	waiting []logprob
	reason  chat.Reason

	silent   bool // the reply is not streamed
	created  bool
	sequence int
	events   []client.Event // what the present call of Encode or KeepAlive returns
}

// item is one element of the response's output.
type item struct {
	kind   string // its type
	id     string
	index  int
	status string
	text   []byte // the reasoning, the message or the call's arguments

	logprobs []logprob // of a message

	callID string
	tool   origin
	input  inputReader // of a custom tool's call
	fields object      // of a call that is sent only when it is whole, such as a shell's `action`
}

// The types of item that are not calls.
const (
	reasoningItem = "reasoning"
	messageItem   = "message"
)

func newEncoder(d *decoder, model string) *encoder {
	return &encoder{
		response: newResponse(d.body, chat.NewID(IDPrefix), model),
		tools:    d.tools, summary: d.summary, carryReasoning: d.carryReasoning,
	}
}

// Encode implements chat.Encoder.
func (e *encoder) Encode(event chat.Event) []client.Event {
	if event.Kind == chat.Note || event.Choice != 0 {
		return nil
	}
	e.events = nil
	e.create()
	switch event.Kind {
	case chat.Reasoning:
		e.addReasoning(event.Text)
	case chat.Text:
		e.addText(event.Text, readLogprobs(event.Logprobs))
	case chat.ToolCall:
		e.openCall(event.ID, event.Name)
	case chat.Arguments:
		e.addArguments(e.calls[event.Index], event.Text)
	case chat.Finish:
		e.finish(event.Reason)
	case chat.End:
		e.end(event.Usage)
	}
	return e.events
}

// KeepAlive implements chat.Encoder. Its event includes the output so far,
// because some SDKs replace what they have accumulated with the event's
// response.
func (e *encoder) KeepAlive() []client.Event {
	e.events = nil
	if e.created {
		e.emitResponse("response.in_progress")
	}
	e.create()
	return e.events
}

// Whole implements chat.Encoder.
func (e *encoder) Whole(reply chat.Reply) ([]byte, error) {
	e.silent = true
	var choice chat.Choice
	if len(reply.Choices) > 0 {
		choice = reply.Choices[0]
	}
	e.addReasoning(string(choice.Reasoning))
	e.addText(string(choice.Text), logprobsOfText(choice))
	for i, call := range choice.Calls {
		e.openCall(call.ID, call.Name)
		e.addArguments(e.calls[i], call.Arguments)
	}
	e.finish(choice.Reason)
	e.end(reply.Usage)
	return chat.Marshal(e.snapshot()), nil
}

func (e *encoder) create() {
	if !e.created {
		e.created = true
		e.emitResponse("response.created")
		e.emitResponse("response.in_progress")
	}
}

func (e *encoder) addReasoning(text string) {
	if text == "" {
		return
	}
	e.waiting = nil
	it := e.write(reasoningItem)
	it.text = append(it.text, text...)
	if e.summary {
		e.emitAbout(it, "response.reasoning_summary_text.delta", object{"summary_index": 0, "delta": text})
	} else {
		e.emitAbout(it, "response.reasoning_text.delta", object{"content_index": 0, "delta": text})
	}
}

// addText adds text to the message. Logprobs of tokens without text are held
// back until it is clear whether they belong to the message, like the first
// bytes of a character, or to a tool call's markup.
func (e *encoder) addText(text string, logprobs []logprob) {
	e.waiting = append(e.waiting, logprobs...)
	if text != "" {
		e.sendText(text)
	}
}

func (e *encoder) sendText(text string) {
	it := e.write(messageItem)
	it.text = append(it.text, text...)
	it.logprobs = append(it.logprobs, e.waiting...)
	e.emitAbout(it, "response.output_text.delta", object{"content_index": 0, "delta": text, "logprobs": orEmpty(e.waiting)})
	e.waiting = nil
}

// write returns the open reasoning or message, and begins one if the open item is of another kind.
func (e *encoder) write(kind string) *item {
	if e.writing != nil && e.writing.kind == kind {
		return e.writing
	}
	e.closeWhole()
	it := &item{kind: kind, status: inProgress}
	e.announce(it)
	e.writing = it
	e.emitPart(it, "added")
	return it
}

// closeWhole is called before a new item begins. It closes the open reasoning
// or message, and each call whose arguments are complete. Other calls stay
// open, because a server may interleave several.
func (e *encoder) closeWhole() {
	for _, call := range e.calls {
		if call.status == inProgress && isObject(string(call.text)) {
			e.closeCall(call, completed)
		}
	}
	e.closeWriting(completed)
}

func (e *encoder) closeWriting(status string) {
	it := e.writing
	if it == nil {
		return
	}
	text := string(it.text)
	switch {
	case it.kind == messageItem:
		e.emitAbout(it, "response.output_text.done", object{"content_index": 0, "text": text, "logprobs": orEmpty(it.logprobs)})
	case e.summary:
		e.emitAbout(it, "response.reasoning_summary_text.done", object{"summary_index": 0, "text": text})
	default:
		e.emitAbout(it, "response.reasoning_text.done", object{"content_index": 0, "text": text})
	}
	e.emitPart(it, "done")
	it.status = status
	e.writing = nil
	e.emitItem(it, "done")
}

func (e *encoder) finish(why chat.Reason) {
	e.reason = why
	cut := why == chat.Length || why == chat.Filtered
	inMessage := e.writing != nil && e.writing.kind == messageItem
	// Callers expect a message even if the model said nothing.
	if (inMessage && len(e.waiting) > 0) || len(e.items)+len(e.calls) == 0 {
		e.sendText("")
	}
	for _, call := range e.calls {
		switch {
		case call.status != inProgress:
		case cut && !isObject(string(call.text)):
			e.closeCall(call, incomplete)
		default:
			e.closeCall(call, completed)
		}
	}
	if cut {
		e.closeWriting(incomplete)
	} else {
		e.closeWriting(completed)
	}
}

func (e *encoder) end(u chat.Usage) {
	r := &e.response
	r.Usage = usageOf(u)
	r.Status = incomplete
	switch e.reason {
	case chat.Length:
		r.Incomplete = &details{"max_output_tokens"}
	case chat.Filtered:
		r.Incomplete = &details{"content_filter"}
	default:
		r.Status = completed
		r.CompletedAt = new(time.Now().Unix())
	}
	e.emitResponse("response." + r.Status)
}

var idPrefixes = map[string]string{
	reasoningItem: "rs", messageItem: "msg", functionCall: "fc", customCall: "ctc",
	"local_shell_call": "lsh", "shell_call": "sh", "apply_patch_call": "apc", "tool_search_call": "tsc",
}

// announce appends an item to the output, gives it an id and sends its "added"
// event.
func (e *encoder) announce(it *item) {
	it.index = len(e.items)
	it.id = ItemID(idPrefixes[it.kind], e.response.ID, strconv.Itoa(it.index))
	e.items = append(e.items, it)
	e.emitItem(it, "added")
}

// snapshot returns the response as the events so far describe it.
func (e *encoder) snapshot() response {
	r := e.response
	for _, it := range e.items {
		r.Output = append(r.Output, e.render(it))
	}
	return r
}

func (e *encoder) render(it *item) object {
	out := object{"type": it.kind, "id": it.id, "status": it.status}
	parts := []object{}
	if it == e.writing || it.status != inProgress { // a new item has no part until an event adds one
		parts = append(parts, e.part(it))
	}
	switch it.kind {
	case messageItem:
		out["role"] = chat.Assistant
		out["content"] = parts
	case reasoningItem:
		out["summary"] = parts
		if !e.summary {
			out["summary"] = []object{}
			out["content"] = parts
		}
		if e.carryReasoning && it.status != inProgress {
			out["encrypted_content"] = carriedPrefix + base64.StdEncoding.EncodeToString(it.text)
		}
	default:
		renderCall(it, out)
	}
	return out
}

// part returns the only part of a message or of reasoning.
func (e *encoder) part(it *item) object {
	switch {
	case it.kind == messageItem:
		return object{"type": "output_text", "text": string(it.text), "annotations": []object{}, "logprobs": orEmpty(it.logprobs)}
	case e.summary:
		return object{"type": "summary_text", "text": string(it.text)}
	}
	return object{"type": "reasoning_text", "text": string(it.text)}
}

func (e *encoder) emitResponse(kind string) { e.emit(kind, object{"response": e.snapshot()}) }

func (e *encoder) emitItem(it *item, stage string) {
	e.emit("response.output_item."+stage, object{"output_index": it.index, "item": e.render(it)})
}

func (e *encoder) emitPart(it *item, stage string) {
	if it.kind == reasoningItem && e.summary {
		e.emitAbout(it, "response.reasoning_summary_part."+stage, object{"summary_index": 0, "part": e.part(it)})
	} else {
		e.emitAbout(it, "response.content_part."+stage, object{"content_index": 0, "part": e.part(it)})
	}
}

func (e *encoder) emitAbout(it *item, kind string, fields object) {
	fields["item_id"] = it.id
	fields["output_index"] = it.index
	e.emit(kind, fields)
}

// emit adds an event, which must have at least one field of its own.
func (e *encoder) emit(kind string, fields object) {
	if e.silent {
		return
	}
	head := `{"type":"` + kind + `","sequence_number":` + strconv.Itoa(e.sequence) + `,`
	e.sequence++
	e.events = append(e.events, client.Event{Name: kind, Data: slices.Concat([]byte(head), chat.Marshal(fields)[1:])})
}

// orEmpty makes a nil list encode as [] and not as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
