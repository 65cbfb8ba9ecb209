package messages

import (
	"encoding/json"
	"slices"
	"strings"

	"drayman/internal/core/chat"
)

// toolbox holds a request's tools. Its messages may add and remove some.
type toolbox struct {
	all     []*tool // in the order of their declaration
	byName  map[string]*tool
	skipped []string // the names of tools that the model cannot be offered
	// searched is set if the request relies on Anthropic's tool search to find
	// its deferred tools. drayman cannot run that search, so it offers all of
	// them.
	searched bool
}

type tool struct {
	chat.Tool
	deferred  bool // not offered until a message refers to it
	withdrawn bool
}

// declare reads the definition of a tool. It returns nil for one that the model cannot be offered.
func (b *toolbox) declare(o *object) *tool {
	kind := o.field("type").text()
	t := &tool{deferred: o.field("defer_loading").flag()}
	builtin, known := builtinTool(kind)
	switch {
	case kind == "" || kind == "custom":
		t.Name = o.field("name").toolName()
		t.Description = o.field("description").text()
		t.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		if schema := o.field("input_schema").object(); schema.exists() {
			t.Parameters = schema.raw
		}
	case known:
		t.Tool = builtin
		t.Name = o.field("name").toolName()
	default:
		b.searched = b.searched || strings.HasPrefix(kind, "tool_search_tool_")
		b.skipped = append(b.skipped, o.field("name").text())
		o.ignore("tools." + kind)
		return nil
	}
	direct := func(caller value) bool { return caller.text() == "direct" }
	if callers := o.field("allowed_callers").list(); len(callers) > 0 && !slices.ContainsFunc(callers, direct) {
		// Only hosted code may call this tool, and none runs here.
		b.skipped = append(b.skipped, t.Name)
		o.ignore("tools." + t.Name)
		return nil
	}
	t.Strict = o.field("strict").flag()
	description := []string{t.Description}
	for _, example := range o.field("input_examples").list() {
		description = append(description, "Example input: "+example.compact())
	}
	t.Description = strings.Join(description, "\n")
	o.accept("eager_input_streaming") // arguments are always streamed as they come
	o.ignoreRest("tools.")
	return b.put(t)
}

// put adds a tool, or replaces an earlier one of the same name in place.
func (b *toolbox) put(t *tool) *tool {
	if earlier := b.byName[t.Name]; earlier != nil {
		*earlier = *t
		return earlier
	}
	if b.byName == nil {
		b.byName = map[string]*tool{}
	}
	b.byName[t.Name] = t
	b.all = append(b.all, t)
	return t
}

// load offers a deferred tool from now on. An unknown name does nothing, because a replayed conversation may
// speak of tools that its client has since dropped.
func (b *toolbox) load(name string) {
	if t := b.byName[name]; t != nil {
		t.deferred = false
	}
}

// change applies a tool_addition or tool_removal block.
func (b *toolbox) change(block *object) {
	var t *tool
	target := block.field("tool").object()
	switch kind := target.field("type").name(); kind {
	case "tool_definition":
		t = b.declare(target.field("definition").object())
	case "tool_reference":
		t = b.byName[target.field("name").name()]
	default:
		block.ignore("tools." + kind)
	}
	if t != nil {
		t.deferred = false
		t.withdrawn = block.field("type").text() == "tool_removal"
	}
}

func (b *toolbox) offered() (tools []chat.Tool) {
	for _, t := range b.all {
		if !t.withdrawn && (!t.deferred || b.searched) {
			tools = append(tools, t.Tool)
		}
	}
	return tools
}

// readToolChoice decides which tools the model is offered, and whether it must
// call one.
func (d *decoder) readToolChoice(o *object) {
	var kind, name string
	if o.exists() {
		kind = o.field("type").oneOf("auto", "any", "tool", "none")
	}
	if kind == "tool" {
		name = o.field("name").name()
		d.tools.load(name)
	}
	single := o.field("disable_parallel_tool_use").flag()
	o.ignoreRest("tool_choice.")
	d.draft.Tools = d.tools.offered()
	switch {
	case kind == "tool" && slices.ContainsFunc(d.draft.Tools, func(t chat.Tool) bool { return t.Name == name }):
		d.draft.ToolChoice = chat.ChooseTool(name)
	case kind == "tool" && slices.Contains(d.tools.skipped, name):
		o.refuse("names the tool %.100q, which only Anthropic's own service can run; choose a tool of your own", name)
	case kind == "tool":
		o.refuse(`names the tool %.100q, which is not offered; add it to "tools"`, name)
	case kind == "any" && len(d.draft.Tools) == 0:
		o.refuse(`asks for a call, but there is no tool that the model can call; add one of your own to "tools"`)
	case len(d.draft.Tools) == 0: // some workers refuse a choice without tools
		return
	case kind == "any":
		d.draft.ToolChoice = "required"
	case kind != "":
		d.draft.ToolChoice = kind
	}
	if single {
		d.draft.ParallelCalls = new(false)
	}
}
