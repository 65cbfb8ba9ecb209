package chat

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// FoldSystem rewrites the conversation for a chat template that allows one system message, at the start.
//
// The leading system and developer messages become one system message. Each later one becomes plain text at the same
// position, so that the prompt before it, which the worker has cached, stays the same from turn to turn. Many templates
// require that users and assistants alternate, and that tool results follow their calls. So the text is merged into an
// adjacent user message, or else into the last of the adjacent tool results. It becomes a separate user message only if
// there is neither.
func (r Request) FoldSystem() (folded Request, changed bool) {
	var list []roleMessage
	valid := true
	r.Body.Elements("messages", func(raw []byte) {
		message, err := rawjson.Parse(raw)
		t := roleMessage{message, message.Get("role").Str}
		valid = valid && err == nil && (t.role == Assistant || t.Raw("content") != nil)
		changed = changed || t.role == Developer || (t.role == System && len(list) > 0)
		list = append(list, t)
	})
	if !changed || !valid { // The worker explains what is wrong with a message that is not valid.
		return r, false
	}
	var f folder
	for _, t := range list {
		f.add(t)
	}
	f.place()
	return r.With(rawjson.Edit{Key: "messages", Value: f.text()}), true
}

// roleMessage is a message with its role.
type roleMessage struct {
	rawjson.Object
	role string
}

// folder builds a folded conversation.
type folder struct {
	list    []roleMessage
	pending [][]byte // the contents of system messages that have no place yet
}

func (f *folder) add(t roleMessage) {
	switch {
	case t.role == System || t.role == Developer:
		f.pending = append(f.pending, textIfPossible(t.Raw("content")))
		return
	case len(f.pending) == 0:
	case len(f.list) == 0 || f.lastRole() == User:
		f.place()
	case t.role == User:
		t = t.withContent(append(f.pending, t.Raw("content")))
		f.pending = nil
	case t.role != ToolRole: // Nothing may come between a call and its results.
		f.place()
	}
	f.list = append(f.list, t)
}

func (f *folder) lastRole() string { return f.list[len(f.list)-1].role }

// place puts the pending contents at the end of the conversation so far.
func (f *folder) place() {
	pending := f.pending
	f.pending = nil
	switch {
	case len(pending) == 0:
	case len(f.list) == 0:
		f.list = append(f.list, newMessage(System).withContent(pending))
	case f.lastRole() == User:
		f.extend(pending)
	case f.lastRole() == ToolRole: // The tags keep the model from taking the text for the tool's output.
		f.extend(slices.Concat([][]byte{[]byte(`"<system>"`)}, pending, [][]byte{[]byte(`"</system>"`)}))
	default:
		f.list = append(f.list, newMessage(User).withContent(pending))
	}
}

func (f *folder) extend(contents [][]byte) {
	last := &f.list[len(f.list)-1]
	*last = last.withContent(slices.Insert(contents, 0, last.Raw("content")))
}

func (f *folder) text() string {
	messages := make([][]byte, len(f.list))
	for i, t := range f.list {
		messages[i] = t.Bytes()
	}
	return string(rawjson.Array(messages...))
}

func newMessage(role string) roleMessage {
	return roleMessage{rawjson.Empty().Edited(rawjson.Edit{Key: "role", Value: rawjson.Quote(role)}), role}
}

func (t roleMessage) withContent(contents [][]byte) roleMessage {
	t.Object = t.Edited(rawjson.Edit{Key: "content", Value: joinContents(contents)})
	return t
}

// joinContents joins the contents of messages, as JSON text. Strings give a string, with a blank line between
// them. If any content is a list of parts, so is the result.
func joinContents(contents [][]byte) string {
	var texts, parts [][]byte
	hasParts := false
	for _, content := range contents {
		if len(content) <= len(`""`) {
			continue
		}
		inside := content[1 : len(content)-1]
		switch {
		case content[0] == '"':
			texts = append(texts, inside)
			parts = append(parts, slices.Concat([]byte(`{"type":"text","text":`), content, []byte("}")))
		case content[0] == '[' && len(bytes.TrimSpace(inside)) > 0:
			hasParts = true
			parts = append(parts, inside)
		}
	}
	if hasParts {
		return string(rawjson.Array(parts...))
	}
	return `"` + string(bytes.Join(texts, []byte(`\n\n`))) + `"`
}

// textIfPossible turns a list of parts that are all text into a string, which every server accepts.
func textIfPossible(content []byte) []byte {
	if len(content) == 0 || content[0] != '[' {
		return content
	}
	var texts [][]byte
	for _, part := range gjson.ParseBytes(content).Array() {
		text := part.Get("text")
		if part.Get("type").Str != "text" || text.Type != gjson.String {
			return content
		}
		texts = append(texts, []byte(text.Raw[1:len(text.Raw)-1]))
	}
	return slices.Concat([]byte(`"`), bytes.Join(texts, []byte(`\n`)), []byte(`"`))
}
