package responses

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// These are the types of call whose text is streamed. Other calls are sent only
// when their arguments are complete, because their items hold objects, not
// text.
const (
	functionCall = "function_call"
	customCall   = "custom_tool_call"
)

func isObject(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && json.Valid([]byte(text))
}

func (e *encoder) openCall(id, function string) {
	e.closeWhole()
	e.waiting = nil
	it := &item{status: inProgress, callID: id, tool: e.tools.originOf(function)}
	e.calls = append(e.calls, it)
	switch it.tool.kind {
	case functionTool:
		it.kind = functionCall
		e.announce(it)
	case customTool:
		it.kind = customCall
		e.announce(it)
	}
}

func (e *encoder) addArguments(it *item, text string) {
	e.waiting = nil
	if text == "" || it.status != inProgress { // only white space can follow a whole object
		return
	}
	it.text = append(it.text, text...)
	switch it.kind {
	case functionCall:
		e.emitAbout(it, "response.function_call_arguments.delta", object{"delta": text})
	case customCall:
		e.emitInput(it, it.input.read(it.text))
	}
}

func (e *encoder) emitInput(it *item, text string) {
	if text != "" {
		e.emitAbout(it, "response.custom_tool_call_input.delta", object{"delta": text})
	}
}

func (e *encoder) closeCall(it *item, status string) {
	if it.kind == "" {
		e.announceWhole(it)
	}
	switch it.kind {
	case functionCall:
		if len(it.text) == 0 && status == completed { // callers parse the arguments
			e.addArguments(it, "{}")
		}
		e.emitAbout(it, "response.function_call_arguments.done", object{"name": it.tool.name, "arguments": string(it.text)})
	case customCall:
		e.emitInput(it, it.input.finish(it.text, status == completed))
		e.emitAbout(it, "response.custom_tool_call_input.done", object{"input": string(it.input.text)})
	}
	it.status = status
	e.emitItem(it, "done")
}

// announceWhole sends a call of a built-in tool. If the arguments do not match
// the tool's schema, it is sent as a plain function call, so that nothing is
// lost and the caller cannot run a truncated command.
func (e *encoder) announceWhole(it *item) {
	arguments := string(it.text)
	fields, fits := builtInFields(it.tool.kind, arguments)
	if !fits {
		it.kind = functionCall
		it.text = nil
		e.announce(it)
		e.addArguments(it, arguments)
		return
	}
	it.kind = it.tool.kind + "_call"
	it.fields = fields
	action, isShell := fields["action"].(*shellAction)
	if !isShell {
		e.announce(it)
		return
	}
	commands := action.Commands
	action.Commands = []string{}
	e.announce(it)
	action.Commands = commands
	for i, command := range commands {
		e.emitAbout(it, "response.shell_call_command.added", object{"command_index": i, "command": ""})
		e.emitAbout(it, "response.shell_call_command.delta", object{"command_index": i, "delta": command})
		e.emitAbout(it, "response.shell_call_command.done", object{"command_index": i, "command": command})
	}
}

type shellAction struct {
	Commands  []string `json:"commands"`
	Timeout   *uint32  `json:"timeout_ms"`
	MaxOutput *uint32  `json:"max_output_length"`
}

type localShellAction struct {
	Type      string            `json:"type"`
	Command   []string          `json:"command"`
	Env       map[string]string `json:"env"`
	Directory string            `json:"working_directory,omitempty"`
	Timeout   uint32            `json:"timeout_ms,omitempty"`
}

type patchOperation struct {
	Type string  `json:"type"`
	Path string  `json:"path"`
	Diff *string `json:"diff,omitempty"`
}

// builtInFields returns the fields of a built-in tool's item, and whether the arguments fit the tool.
func builtInFields(tool, arguments string) (fields object, fits bool) {
	read := func(into any) bool { return json.Unmarshal([]byte(arguments), into) == nil }
	switch tool {
	case shellTool:
		action := &shellAction{}
		fits = read(action) && len(action.Commands) > 0
		return object{"action": action, "environment": object{"type": "local"}}, fits
	case localShellTool:
		action := &localShellAction{Env: map[string]string{}}
		fits = read(action) && len(action.Command) > 0
		action.Type = "exec"
		return object{"action": action}, fits
	case applyPatchTool:
		op := &patchOperation{}
		fits = read(op) && op.Path != ""
		writes := (op.Type == "create_file" || op.Type == "update_file") && op.Diff != nil
		return object{"operation": op}, fits && (writes || op.Type == "delete_file")
	}
	return object{"execution": "client", "arguments": json.RawMessage(arguments)}, isObject(arguments)
}

func renderCall(it *item, out object) {
	out["call_id"] = it.callID
	switch it.kind {
	case functionCall:
		out["arguments"] = string(it.text)
	case customCall:
		out["input"] = string(it.input.text)
	default:
		maps.Copy(out, it.fields)
		return
	}
	out["name"] = it.tool.name
	if it.tool.namespace != "" {
		out["namespace"] = it.tool.namespace
	}
}

// inputReader extracts a custom tool's raw input from the arguments {"input":
// "..."} as they stream in.
type inputReader struct {
	text   []byte // the input so far
	next   int    // the next offset to read in the arguments; zero until the opening quote
	closed bool   // its closing quote has come
}

var inputOpening = regexp.MustCompile(`^\s*\{\s*"input"\s*:\s*"`)

// read is given all the arguments so far, and returns what they add to the input.
func (r *inputReader) read(arguments []byte) string {
	if r.next == 0 {
		const longestOpening = 64
		r.next = len(inputOpening.Find(arguments[:min(len(arguments), longestOpening)]))
	}
	if r.next == 0 || r.closed {
		return ""
	}
	before := len(r.text)
	for r.next < len(arguments) {
		rest := arguments[r.next:]
		length := characterLength(rest)
		r.closed = rest[0] == '"'
		if r.closed || length == 0 {
			break
		}
		character := rest[:length]
		var unescaped string
		if rest[0] == '\\' && json.Unmarshal([]byte(`"`+string(character)+`"`), &unescaped) == nil {
			character = []byte(unescaped)
		}
		r.text = append(r.text, character...)
		r.next += length
	}
	return string(r.text[before:])
}

// characterLength returns how many bytes the next character of a JSON string takes, or zero if some are still to come.
func characterLength(text []byte) int {
	length := 2
	switch {
	case !utf8.FullRune(text):
		return 0
	case text[0] != '\\':
		_, length = utf8.DecodeRune(text)
	case len(text) >= 4 && text[1] == 'u' && (text[2] == 'd' || text[2] == 'D') && bytes.IndexByte([]byte("89abAB"), text[3]) >= 0:
		length = 12 // the first half of a surrogate pair, and the second
		if len(text) >= 8 && string(text[6:8]) != `\u` {
			length = 6
		}
	case len(text) >= 2 && text[1] == 'u':
		length = 6
	}
	if len(text) < length {
		return 0
	}
	return length
}

// finish returns the input if the arguments did not begin as expected. A model
// that was not constrained by the schema may have named the argument
// differently, or written raw text instead of JSON.
func (r *inputReader) finish(arguments []byte, whole bool) string {
	if r.next > 0 || !whole {
		return ""
	}
	text := string(arguments)
	if isObject(text) {
		values := gjson.Get(text, "@values").Array()
		if input := gjson.Get(text, "input"); input.Exists() {
			text = input.String()
		} else if len(values) == 1 && values[0].Type == gjson.String {
			text = values[0].Str
		}
	}
	r.text = []byte(text)
	return text
}
