package responses

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
)

// The types of tool that the caller runs. The model sees each as a function.
const (
	functionTool   = "function"
	customTool     = "custom"
	localShellTool = "local_shell"
	shellTool      = "shell"
	applyPatchTool = "apply_patch"
	searchTool     = "tool_search"
)

// origin identifies a tool as the caller declared it.
type origin struct{ kind, namespace, name string }

// toolbox holds the functions that the model is offered, and the caller's tool
// behind each.
type toolbox struct {
	functions []chat.Tool
	origins   []origin       // of each function
	index     map[string]int // by the function's name
}

// originOf returns the tool behind a function name. An unknown name is treated
// as a plain function, which the caller can then refuse.
func (t *toolbox) originOf(function string) origin {
	if i, offered := t.index[function]; offered {
		return t.origins[i]
	}
	return origin{kind: functionTool, name: function}
}

// flatName is the model's name for a tool of a namespace.
func flatName(namespace, name string) string {
	if namespace == "" || namespace == "functions" { // the default namespace
		return name
	}
	return strings.TrimRight(namespace, "_") + "__" + name
}

// The parameters of the tools that bring no schema of their own.
const (
	noParameters     = `{"type":"object","properties":{}}`
	searchParameters = `{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}`

	localShellParameters = `{"type":"object","properties":{` +
		`"command":{"type":"array","items":{"type":"string"},"description":"The program and its arguments."},` +
		`"working_directory":{"type":"string"},"timeout_ms":{"type":"integer"}},"required":["command"],"additionalProperties":false}`
	shellParameters = `{"type":"object","properties":{` +
		`"commands":{"type":"array","items":{"type":"string"},"description":"Shell command lines, which run in order."},` +
		`"timeout_ms":{"type":"integer"},"max_output_length":{"type":"integer"}},"required":["commands"],"additionalProperties":false}`
	applyPatchParameters = `{"type":"object","properties":{` +
		`"type":{"type":"string","enum":["create_file","update_file","delete_file"]},"path":{"type":"string"},` +
		`"diff":{"type":"string","description":"For create_file, every line of the file with + in front. For update_file, hunks that each ` +
		`begin with a line @@, followed by lines with a space in front for context, - for removed and + for added."}},` +
		`"required":["type","path"],"additionalProperties":false}`
)

// readTools offers the tools of a list, and returns the model's names for them.
func (d *decoder) readTools(list value) (names []string) {
	for _, tool := range list.list() {
		members := []value{tool}
		var namespace, preface string
		if tool.field("type").text() == "namespace" {
			members = tool.field("tools").list()
			namespace = tool.field("name").requiredName()
			preface = tool.field("description").text()
		}
		for _, member := range members {
			function, from, ok := d.readTool(member, namespace)
			if !ok {
				continue
			}
			// A namespace's description can be long, so only its first tool has it.
			function.Description = paragraphs(preface, function.Description)
			preface = ""
			d.offer(member, function, from)
			names = append(names, function.Name)
		}
	}
	return names
}

// readTool returns the function that stands for a tool. It reports false for a tool that the caller does not run.
func (d *decoder) readTool(tool value, namespace string) (function chat.Tool, from origin, ok bool) {
	kind := tool.field("type").required()
	from = origin{kind: kind, name: kind}
	if !runsAtCaller(tool, kind) {
		d.ignore("tools." + kind)
		return function, from, false
	}
	function.Description = tool.field("description").text()
	parameters := string(tool.field("parameters").object())
	switch kind {
	case functionTool:
		from = origin{kind, namespace, tool.field("name").requiredName()}
		parameters = cmp.Or(parameters, noParameters)
		function.Strict = tool.field("strict").flag()
	case customTool:
		from = origin{kind, namespace, tool.field("name").requiredName()}
		var grammar string
		parameters, grammar = d.readCustomFormat(tool.field("format"), from.name)
		function.Description = paragraphs(function.Description, "Put the whole raw text for this tool in the argument `input`.", grammar)
	case localShellTool:
		parameters = localShellParameters
		function.Description = "Runs a program on the user's machine, and returns its output."
	case shellTool:
		parameters = shellParameters
		function.Description = paragraphs("Runs shell commands on the user's machine, and returns their output.", skills(tool))
	case applyPatchTool:
		parameters = applyPatchParameters
		function.Description = "Creates, changes or deletes one file."
	case searchTool:
		parameters = cmp.Or(parameters, searchParameters)
		function.Description = cmp.Or(function.Description, "Finds more tools.")
	}
	for _, hint := range []string{"defer_loading", "async", "output_schema"} {
		if v := tool.field(hint); v.present() && v.json.Type != gjson.False {
			d.ignore("tools." + hint)
		}
	}
	function.Name = flatName(from.namespace, from.name)
	function.Parameters = json.RawMessage(parameters)
	return function, from, true
}

// runsAtCaller reports whether the caller runs a tool, rather than the
// provider.
func runsAtCaller(tool value, kind string) bool {
	callers := tool.field("allowed_callers").list()
	if len(callers) > 0 && !slices.ContainsFunc(callers, func(v value) bool { return v.text() == "direct" }) {
		return false
	}
	switch kind {
	case functionTool, customTool, localShellTool, applyPatchTool:
		return true
	case shellTool:
		return cmp.Or(tool.field("environment").field("type").text(), "local") == "local"
	case searchTool:
		return tool.field("execution").text() == "client"
	}
	return false
}

