package responses

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
)

// readConversation turns `instructions` and `input` into messages. A message
// depends only on its own items, so a conversation's earlier messages are the
// same in every turn and hit the worker's prompt cache.
func (d *decoder) readConversation() {
	if text := d.field("instructions").text(); text != "" {
		d.add(chat.Message{Role: chat.System, Content: chat.TextContent(text)})
	}
	input := d.field("input")
	if input.json.Type == gjson.String {
		d.add(chat.Message{Role: chat.User, Content: chat.TextContent(input.text())})
	} else if input.is(input.json.IsArray(), "a string or a list of items") {
		d.callNames = map[string]string{}
		for _, item := range input.list() {
			d.readItem(item)
		}
		d.flushMedia()
	}
	if len(d.draft.Messages) == 0 {
		input.refuse("is required, and needs at least one message")
	}
	if d.field("reasoning").field("context").text() == "current_turn" {
		d.dropEarlierReasoning()
	}
}

// ItemType returns the type of an input item, which messages and references may leave out.
func ItemType(item gjson.Result) string {
	if kind := item.Get("type").Str; kind != "" {
		return kind
	}
	if item.Get("role").Type == gjson.Null && item.Get("id").Str != "" {
		return "item_reference"
	}
	return "message"
}

func (d *decoder) readItem(item value) {
	switch kind := ItemType(item.json); kind {
	case "message":
		d.readMessage(item)
	case "agent_message": // Codex's, from one of its agents to another
		author := chat.TextContent("Message from " + cmp.Or(item.field("author").text(), "another agent") + ":")
		d.add(chat.Message{Role: chat.User, Content: append(author, d.readContent(item.field("content"))...)})
	case "reasoning":
		d.readReasoningItem(item)
	case "additional_tools":
		d.readTools(item.field("tools"))
	case "configuration_update":
		d.readEffort(item.field("reasoning"))
		d.ignoreOthers(item, "input.configuration_update.", "type", "id", "reasoning")
	case "item_reference":
		item.refuse("refers to the item %.80q, and this key has no stored response with it; send the item itself", item.field("id").text())
	case "compaction_trigger":
		item.refuse("asks for compaction, which drayman does not do; ask the model for a summary, or set `truncation: auto`")
	case "web_search_call", "image_generation_call", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response",
		"compaction", "compaction_summary", "context_compaction":
		d.ignore("input." + kind) // it holds nothing that a local model can read
	default:
		if !d.readCall(kind, item) && !d.readResult(kind, item) && !d.readHostedCall(kind, item) {
			item.field("type").refuse("is %.60q, which is not a type of item that drayman knows; leave the item out", kind)
		}
	}
}

func (d *decoder) readMessage(item value) {
	role := item.field("role")
	role.required()
	content := d.readContent(item.field("content"))
	if name := role.oneOf(chat.User, chat.Assistant, chat.System, chat.Developer); name != chat.Assistant {
		d.add(chat.Message{Role: name, Content: content})
		return
	}
	turn := d.assistant()
	turn.Content = append(turn.Content, slices.DeleteFunc(content, func(p chat.Part) bool { return p == chat.Part{} })...)
}

// add appends a message that is not a tool's result.
func (d *decoder) add(m chat.Message) {
	d.flushMedia()
	d.draft.Messages = append(d.draft.Messages, m)
}

// assistant returns the assistant message into which consecutive reasoning,
// text and call items are merged.
func (d *decoder) assistant() *chat.Message {
	if n := len(d.draft.Messages); n == 0 || d.draft.Messages[n-1].Role != chat.Assistant {
		d.add(chat.Message{Role: chat.Assistant})
	}
	return &d.draft.Messages[len(d.draft.Messages)-1]
}

// carriedPrefix marks an `encrypted_content` as drayman's own. What follows is the reasoning in base64.
const carriedPrefix = "drayman.text."

