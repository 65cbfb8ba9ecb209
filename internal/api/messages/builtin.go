package messages

import (
	"encoding/json"
	"strings"

	"drayman/internal/core/chat"
)

// builtinTool defines a tool that the client runs, but whose schema it does not send because Anthropic's models
// were trained on it. The type is a family and a date, such as bash_20250124.
func builtinTool(kind string) (chat.Tool, bool) {
	var description, schema string
	switch strings.TrimRight(kind, "0123456789") {
	case "bash_":
		description = "Runs a command in a bash session, which keeps its state between calls."
		schema = bashSchema
	case "text_editor_":
		description = "Views, creates and edits text files."
		schema = editorSchema
		if kind < "text_editor_20250429" { // the first version that cannot undo, and that renames the inserted text
			schema = olderEditorSchema
		}
	case "memory_":
		description = "Keeps notes between conversations, as files under /memories. View that folder before you start a task."
		schema = memorySchema
	default:
		return chat.Tool{}, false
	}
	return chat.Tool{Description: description, Parameters: json.RawMessage(schema)}, true
}

const bashSchema = `{"type": "object", "properties": {
	"command": {"type": "string", "description": "The command to run."},
	"restart": {"type": "boolean", "description": "Start a new session instead of running a command."}}}`

// fileProperties are those that the editors and the memory share.
const fileProperties = `
	"path": {"type": "string", "description": "The file or folder."},
	"view_range": {"type": "array", "items": {"type": "integer"}, "description": "For view: the first and last line, counted from 1."},
	"file_text": {"type": "string", "description": "For create: the whole text of the file."},
	"old_str": {"type": "string", "description": "For str_replace: text that occurs exactly once in the file."},
	"insert_line": {"type": "integer", "description": "For insert: the line after which the text goes, or 0 for the start."},`

const newTextProperties = `
	"new_str": {"type": "string", "description": "For str_replace: the new text."},
	"insert_text": {"type": "string", "description": "For insert: the new text."}`

const editorSchema = `{"type": "object", "required": ["command", "path"], "properties": {
	"command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},` + fileProperties + newTextProperties + `}}`

const olderEditorSchema = `{"type": "object", "required": ["command", "path"], "properties": {
	"command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", "undo_edit"]},` + fileProperties + `
	"new_str": {"type": "string", "description": "For str_replace and insert: the new text."}}}`

const memorySchema = `{"type": "object", "required": ["command"], "properties": {
	"command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},` + fileProperties + newTextProperties + `,
	"old_path": {"type": "string", "description": "For rename: the present path."},
	"new_path": {"type": "string", "description": "For rename: the new path."}}}`
