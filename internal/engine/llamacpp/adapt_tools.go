package llamacpp

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// The values of `tool_choice` that llama-server knows.
const (
	chooseAuto     = "auto"
	chooseNone     = "none"
	chooseRequired = "required"
)

// tool is a function that the request offers.
type tool struct {
	name string
	text []byte
}

// tools reduces the request to what llama-server understands: function tools only, and a `tool_choice` of "auto",
// "none" or "required". llama-server would treat any other choice as "auto".
func (a *adapter) tools() error {
	if len(rawjson.Items(a.body.raw("functions"))) > 0 || a.body.get("function_call").IsObject() {
		return badRequest("`functions` and `function_call` are not supported; use `tools` and `tool_choice`")
	}
	offered, err := a.functions()
	if err != nil {
		return err
	}
	offered, choice, err := a.choose(offered)
	if err != nil {
		return err
	}
	if len(offered) == 0 {
		if choice == chooseRequired {
			return badRequest("`tool_choice` requires a call, but `tools` offers no function; add one, or choose \"auto\"")
		}
		a.body.remove("tools", "tool_choice")
		return nil
	}
	if choice == chooseAuto && a.body.has("response_format") {
		if t, err := a.probe(); err == nil && t.tools { // enableCalls reports the error
			offered, err = a.withAnswerTool(offered)
			if err != nil {
				return err
			}
			choice = chooseRequired
		}
	}
	texts := make([][]byte, len(offered))
	for i, t := range offered {
		texts[i] = t.text
	}
	a.body.setItems("tools", texts)
	if a.body.has("tool_choice") || choice != chooseAuto {
		a.body.setText("tool_choice", rawjson.Quote(choice))
	}
	if choice == chooseNone {
		return nil
	}
	return a.enableCalls(choice)
}

// functions returns the function tools, with schemas that llama-server can enforce.
func (a *adapter) functions() (offered []tool, err error) {
	for i, text := range rawjson.Items(a.body.raw("tools")) {
		entry, err := parseObject(text)
		if err != nil {
			return nil, badRequest("`tools[%d]` must be an object: %v", i, err)
		}
		switch kind := cmp.Or(entry.get("type").Str, "function"); kind {
		case "function":
		case "custom":
			return nil, badRequest("`tools[%d]` is a custom tool, which llama.cpp cannot call in a chat completion; "+
				"offer it as a function, or use /v1/responses", i)
		default: // A hosted tool, such as web search, which no local model has.
			a.ignore("tools." + kind)
			continue
		}
		function, _ := parseObject(entry.raw("function")) // Whatever else it is, it has no name.
		function.removeNulls()
		name := function.get("name").Str
		if name == "" {
			return nil, badRequest("`tools[%d]` needs a `function` with a `name`", i)
		}
		// OpenAI enforces the schema only for a strict tool, so unenforced keywords are reported only for those.
		parameters, err := a.schema("tools", fmt.Sprintf("tool %.80q", name), function.raw("parameters"),
			`{"type":"object","properties":{}}`, function.is("strict", "true"))
		if err != nil {
			return nil, err
		}
		function.set("parameters", parameters)
		entry.setText("type", `"function"`)
		entry.set("function", function.text())
		offered = append(offered, tool{name, entry.text()})
	}
	return offered, nil
}

// choose returns the tools that `tool_choice` allows, and the choice among them as one word.
func (a *adapter) choose(offered []tool) (allowed []tool, choice string, err error) {
	given := a.body.get("tool_choice")
	switch given.Get("type").Str {
	case "function":
		choice = chooseRequired
		allowed, err = selectTools(offered, []gjson.Result{given})
		a.body.setText("parallel_tool_calls", "false") // A named choice asks for exactly one call.
	case "allowed_tools":
		choice = cmp.Or(given.Get("allowed_tools.mode").Str, chooseAuto)
		allowed, err = selectTools(offered, given.Get("allowed_tools.tools").Array())
	default:
		allowed, choice = offered, cmp.Or(given.String(), chooseAuto)
	}
	if err == nil && choice != chooseAuto && choice != chooseNone && choice != chooseRequired {
		err = badRequest("`tool_choice` cannot be %.80s; use \"auto\", \"none\", \"required\", a function or allowed_tools", given.Raw)
	}
	return allowed, choice, err
}

// selectTools returns the tools that the references name, in the order in which they are offered.
func selectTools(offered []tool, references []gjson.Result) ([]tool, error) {
	wanted := map[string]bool{}
	for _, t := range offered {
		wanted[t.name] = false
	}
	for _, reference := range references {
		name := cmp.Or(reference.Get("function.name").Str, reference.Get("name").Str)
		if _, known := wanted[name]; !known {
			return nil, badRequest("`tool_choice` names the function %.80q, which is not in `tools`; add it there, or name another", name)
		}
		wanted[name] = true
	}
	return slices.DeleteFunc(offered, func(t tool) bool { return !wanted[t.name] }), nil
}

// enableCalls checks that the chat template supports tools, and forces a call if choice requires one.
func (a *adapter) enableCalls(choice string) error {
	t, err := a.probe()
	switch {
	case err != nil:
		return err
	case !t.tools && choice == chooseRequired:
		return badRequest("`tool_choice` requires a call, but this model's chat template has no place for tools; " +
			"use a model that has one, or give this one a template with `--chat-template-file` in its `args`")
	case !t.tools:
		a.ignore("tools")
	case choice == chooseRequired:
		// The reply is a call, so there is no text for a format to shape. llama-server would drop the call instead.
		a.body.remove("response_format")
		if !t.thinks || a.body.get("chat_template_kwargs").Get("enable_thinking").Raw == "false" {
			a.beginCall(t.callOpening)
		}
	}
	return nil
}

// beginCall writes the opening of a call for the model. By itself, "required" only keeps the model from
// stopping before it has made a call, so it may write prose up to the limit. A model that is to think first
// has to be left to begin the call itself.
func (a *adapter) beginCall(opening string) {
	messages := rawjson.Items(a.body.raw("messages"))
	if opening == "" || len(messages) == 0 || gjson.GetBytes(messages[len(messages)-1], "role").Str == chat.Assistant {
		return
	}
	messages = append(messages, chat.Marshal(chat.Message{Role: chat.Assistant, Content: chat.TextContent(opening)}))
	a.body.set("messages", rawjson.Array(messages...))
	a.body.setText("continue_final_message", "true")
	a.body.setText("add_generation_prompt", "false")
}
