package messages

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// billingStamp matches the line with which Claude Code begins its system
// prompt. It is removed because its values change with every request, which
// would defeat the prompt cache.
var billingStamp = regexp.MustCompile(`^x-anthropic-billing-header:(?: *[\w-]+=[^;\n]*;?)*\s*`)

// inputMessage is a message of the request, with its content as blocks.
type inputMessage struct {
	*object
	role   string
	blocks []*object
}

func (d *decoder) readConversation(top *object) {
	list := top.field("messages")
	var turns []inputMessage
	lastUser := -1
	for i, v := range list.list() {
		o := v.object()
		t := inputMessage{o, o.field("role").oneOf(chat.User, chat.Assistant, chat.System), blocks(o.field("content"))}
		if t.role == chat.User {
			lastUser = i
		}
		turns = append(turns, t)
	}
	d.callNames = map[string]string{}
	for i, t := range turns {
		switch t.role {
		case chat.User:
			// Only an unreadable attachment in the user's newest message fails the
			// request, because the question is probably about it. An agent cannot
			// remove anything from its history or its tool results, so those must
			// never fail.
			essential := i == lastUser && !d.counting && !slices.ContainsFunc(t.blocks, isToolResult)
			d.readUser(t.blocks, essential)
		case chat.Assistant:
			d.readAssistant(t.blocks)
		case chat.System:
			d.readSystemTurn(t, i < lastUser)
		}
		t.ignoreRest("messages.")
	}
	d.readPrefill(list)
	if len(d.draft.Messages) == 0 {
		list.refuse("has no message; send at least one from the user")
	}
	if system := d.systemText(blocks(top.field("system"))); len(system) > 0 {
		d.draft.Messages = slices.Insert(d.draft.Messages, 0, chat.Message{Role: chat.System, Content: system})
	}
}

// blocks reads content, where a string stands for one text block.
func blocks(content value) []*object {
	if content.isText() {
		content.raw = slices.Concat([]byte(`{"type":"text","text":`), content.raw, []byte("}"))
		return []*object{content.object()}
	}
	if !content.is("a string or a list of blocks", "[") {
		return nil
	}
	var all []*object
	for _, v := range content.list() {
		all = append(all, v.object())
	}
	return all
}

func isToolResult(block *object) bool { return block.field("type").text() == "tool_result" }

// last returns the latest message if it has the role, and otherwise appends a
// new one. This merges consecutive messages of one role, as many chat templates
// require.
func (d *decoder) last(role string) *chat.Message {
	if n := len(d.draft.Messages); n == 0 || d.draft.Messages[n-1].Role != role {
		d.draft.Messages = append(d.draft.Messages, chat.Message{Role: role})
		d.reasoning.Reset()
	}
	return &d.draft.Messages[len(d.draft.Messages)-1]
}

func (d *decoder) say(role string, content chat.Content) {
	m := d.last(role)
	m.Content = append(m.Content, content...)
}

func (d *decoder) systemText(blocks []*object) (content chat.Content) {
	for _, block := range blocks {
		if block.field("type").oneOf("text", "tool_addition", "tool_removal") != "text" {
			d.tools.change(block)
			continue
		}
		text := block.field("text").text()
		content = append(content, say(text[len(billingStamp.FindString(text)):])...)
	}
	return content
}

// readSystemTurn reads a system message in the middle of the conversation. past
// says that a user message follows it.
func (d *decoder) readSystemTurn(t inputMessage, past bool) {
	config := t.field("output_config").object()
	d.readEffort(config)
	config.ignoreRest("messages.output_config.")
	content := d.systemText(t.blocks)
	if v := t.field("clear_at"); v.exists() && v.oneOf("never", "next_user_message") != "never" && past {
		return
	}
	if len(content) > 0 {
		d.say(chat.System, content)
	}
}