func (d *decoder) readReasoningItem(item value) {
	joined := func(list value) string {
		var texts []string
		for _, part := range list.list() {
			texts = append(texts, part.field("text").text())
		}
		return strings.Join(texts, "\n\n")
	}
	text := joined(item.field("content"))
	if carried := item.field("encrypted_content").text(); text == "" && carried != "" {
		encoded, ours := strings.CutPrefix(carried, carriedPrefix)
		if decoded, err := base64.StdEncoding.DecodeString(encoded); ours && err == nil {
			text = string(decoded)
		} else {
			d.ignore("input.reasoning.encrypted_content")
		}
	}
	text = cmp.Or(text, joined(item.field("summary")))
	if text != "" {
		turn := d.assistant()
		if turn.Reasoning == "" {
			d.reasoning.Reset()
		}
		d.reasoning.WriteString(text)
		turn.Reasoning = d.reasoning.String()
	}
}

// dropEarlierReasoning keeps only the reasoning that follows the user's last message.
func (d *decoder) dropEarlierReasoning() {
	earlier := false
	for i, m := range slices.Backward(d.draft.Messages) {
		earlier = earlier || m.Role == chat.User
		if earlier {
			d.draft.Messages[i].Reasoning = ""
		}
	}
}

// readCall reads an item in which the model called one of the caller's tools.
// It reports false for other items.
func (d *decoder) readCall(kind string, item value) bool {
	name := strings.TrimSuffix(kind, "_call")
	var arguments string
	switch kind {
	case "function_call":
		name = flatName(item.field("namespace").name(), item.field("name").requiredName())
		arguments = item.field("arguments").text()
	case "custom_tool_call":
		name = flatName(item.field("namespace").name(), item.field("name").requiredName())
		arguments = `{"input":` + string(chat.Marshal(item.field("input").text())) + `}`
	case "local_shell_call":
		arguments = pick(item.field("action"), "command", "working_directory", "timeout_ms")
	case "shell_call":
		arguments = pick(item.field("action"), "commands", "timeout_ms", "max_output_length")
	case "apply_patch_call":
		arguments = pick(item.field("operation"), "type", "path", "diff")
	case "tool_search_call":
		arguments = item.field("arguments").json.String()
	case "computer_call":
		arguments = pick(item, "action", "actions")
	case "program":
		arguments = pick(item, "code")
	default:
		return false
	}
	id := callID(item)
	if id == "" && kind != "tool_search_call" { // a search that OpenAI ran may have none
		item.field("call_id").refuse("is required")
	}
	d.addCall(cmp.Or(id, name), name, arguments)
	return true
}

// callID returns an item's `call_id`, or else its `id`, since local_shell items
// may have only that.
func callID(item value) string { return cmp.Or(item.field("call_id").text(), item.field("id").text()) }

func (d *decoder) addCall(id, name, arguments string) {
	// Chat templates need the arguments to be an object. Wrap any others, so that
	// a call truncated by the token limit does not make every later request fail.
	if strings.TrimSpace(arguments) == "" {
		arguments = "{}"
	} else if !isObject(arguments) {
		arguments = `{"arguments":` + string(chat.Marshal(arguments)) + `}`
	}
	d.callNames[id] = name
	turn := d.assistant()
	turn.Calls = append(turn.Calls, chat.Call{ID: id, Name: name, Arguments: arguments})
}

// pick returns an object with those of the named fields that are present, in the order of the names.
func pick(from value, names ...string) string {
	var fields []string
	for _, name := range names {
		if v := from.field(name); v.present() {
			fields = append(fields, `"`+name+`":`+v.json.Get("@ugly").Raw)
		}
	}
	return "{" + strings.Join(fields, ",") + "}"
}

