package ollama

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/core/chat"
)

// conversation turns Ollama's messages into those of a chat.
func conversation(messages []message) ([]chat.Message, error) {
	var out []chat.Message
	var open []chat.Call // calls that have no result yet
	calls := 0
	for i, m := range messages {
		next := chat.Message{Role: strings.ToLower(m.Role), Reasoning: m.Thinking}
		if next.Role == "" {
			return nil, badRequest(`message %d has no "role"; give it system, user, assistant or tool`, i+1)
		}
		var err error
		next.Content, err = m.content()
		if err != nil {
			return nil, badRequest("message %d: %v", i+1, err)
		}
		for _, c := range m.ToolCalls {
			next.Calls = append(next.Calls, c.call(calls))
			calls++
		}
		if len(next.Calls) > 0 {
			open = slices.Clone(next.Calls)
		}
		if next.Role == chat.ToolRole {
			open = m.answer(&next, open)
		}
		out = append(out, next)
	}
	return out, nil
}

// call converts a tool call. One without an id gets an id made from its
// position in the conversation.
func (c toolCall) call(number int) chat.Call {
	id := cmp.Or(c.ID, fmt.Sprintf("call%05d", number)) // Mistral's templates insist on nine characters
	arguments := "{}"
	if raw := c.Function.Arguments; raw != nil && json.Unmarshal(raw, &arguments) != nil { // some clients send the JSON as a string
		arguments = string(raw)
	}
	return chat.Call{ID: id, Name: c.Function.Name, Arguments: arguments}
}

// answer ties a tool's result to its call: by id, else by name, else in order. It returns the calls that are left.
func (m message) answer(result *chat.Message, open []chat.Call) []chat.Call {
	result.ToolCallID, result.Name = m.ToolCallID, m.ToolName
	if len(open) == 0 {
		return nil
	}
	at := slices.IndexFunc(open, func(c chat.Call) bool { return c.ID == m.ToolCallID })
	if at < 0 {
		at = max(slices.IndexFunc(open, func(c chat.Call) bool { return c.Name == m.ToolName }), 0)
	}
	result.ToolCallID, result.Name = open[at].ID, cmp.Or(m.ToolName, open[at].Name)
	return slices.Delete(open, at, at+1)
}

// content puts the images before the text, as Ollama does.
func (m message) content() (content chat.Content, err error) {
	for i, text := range m.Images {
		if head, rest, ok := strings.Cut(text, ";base64,"); ok && strings.HasPrefix(head, "data:") {
			text = rest
		}
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil || len(data) == 0 {
			return nil, fmt.Errorf("image %d is not base64; send the file's bytes in base64, not its path or address", i+1)
		}
		text = base64.StdEncoding.EncodeToString(data) // without the line breaks of base64(1)
		switch kind := http.DetectContentType(data); {
		case kind == "audio/wave": // Ollama takes sound in the same list
			content = append(content, chat.Part{Audio: &chat.Audio{Data: text, Format: "wav"}})
		case !strings.HasPrefix(kind, "image/"):
			kind = "image/jpeg" // workers detect the format themselves, but require an image type
			fallthrough
		default:
			content = append(content, chat.Part{Image: "data:" + kind + ";base64," + text})
		}
	}
	return append(content, chat.Part{Text: m.Content}), nil
}

// shorten drops the oldest turns, except system messages, until about the
// fraction keep of the text is left. It returns nil if only the last turn
// remains.
func shorten(messages []chat.Message, keep float64) []chat.Message {
	sizes, total := make([]int, len(messages)), 0
	for i, m := range messages {
		sizes[i] = 32 // for what the chat template adds
		for _, part := range m.Content {
			sizes[i] += len(part.Text)
		}
		for _, call := range m.Calls {
			sizes[i] += len(call.Arguments)
		}
		total += sizes[i]
	}
	cut, dropped := 0, 0
	for i, m := range messages {
		if m.Role == chat.User && dropped > 0 { // where a turn starts, so that no tool's result loses its call
			cut = i
			if float64(total-dropped) <= keep*float64(total) {
				break
			}
		}
		if m.Role != chat.System {
			dropped += sizes[i]
		}
	}
	if cut == 0 {
		return nil
	}
	system := slices.DeleteFunc(slices.Clone(messages[:cut]), func(m chat.Message) bool { return m.Role != chat.System })
	return append(system, messages[cut:]...)
}