// readUser makes a message of each tool result, followed by one with the rest
// of the user's content. Images in results move to that user message, because
// most templates and servers accept none from a tool.
func (d *decoder) readUser(blocks []*object, essential bool) {
	var said chat.Content
	answered := false
	for _, block := range blocks {
		if isToolResult(block) {
			said = append(said, d.readToolResult(block)...)
			answered = true
		} else {
			said = append(said, d.content(block, essential)...)
		}
	}
	if len(said) > 0 || !answered {
		d.say(chat.User, said)
	}
}

func (d *decoder) readToolResult(block *object) (images chat.Content) {
	id := block.field("tool_use_id").name()
	m := chat.Message{Role: chat.ToolRole, ToolCallID: id, Name: d.callNames[id]}
	if block.field("is_error").flag() {
		m.Content = chat.TextContent("The tool failed.")
	}
	for _, inner := range blocks(block.field("content")) {
		for _, part := range d.content(inner, false) {
			if part.Image != "" {
				images = append(images, part)
				part = chat.Part{Text: "[An image, which follows in the next user message.]"}
			}
			m.Content = append(m.Content, part)
		}
	}
	d.draft.Messages = append(d.draft.Messages, m)
	return images
}

// readAssistant rebuilds an earlier reply. It joins the text blocks, and the
// thinking blocks, because the model wrote each as one text.
func (d *decoder) readAssistant(blocks []*object) {
	var text, reasoning strings.Builder
	var calls []chat.Call
	for _, block := range blocks {
		switch block.field("type").name() {
		case "text":
			text.WriteString(block.field("text").text())
		case "thinking":
			reasoning.WriteString(cmp.Or(block.field("thinking").text(), thinkingIn(block.field("signature").text())))
		case "tool_use":
			call := chat.Call{ID: block.field("id").name(), Name: block.field("name").toolName()}
			call.Arguments = "{}"
			if input := block.field("input").object(); input.exists() {
				call.Arguments = input.compact()
			}
			d.callNames[call.ID] = call.Name
			calls = append(calls, call)
		case "compaction":
			if d.readCompaction(block) {
				text.Reset()
				reasoning.Reset()
				calls = nil
			}
		default:
			for _, part := range d.content(block, false) {
				if part.Image != "" {
					part = d.unreadable(block, false, "image.assistant", "an image from the assistant", "")[0]
				}
				text.WriteString("\n" + part.Text + "\n")
			}
		}
	}
	if text.Len() == 0 && reasoning.Len() == 0 && len(calls) == 0 {
		return
	}
	m := d.last(chat.Assistant)
	m.Content = append(m.Content, say(text.String())...)
	d.reasoning.WriteString(reasoning.String())
	m.Reasoning = d.reasoning.String()
	m.Calls = append(m.Calls, calls...)
}

// readCompaction replaces all earlier messages with the block's summary. It
// reports false if the block has none.
func (d *decoder) readCompaction(block *object) bool {
	summary := block.field("content").text()
	if summary == "" {
		return false
	}
	for _, change := range block.field("tool_changes").list() {
		d.tools.change(change.object())
	}
	d.draft.Messages = nil
	d.say(chat.User, chat.TextContent("A summary of the conversation so far:\n"+summary))
	return true
}

// readPrefill handles a conversation that ends with an assistant message, which
// the worker is asked to continue.
func (d *decoder) readPrefill(list value) {
	n := len(d.draft.Messages)
	if n == 0 || d.draft.Messages[n-1].Role != chat.Assistant {
		return
	}
	calls := d.draft.Messages[n-1].Calls
	switch {
	case len(calls) > 0 && d.counting: // workers refuse to render a conversation that ends with an unanswered call
		for _, call := range calls {
			d.draft.Messages = append(d.draft.Messages, chat.Message{Role: chat.ToolRole, ToolCallID: call.ID, Name: call.Name})
		}
	case len(calls) > 0:
		list.refuse(`ends with the "tool_use" block %.100q; add a user message with its "tool_result"`, calls[0].ID)
	default:
		d.draft.Options = append(d.draft.Options,
			rawjson.Edit{Key: "continue_final_message", Value: "true"},
			rawjson.Edit{Key: "add_generation_prompt", Value: "false"})
	}
}
