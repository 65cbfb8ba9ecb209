package llamacpp

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// fieldTypes are the types that fields may have. In place of a value of another type, llama-server would
// use its default and say nothing.
var fieldTypes = map[string][]string{
	"temperature": {aNumber}, "top_p": {aNumber}, "frequency_penalty": {aNumber}, "presence_penalty": {aNumber},
	"max_tokens": {aNumber}, "max_completion_tokens": {aNumber}, "best_of": {aNumber},
	"thinking_budget_tokens": {aNumber}, "reasoning_budget_tokens": {aNumber}, "reasoning_effort": {aString},
	"stop": {aString, aList}, "logit_bias": {anObject, aList}, "modalities": {aList}, "chat_template_kwargs": {anObject},
	"tools": {aList}, "tool_choice": {aString, anObject}, "parallel_tool_calls": {aBoolean},
	"response_format": {anObject}, "json_schema": {anObject},
}

// hints are OpenAI's fields that a correct reply does not depend on, and that llama-server has no use for.
var hints = []string{
	"audio", "metadata", "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
	"safety_identifier", "store", "user", "verbosity", "web_search_options",
}

// wholeContext replaces the -1 with which a penalty asks to look at the whole context, and which newer builds
// refuse. llama-server sets memory aside for this many tokens, so it cannot be just any large number.
const wholeContext = "131072"

var (
	// grammarToken finds the repetitions of a grammar. It also matches literals, classes and comments, so as to step over them.
	grammarToken  = regexp.MustCompile(`(?s)"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|#[^\r\n]*|\{((?:#[^\r\n]*|[\d\s,])*)\}`)
	grammarFiller = regexp.MustCompile(`#[^\r\n]*|\s`)
)

// adapter rewrites one request.
type adapter struct {
	body    *object
	ignored []string
	probe   func() (template, error)

	laterSystem bool // a system or developer message is not the first message
	schemas     schemaRewriter
}

// adapt rewrites a chat completion so that llama-server does what its fields ask for. What cannot be done is
// refused with an *engine.Refusal, and what makes no difference is added to Ignored. A request that needs none
// of this keeps its bytes. probe is called only if the request depends on the chat template, and its error is
// returned as it is.
func adapt(req chat.Request, probe func() (template, error)) (chat.Request, error) {
	a := &adapter{probe: sync.OnceValues(probe)}
	req, err := a.apply(req, a.checkFields, a.checkOutput, a.messages, a.checkGrammar, a.format, a.reasoning, a.tools)
	if err != nil || !a.laterSystem {
		return req, err
	}
	t, err := a.probe()
	if err == nil && !t.laterSystem {
		req, _ = req.FoldSystem()
	}
	return req, err
}

// adaptText is adapt for a text completion.
func adaptText(req chat.Request) (chat.Request, error) {
	a := &adapter{}
	return a.apply(req, a.checkFields, a.checkText, a.checkGrammar, a.format, a.textFormat)
}

// adaptBare is adapt for llama-server's native routes. Their fields already mean what llama-server expects, so only
// the schema and the grammar are checked, because a bad one can crash the worker.
func adaptBare(req *engine.Request) (*engine.Request, error) {
	a := &adapter{}
	return a.applyToJSON(req, a.checkGrammar, func() error {
		const field = "json_schema"
		if typeOf(a.body.raw(field)) != anObject {
			return nil
		}
		schema, err := a.schema(field, "`"+field+"`", a.body.raw(field), "{}", false)
		a.body.set(field, schema)
		return err
	})
}

// applyToJSON is apply for a request that is not a chat. It returns a copy.
func (a *adapter) applyToJSON(req *engine.Request, steps ...func() error) (*engine.Request, error) {
	result, err := a.apply(chat.Request{Body: req.JSON}, steps...)
	copied := *req
	copied.JSON = result.Body
	return &copied, err
}

func (a *adapter) apply(req chat.Request, steps ...func() error) (chat.Request, error) {
	a.body = objectOf(req.Body)
	a.ignored = slices.Clip(req.Ignored)
	for _, step := range steps {
		if err := step(); err != nil {
			return req, err
		}
	}
	req.Ignored = a.ignored
	if !a.body.changed {
		return req, nil
	}
	body, err := rawjson.Parse(a.body.text())
	if err != nil {
		return req, badRequest("the request cannot be passed on: %v", err)
	}
	req.Body = body
	return req, nil
}

func badRequest(format string, args ...any) error {
	return engine.Refuse(http.StatusBadRequest, reason.BadRequest, format, args...)
}

func (a *adapter) ignore(name string) { a.ignored = chat.Ignore(a.ignored, name) }

func (a *adapter) checkFields() error {
	a.body.removeNulls()
	for _, f := range a.body.fields {
		if want, known := fieldTypes[f.key]; known && !slices.Contains(want, typeOf(f.value)) {
			return badRequest("`%s` must be %s, not %s", f.key, strings.Join(want, " or "), typeOf(f.value))
		}
		if slices.Contains(hints, f.key) && string(f.value) != "false" {
			a.ignore(f.key)
		}
	}
	for _, window := range []string{"repeat_last_n", "dry_penalty_last_n"} {
		if a.body.is(window, "-1") {
			a.body.setText(window, wholeContext)
		}
	}
	return nil
}

