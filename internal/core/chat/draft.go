package chat

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// The roles of messages.
const (
	System    = "system"
	Developer = "developer"
	User      = "user"
	Assistant = "assistant"
	ToolRole  = "tool"
)

// Draft is what the decoder of an API fills in to build a Request. Zero values are left out of the request.
type Draft struct {
	Messages []Message `json:"messages"`
	Tools    []Tool    `json:"tools,omitempty"`
	// ToolChoice is "auto", "none", "required", or the result of ChooseTool.
	ToolChoice    any   `json:"tool_choice,omitempty"`
	ParallelCalls *bool `json:"parallel_tool_calls,omitempty"`
	// Format is the result of AnyJSON or JSONSchema.
	Format any `json:"response_format,omitempty"`

	MaxTokens   *int     `json:"max_tokens,omitempty"`
	Stop        []string `json:"stop,omitempty"`
	Temperature *float64 `json:"temperature,omitempty"`
	TopP        *float64 `json:"top_p,omitempty"`
	Logprobs    bool     `json:"logprobs,omitempty"`
	TopLogprobs int      `json:"top_logprobs,omitempty"`

	Effort         string `json:"reasoning_effort,omitempty"`
	ThinkingBudget int    `json:"thinking_budget_tokens,omitempty"`
	// Thinking switches reasoning on or off. Nil leaves that to the model.
	Thinking *bool `json:"-"`

	// Options are further fields for the worker: see IsOption.
	Options   []rawjson.Edit `json:"-"`
	Ignored   []string       `json:"-"`
	NamesStop bool           `json:"-"`
}

// Message is one turn of a conversation.
type Message struct {
	Role       string  `json:"role"`
	Content    Content `json:"content"`
	Reasoning  string  `json:"reasoning_content,omitempty"`
	Calls      []Call  `json:"tool_calls,omitempty"`
	ToolCallID string  `json:"tool_call_id,omitempty"`
	Name       string  `json:"name,omitempty"` // of the tool that a result comes from
}

// Content is what a message says. If all of it is text, the worker gets one string, with a line break
// between the parts, because many servers and templates take nothing else.
type Content []Part

// Part is text, or else an image or a sound.
type Part struct {
	Text  string
	Image string // a URL, usually data:
	Audio *Audio
}

// Audio is a sound file.
type Audio struct {
	Data   string `json:"data"` // base64
	Format string `json:"format"`
}

// TextContent returns content that consists of one text part.
func TextContent(text string) Content { return Content{{Text: text}} }

func (p Part) isMedia() bool { return p.Image != "" || p.Audio != nil }

// MarshalJSON implements json.Marshaler.
func (c Content) MarshalJSON() ([]byte, error) {
	if !slices.ContainsFunc(c, Part.isMedia) {
		var text bytes.Buffer
		for i, p := range c {
			if i > 0 {
				text.WriteByte('\n')
			}
			text.WriteString(p.Text)
		}
		return Marshal(text.String()), nil
	}
	parts := make([]object, len(c))
	for i, p := range c {
		switch {
		case p.Image != "":
			parts[i] = object{"type": "image_url", "image_url": object{"url": p.Image}}
		case p.Audio != nil:
			parts[i] = object{"type": "input_audio", "input_audio": p.Audio}
		default:
			parts[i] = object{"type": "text", "text": p.Text}
		}
	}
	return Marshal(parts), nil
}

// Call is a model's call of a tool.
type Call struct {
	ID, Name  string
	Arguments string // JSON text, which a limit on tokens may have cut short
}

// MarshalJSON implements json.Marshaler.
func (c Call) MarshalJSON() ([]byte, error) {
	return []byte(`{"id":` + rawjson.Quote(c.ID) + `,"type":"function","function":{"name":` + rawjson.Quote(c.Name) +
		`,"arguments":` + rawjson.Quote(c.Arguments) + `}}`), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Call) UnmarshalJSON(text []byte) error {
	call := gjson.ParseBytes(text)
	*c = Call{ID: call.Get("id").Str, Name: call.Get("function.name").Str, Arguments: call.Get("function.arguments").Str}
	return nil
}

// Tool is a function that the model may call.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	// Parameters is a JSON schema. It stays text, because the order of its properties is that of the model's answer.
	Parameters json.RawMessage `json:"parameters,omitempty"`
	Strict     bool            `json:"strict,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (t Tool) MarshalJSON() ([]byte, error) {
	type function Tool // without this method
	text, err := marshal(function(t))
	return slices.Concat([]byte(`{"type":"function","function":`), text, []byte("}")), err
}

type object = map[string]any

// ChooseTool is the ToolChoice that makes the model call one tool.
func ChooseTool(name string) any { return object{"type": "function", "function": object{"name": name}} }

// AnyJSON is the Format of a reply that is any JSON object.
func AnyJSON() any { return object{"type": "json_object"} }

// JSONSchema is the Format of a reply that fits a schema.
func JSONSchema(name string, schema json.RawMessage) any {
	return object{"type": "json_schema", "json_schema": object{"name": name, "schema": schema}}
}

// options are the fields of a chat completion that servers of local models take on every route.
var options = []string{
	"top_k", "min_p", "typical_p", "top_n_sigma", "seed", "samplers", "logit_bias", "ignore_eos", "min_keep", "stop",
	"presence_penalty", "frequency_penalty", "repeat_penalty", "repetition_penalty", "repeat_last_n",
	"dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers",
	"xtc_probability", "xtc_threshold", "dynatemp_range", "dynatemp_exponent", "mirostat", "mirostat_tau", "mirostat_eta",
	"chat_template_kwargs", "cache_prompt", "lora", "grammar", "thinking_budget_tokens", "reasoning_budget_tokens",
}

// IsOption reports whether a field that a wire format does not define is meant for the worker. Callers and
// a model's `defaults` use these on any route.
func IsOption(key string) bool { return slices.Contains(options, key) }

// Request returns the finished request. It fails if a schema or an option is not valid JSON.
func (d Draft) Request() (Request, error) {
	text, err := marshal(d)
	if err != nil {
		return Request{}, err
	}
	body, err := rawjson.Parse(text)
	if err == nil && len(d.Options) > 0 {
		body, err = rawjson.Parse(body.With(d.Options...))
	}
	if err != nil {
		return Request{}, err
	}
	r := Request{Body: body, Ignored: d.Ignored, NamesStop: d.NamesStop}
	if d.Thinking != nil {
		r = r.WithTemplateDefault("enable_thinking", string(Marshal(*d.Thinking)))
	}
	return r, nil
}

// WithTemplateDefault gives the chat template an argument, as JSON text, unless the request sets it already.
func (r Request) WithTemplateDefault(name, value string) Request {
	arguments, err := rawjson.Parse(r.Body.Raw("chat_template_kwargs"))
	if err != nil {
		arguments = rawjson.Empty()
	}
	if arguments.Raw(name) != nil {
		return r
	}
	return r.With(rawjson.Edit{Key: "chat_template_kwargs", Value: string(arguments.With(rawjson.Edit{Key: name, Value: value}))})
}

// Marshal encodes a value that cannot fail to encode. The value must not contain unvalidated raw JSON.
func Marshal(v any) []byte {
	text, _ := marshal(v)
	return text
}

// marshal leaves <, > and & as they are, which are common in code.
func marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