// readResult reads an item with the result of a call. It reports false for
// other items.
func (d *decoder) readResult(kind string, item value) bool {
	id := callID(item)
	output := item.field("output")
	var content chat.Content
	switch kind {
	case "function_call_output", "custom_tool_call_output", "local_shell_call_output":
		content = d.readContent(output)
	case "shell_call_output":
		content = shellOutput(output)
	case "apply_patch_call_output":
		content = chat.TextContent(strings.TrimSpace(item.field("status").text() + "\n" + output.text()))
	case "computer_call_output":
		content = chat.Content{readImage(output)}
	case "program_output":
		content = chat.TextContent(item.field("result").text())
	case "tool_search_output":
		id = cmp.Or(item.field("call_id").text(), d.lastCall("tool_search"))
		names := d.readTools(item.field("tools"))
		content = chat.TextContent("Tools that can now be called: " + cmp.Or(strings.Join(names, ", "), "none"))
	default:
		return false
	}
	if _, called := d.callNames[id]; !called && item.field("call_id").text() == "" {
		// This result belongs to no call. Chat templates accept that only as a user
		// message.
		name := cmp.Or(flatName(item.field("namespace").name(), item.field("name").text()), "a tool")
		d.add(chat.Message{Role: chat.User, Content: append(chat.TextContent("Output of "+name+":"), content...)})
		return true
	}
	d.addResult(id, content)
	return true
}

// lastCall returns the id of the call that has just been read, if it is of the named tool.
func (d *decoder) lastCall(name string) string {
	if n := len(d.draft.Messages); n > 0 {
		if calls := d.draft.Messages[n-1].Calls; len(calls) > 0 && calls[len(calls)-1].Name == name {
			return calls[len(calls)-1].ID
		}
	}
	return ""
}

func shellOutput(output value) (content chat.Content) {
	for _, command := range output.list() {
		ending := "The command timed out."
		if outcome := command.field("outcome"); outcome.field("type").text() != "timeout" {
			ending = fmt.Sprintf("Exit code: %d", outcome.field("exit_code").json.Int())
		}
		content = append(content, chat.Part{Text: ending})
		for _, stream := range []string{"stdout", "stderr"} {
			if text := command.field(stream).text(); text != "" {
				content = append(content, chat.Part{Text: stream + ":\n" + text})
			}
		}
	}
	return content
}

// addResult appends a tool message. Few servers accept images or audio in one,
// so those are kept for flushMedia.
func (d *decoder) addResult(id string, content chat.Content) {
	var texts chat.Content
	for _, part := range content {
		if part.Image != "" || part.Audio != nil {
			d.media = append(d.media, part)
			part = chat.Part{Text: "[attached to the next user message]"}
		}
		texts = append(texts, part)
	}
	d.draft.Messages = append(d.draft.Messages, chat.Message{Role: chat.ToolRole, Content: texts, ToolCallID: id, Name: d.callNames[id]})
}

// flushMedia ends a run of tool results with a user message that has their images and sounds.
func (d *decoder) flushMedia() {
	if len(d.media) > 0 {
		d.draft.Messages = append(d.draft.Messages, chat.Message{Role: chat.User, Content: d.media})
		d.media = nil
	}
}

// readHostedCall reads an item with both the call and the result of a tool that
// another provider ran. It reports false for other items.
func (d *decoder) readHostedCall(kind string, item value) bool {
	name := strings.TrimSuffix(kind, "_call")
	var arguments, result string
	switch kind {
	case "mcp_call":
		name = flatName(item.field("server_label").name(), item.field("name").requiredName())
		arguments = item.field("arguments").text()
		result = cmp.Or(item.field("output").text(), item.field("error").json.String())
	case "file_search_call":
		arguments = pick(item, "queries")
		result = pick(item, "results")
	case "code_interpreter_call":
		arguments = pick(item, "code")
		result = item.json.Get(`outputs.#.logs`).Raw
	default:
		return false
	}
	id := cmp.Or(callID(item), name)
	d.addCall(id, name, arguments)
	d.addResult(id, chat.TextContent(result))
	return true
}
