package ollama

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/core/modelfile"
	"drayman/internal/text/rawjson"
)

const maxTopLogprobs = 20

var thinkingLevels = []string{"minimal", "low", "medium", "high", "xhigh", "max"}

// writing holds the fields common to /api/chat and /api/generate.
type writing struct {
	common
	Stream      *bool                      `json:"stream"`
	Format      json.RawMessage            `json:"format"`
	Options     map[string]json.RawMessage `json:"options"`
	Think       any                        `json:"think"`
	Logprobs    bool                       `json:"logprobs"`
	TopLogprobs int                        `json:"top_logprobs"`
	RenderOnly  bool                       `json:"_debug_render_only"`
}

type chatRequest struct {
	writing
	Messages []message `json:"messages"`
	Tools    []tool    `json:"tools"`
}

type generateRequest struct {
	writing
	Prompt   string   `json:"prompt"`
	Suffix   string   `json:"suffix"`
	System   string   `json:"system"`
	Template string   `json:"template"`
	Context  []int    `json:"context"`
	Raw      bool     `json:"raw"`
	Images   []string `json:"images"`
}

type message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Thinking   string     `json:"thinking,omitempty"`
	Images     []string   `json:"images,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolName   string     `json:"tool_name,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type tool struct {
	Function chat.Tool `json:"function"`
}

type toolCall struct {
	ID       string `json:"id,omitempty"`
	Function struct {
		Index     int             `json:"index"`
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func (r *writing) streams() bool { return r.Stream == nil || *r.Stream }

// check validates the fields that do not depend on the route.
func (r *writing) check() error {
	level, named := r.Think.(string)
	_, switched := r.Think.(bool)
	switch {
	case r.RenderOnly:
		return badRequest(`drayman has no "_debug_render_only"; send the messages to /apply-template to see their prompt`)
	case r.TopLogprobs < 0 || r.TopLogprobs > maxTopLogprobs:
		return badRequest(`"top_logprobs" must be from 0 to %d`, maxTopLogprobs)
	case r.Think != nil && !switched && (!named || !slices.Contains(thinkingLevels, level)):
		return badRequest(`"think" must be true, false or a level such as "low", "medium" or "high"`)
	case !r.anyJSON() && r.schema() == nil && !slices.Contains([]string{"", "null", `""`}, string(r.Format)):
		return badRequest(`"format" must be "json" or a JSON schema, not %.40s`, r.Format)
	}
	return nil
}

func (r *writing) anyJSON() bool { return strings.EqualFold(string(r.Format), `"json"`) }

// schema returns the JSON schema in "format", or nil. The bytes are unchanged,
// because the order of the properties sets their order in the answer.
func (r *writing) schema() json.RawMessage {
	if len(r.Format) == 0 || r.Format[0] != '{' {
		return nil
	}
	return r.Format
}

// format is the `response_format` of a call, or nil.
func (r *writing) format() any {
	switch {
	case r.anyJSON():
		return chat.AnyJSON()
	case r.schema() != nil:
		return chat.JSONSchema("reply", r.schema())
	}
	return nil
}

// candidates is how many of the likeliest tokens a worker is asked for. It is never zero, which llama-server
// takes to mean no log probabilities at all.
func (r *writing) candidates() int { return max(r.TopLogprobs, 1) }

// fields returns the fields to send to the worker on any route, and the names
// of the options that have no effect.
func (r *writing) fields() (fields object, unused []string, err error) {
	if err := r.check(); err != nil {
		return nil, nil, err
	}
	fields, unused, err = modelfile.Fields(r.Options)
	if err != nil {
		return nil, nil, badRequest("the option %v", err)
	}
	fields["stream"] = r.streams()
	if r.streams() {
		fields["stream_options"] = object{"include_usage": true}
	}
	return fields, unused, nil
}

// draft starts a chat request from the fields. The caller adds the messages and
// tools.
func (r *writing) draft(fields object) chat.Draft {
	d := chat.Draft{Format: r.format()}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		d.Options = append(d.Options, rawjson.Edit{Key: key, Value: string(chat.Marshal(fields[key]))})
	}
	if r.Logprobs {
		d.Logprobs, d.TopLogprobs = true, r.candidates()
	}
	switch think := r.Think.(type) {
	case bool:
		d.Thinking = &think
	case string:
		d.Thinking, d.Effort = new(true), think
		// Some servers take the level only as an argument of the template.
		d.Options = append(d.Options, rawjson.Edit{Key: "chat_template_kwargs", Value: `{"reasoning_effort":` + strconv.Quote(think) + "}"})
	}
	return d
}

func (r *chatRequest) tools() ([]chat.Tool, error) {
	var tools []chat.Tool
	for i, t := range r.Tools {
		if t.Function.Name == "" {
			return nil, badRequest(`tool %d has no "function" with its name and parameters`, i+1)
		}
		if parameters := string(t.Function.Parameters); parameters == "" || parameters == "null" {
			t.Function.Parameters = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		tools = append(tools, t.Function)
	}
	return tools, nil
}