// checkOutput refuses the fields that ask a chat completion for more than text and tool calls.
func (a *adapter) checkOutput() error {
	for _, modality := range a.body.get("modalities").Array() {
		if modality.Str != "text" {
			return badRequest("`modalities` asks for %.40s, but this model writes only text; for speech, send its reply to /v1/audio/speech",
				modality.Raw)
		}
	}
	if a.body.has("moderation") {
		return badRequest("`moderation` is not supported, because no model checks requests or replies here; leave it out")
	}
	return nil
}

// checkText refuses the fields of a text completion that llama-server takes but does not act on.
func (a *adapter) checkText() error {
	switch {
	case a.body.has("echo") && !a.body.is("echo", "false"):
		return badRequest("`echo` is not supported by llama.cpp; leave it out, and put the prompt before the reply yourself")
	case a.body.has("suffix") && !a.body.is("suffix", `""`):
		return badRequest("`suffix` is not supported by llama.cpp on this route; to fill in between two texts, call /infill")
	case a.body.get("best_of").Num > max(a.body.get("n").Num, 1):
		return badRequest("`best_of` above `n` is not supported by llama.cpp; ask for that many with `n`, and choose among them")
	}
	a.body.remove("echo", "suffix", "best_of")
	return nil
}

// checkGrammar refuses a repetition such as {3,2}, on which llama-server takes memory until it is killed.
func (a *adapter) checkGrammar() error {
	for _, match := range grammarToken.FindAllStringSubmatch(a.body.get("grammar").Str, -1) {
		bounds := grammarFiller.ReplaceAllString(match[1], "")
		var least, most float64
		if n, _ := fmt.Sscanf(bounds, "%f,%f", &least, &most); n == 2 && least > most {
			return badRequest("`grammar` has the repetition {%.40s}, whose first number is above its second; correct one of them", bounds)
		}
	}
	return nil
}

// format turns every way to ask for JSON into a `response_format` with a schema that llama-server can enforce.
// Some builds ignore a format that has no schema.
func (a *adapter) format() error {
	field := "response_format"
	format := a.body.get(field)
	schema := a.body.get("json_schema").Raw // llama-server's own field
	switch kind := format.Get("type").String(); kind {
	case "", "text":
		a.body.remove(field)
		if schema == "" {
			return nil
		}
		field = "json_schema"
	case "json_object", "json_schema":
		for _, path := range []string{"schema", "json_schema.schema"} {
			if given := format.Get(path).Raw; given != "" && given != "null" {
				schema = given
			}
		}
	default:
		return badRequest("`response_format` has the type %.40q; use text, json_object or json_schema", kind)
	}
	if a.body.get("grammar").Str != "" {
		return badRequest("`grammar` and `%s` cannot both shape the reply; leave one out", field)
	}
	rewritten, err := a.schema(field, "`"+field+"`", []byte(cmp.Or(schema, "{}")), `{"type":"object"}`, true)
	if err != nil {
		return err
	}
	a.body.remove("json_schema")
	a.body.setText("response_format", `{"type":"json_schema","json_schema":{"schema":`+string(rewritten)+`}}`)
	return nil
}

// textFormat moves the result of format to the only field in which a text completion takes a schema.
func (a *adapter) textFormat() error {
	if a.body.has("response_format") {
		a.body.setText("json_schema", a.body.get("response_format").Get("json_schema.schema").Raw)
		a.body.remove("response_format")
	}
	return nil
}

// reasoning rewrites the reasoning options into the forms that work on every build: the effort becomes an argument of
// the chat template, and the budget becomes `thinking_budget_tokens`.
func (a *adapter) reasoning() error {
	if budget := a.body.raw("reasoning_budget_tokens"); budget != nil {
		a.body.set("thinking_budget_tokens", budget)
	}
	if a.body.get("chat_template_kwargs").Get("enable_thinking").Bool() {
		if t, err := a.probe(); err != nil {
			return err
		} else if !t.thinks && !t.thinkingSwitch {
			a.ignore("thinking")
		}
	}
	effort := a.body.get("reasoning_effort").Str
	if effort == "" {
		return nil
	}
	t, err := a.probe()
	if err != nil {
		return err
	}
	a.body.remove("reasoning_effort") // Newer builds would let it replace the argument.
	switch {
	case effort == "none":
		if t.thinks && !t.thinkingSwitch && !a.body.has("thinking_budget_tokens") {
			a.body.setText("thinking_budget_tokens", "0")
		}
		if slices.Contains(t.efforts, "low") && !t.thinkingSwitch {
			err = a.templateDefault("reasoning_effort", `"low"`)
		}
		return cmp.Or(err, a.templateDefault("enable_thinking", "false"))
	case len(t.efforts) == 0:
		a.ignore("reasoning_effort")
		return nil
	}
	return a.templateDefault("reasoning_effort", rawjson.Quote(t.nearestEffort(effort)))
}

// templateDefault gives the chat template an argument, as JSON text, unless the request sets it already.
func (a *adapter) templateDefault(name, value string) error {
	const field = "chat_template_kwargs"
	arguments, err := parseObject(a.body.raw(field))
	if err != nil && a.body.has(field) {
		return badRequest("`%s` cannot be read: %v", field, err)
	}
	if typeOf(arguments.raw(name)) == "" {
		arguments.setText(name, value)
		a.body.set(field, arguments.text())
	}
	return nil
}
