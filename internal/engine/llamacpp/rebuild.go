package llamacpp

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/text/rawjson"
)

// These markers are put into messages, to find positions in the rendered prompt. They have only letters, so no
// template escapes them.
const (
	startMark = "DraymanStartsHere"
	endMark   = "DraymanEndsHere"
)

// rebuild makes a prefill from the reply's text, for when some of its token ids are unknown. The template renders the
// tool calls, perhaps with different white space than the model wrote.
func (r *run) rebuild(ctx context.Context, body rawjson.Object, own prefill) (prefill, error) {
	said := &r.Text.Said
	p := prefill{reasoning: own.reasoning + string(said.Reasoning), content: own.content + string(said.Text)}
	if len(said.Calls) == 0 {
		p.inReasoning = p.content == ""
		return p, nil
	}
	calls := slices.Clone(said.Calls)
	for i := range calls {
		calls[i].Arguments = string(said.Partial[i])
	}
	before, text, err := renderCalls(ctx, r.turn.Endpoint, body, calls)
	if err != nil {
		return p, err
	}
	if len(said.Text) == 0 && strings.HasPrefix(strings.TrimSpace(text), strings.TrimSpace(own.content)) {
		p.content = "" // the request's own prefill was the opening of this call
	}
	// Some templates put calls straight after the reasoning, with no place for content.
	if len(r.openings) == 2 && sharedEnd(before, r.openings[1].text) > max(sharedEnd(before, r.openings[0].text), len("\n\n")) {
		return prefill{reasoning: p.reasoning + p.content + text, inReasoning: true}, nil
	}
	p.content += text
	return p, nil
}

// renderCalls has the template write calls, of which the last ends inside a string. It returns their text up to
// that point, and the text that comes before their message's content.
func renderCalls(ctx context.Context, e launch.Endpoint, body rawjson.Object, calls []chat.Call) (before, text string, err error) {
	last := &calls[len(calls)-1]
	var arguments partialJSON
	arguments.add(last.Arguments)
	if !arguments.inValueString() {
		return "", "", errDeclined
	}
	last.Arguments += endMark + arguments.closing()

	question := []chat.Message{{Role: chat.User, Content: chat.TextContent("?")}}
	messages := append(question, chat.Message{Role: chat.Assistant, Content: chat.TextContent(startMark), Calls: calls})
	for i := range calls {
		calls[i].ID = "call0000" + string(rune('a'+i%26)) // Mistral's templates insist on nine characters
		messages = append(messages, chat.Message{Role: chat.ToolRole, ToolCallID: calls[i].ID, Name: calls[i].Name, Content: chat.TextContent("!")})
	}
	whole, err := renderMessages(ctx, e, body, messages)
	if err != nil {
		return "", "", err
	}
	end := strings.LastIndex(whole, endMark)
	if end < 0 {
		return "", "", errDeclined
	}
	if before, text, ok := strings.Cut(whole[:end], startMark); ok {
		return before, text, nil
	}
	// The template drops the content of a message with calls, so they begin where a new reply would.
	before, err = renderMessages(ctx, e, body, question)
	start := checkpoint.Shared([]byte(before), []byte(whole[:end]))
	return whole[:start], whole[start:end], err
}

func renderMessages(ctx context.Context, e launch.Endpoint, body rawjson.Object, messages []chat.Message) (string, error) {
	body = body.Without(func(key string) bool { return key == "continue_final_message" || key == "add_generation_prompt" })
	return applyTemplate(ctx, e, body.With(rawjson.Edit{Key: "messages", Value: string(chat.Marshal(messages))}))
}

func applyTemplate(ctx context.Context, e launch.Endpoint, request []byte) (string, error) {
	var reply struct{ Prompt string }
	err := checkpoint.Exchange(ctx, e, "/apply-template", json.RawMessage(request), &reply)
	return reply.Prompt, err
}

// sharedEnd returns the length of the common end of two texts.
func sharedEnd(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	return n
}

// prefillSupport is what a worker can continue on its chat route.
type prefillSupport struct{ text, calls bool }

func probePrefill(ctx context.Context, e launch.Endpoint) (can prefillSupport, err error) {
	tool := chat.Tool{Name: "probe", Parameters: json.RawMessage(`{"type":"object","properties":{"a":{"type":"string"}}}`)}
	text, err := applyTemplate(ctx, e, prefill{content: endMark}.in(rawjson.Empty(), [][]byte{[]byte(`{"role":"user","content":"?"}`)}).Bytes())
	can.text = strings.HasSuffix(text, endMark)
	if can.text {
		body := rawjson.Empty().Edited(rawjson.Edit{Key: "tools", Value: string(chat.Marshal([]chat.Tool{tool}))})
		_, _, err = renderCalls(ctx, e, body, []chat.Call{{Name: tool.Name, Arguments: `{"a":"`}})
		can.calls = err == nil
	}
	if declined(err) {
		return can, nil
	}
	return can, err
}