// readCustomFormat returns the parameters of a custom tool, and the text that tells the model its grammar.
func (d *decoder) readCustomFormat(format value, name string) (parameters, grammar string) {
	input := `{"type":"string"}`
	if format.field("type").oneOf("text", "grammar") == "grammar" {
		definition := format.field("definition").required()
		if format.field("syntax").oneOf("lark", "regex") == "regex" {
			pattern := "^(" + strings.TrimPrefix(trimEndAnchor(definition), "^") + ")$"
			input = `{"type":"string","pattern":` + string(chat.Marshal(pattern)) + `}`
			grammar = "The text must match this regular expression:\n" + definition
		} else {
			d.ignore("tools." + name + ".format") // the model is told the grammar, but no engine enforces it inside a string
			grammar = "The text must follow this Lark grammar:\n" + definition
		}
	}
	return `{"type":"object","properties":{"input":` + input + `},"required":["input"],"additionalProperties":false}`, grammar
}

func trimEndAnchor(pattern string) string {
	if strings.HasSuffix(pattern, `\$`) {
		return pattern
	}
	return strings.TrimSuffix(pattern, "$")
}

// skills lists the folders of instructions that a shell tool's commands can read.
func skills(tool value) string {
	var lines []string
	for _, skill := range tool.field("environment").field("skills").list() {
		lines = append(lines, "The skill "+skill.field("name").text()+" is in "+skill.field("path").text()+": "+skill.field("description").text())
	}
	return strings.Join(lines, "\n")
}

func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}

// offer adds a function. A tool that is defined again, as after a search, keeps its place.
func (d *decoder) offer(tool value, function chat.Tool, from origin) {
	t := &d.tools
	i, known := t.index[function.Name]
	switch {
	case known && t.origins[i] != from:
		tool.refuse("would have the name %.100q for the model, as an earlier tool does; rename one of them", function.Name)
	case known:
		t.functions[i] = function
	case len(t.functions) == maxTools:
		tool.refuse("is beyond the limit of %d tools; offer fewer", maxTools)
	default:
		if t.index == nil {
			t.index = map[string]int{}
		}
		t.index[function.Name] = len(t.functions)
		t.functions = append(t.functions, function)
		t.origins = append(t.origins, from)
	}
}

// readToolChoice sets the draft's tools and tool choice. It must run after the
// input has been read, since that can add tools.
func (d *decoder) readToolChoice() {
	choice := d.field("tool_choice")
	offered := d.tools.functions
	var chosen any
	switch {
	case !choice.present():
	case choice.json.Type == gjson.String:
		chosen = cmp.Or(choice.oneOf("auto", "none", "required"), "auto")
	case choice.field("type").text() == "allowed_tools":
		chosen = cmp.Or(choice.field("mode").oneOf("auto", "required"), "auto")
		offered = d.allowed(choice.field("tools"))
	default:
		chosen = chat.ChooseTool(d.chosenFunction(choice))
	}
	parallel := d.field("parallel_tool_calls")
	allowsParallel := parallel.flag()
	if len(offered) == 0 { // many servers refuse the other fields without tools
		if chosen == "required" {
			choice.refuse("requires a call, but the request has no tool that a local model can call; add a function tool")
		}
		return
	}
	d.draft.Tools = offered
	d.draft.ToolChoice = chosen
	if parallel.present() {
		d.draft.ParallelCalls = &allowsParallel
	}
}

// allowed returns the functions that a list names, in the order in which they were offered.
func (d *decoder) allowed(list value) (functions []chat.Tool) {
	names := map[string]bool{}
	namespaces := map[string]bool{}
	for _, reference := range list.listOf(maxTools) {
		switch kind := reference.field("type").required(); {
		case kind == "namespace":
			namespaces[reference.field("name").requiredName()] = true
		case runsAtCaller(reference, kind) || d.tools.originOf(kind).kind == kind:
			names[d.chosenFunction(reference)] = true
		}
	}
	for i, function := range d.tools.functions {
		if names[function.Name] || namespaces[d.tools.origins[i].namespace] {
			functions = append(functions, function)
		}
	}
	return functions
}

// chosenFunction returns the model's name for the tool that a tool_choice refers to.
func (d *decoder) chosenFunction(reference value) string {
	kind := reference.field("type").required()
	name := kind
	if kind == functionTool || kind == customTool {
		name = reference.field("name").requiredName()
	}
	namespace := reference.field("namespace").name()
	if i, offered := d.tools.index[flatName(namespace, name)]; offered && d.tools.origins[i].kind == kind {
		return d.tools.functions[i].Name
	}
	// The SDKs have no field for the namespace, so a tool in one is also found by its own name.
	var found []string
	for i, from := range d.tools.origins {
		if namespace == "" && from.kind == kind && (from.name == name || from.namespace+"."+from.name == name) {
			found = append(found, d.tools.functions[i].Name)
		}
	}
	switch len(found) {
	case 0:
		reference.refuse("names the tool %.100q, which is not in `tools` or is not one that a local model can call", name)
	case 1:
		return found[0]
	default:
		reference.refuse("names the tool %.100q, which several namespaces have; add `namespace`", name)
	}
	return ""
}
