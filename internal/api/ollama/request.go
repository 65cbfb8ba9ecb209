package ollama

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"drayman/internal/engine"
	"drayman/internal/modelfile"
)

const maxTopLogprobs = 20

// writing is what requests for text share.
type writing struct {
	common
	Stream      *bool                      `json:"stream"`
	Format      json.RawMessage            `json:"format"`
	Options     map[string]json.RawMessage `json:"options"`
	Think       any                        `json:"think"`
	Logprobs    bool                       `json:"logprobs"`
	TopLogprobs int                        `json:"top_logprobs"`
}

type chatRequest struct {
	writing
	Messages []message         `json:"messages"`
	Tools    []json.RawMessage `json:"tools"`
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

type toolCall struct {
	ID       string `json:"id,omitempty"`
	Function struct {
		Index     int             `json:"index"`
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func (r *writing) streams() bool { return r.Stream == nil || *r.Stream }

// body returns all of a call on the route but its prompt.
func (r *writing) body(route engine.Route, onLlama bool) (object, error) {
	body, _, err := modelfile.Fields(r.Options)
	if err != nil {
		return nil, badRequest("the option %v", err)
	}
	if body["stream"] = r.streams(); r.streams() {
		body["stream_options"] = object{"include_usage": true}
	}
	switch top := max(r.TopLogprobs, 1); { // llama-server takes none for no log probabilities at all
	case r.TopLogprobs < 0 || r.TopLogprobs > maxTopLogprobs:
		return nil, badRequest(`"top_logprobs" must be from 0 to %d`, maxTopLogprobs)
	case !r.Logprobs:
	case route == engine.Chat:
		body["logprobs"], body["top_logprobs"] = true, top
	case onLlama:
		body["n_probs"] = top
	default:
		body["logprobs"] = top
	}
	return body, cmp.Or(r.addFormat(body, onLlama && route != engine.Chat), r.addThink(body, route))
}

// addFormat keeps a schema's bytes, because the order of its properties is that of the answer.
func (r *writing) addFormat(body object, native bool) error {
	switch format := string(r.Format); {
	case format == "" || format == "null" || format == `""`:
	case strings.EqualFold(format, `"json"`) && native:
		body["json_schema"] = object{"type": "object"}
	case strings.EqualFold(format, `"json"`):
		body["response_format"] = object{"type": "json_object"}
	case format[0] != '{':
		return badRequest(`"format" must be "json" or a JSON schema, not %.40s`, format)
	case native:
		body["json_schema"] = r.Format
	default:
		body["response_format"] = object{"type": "json_schema", "json_schema": object{"name": "reply", "schema": r.Format}}
	}
	return nil
}

func (r *writing) addThink(body object, route engine.Route) error {
	var arguments object
	switch think := r.Think.(type) {
	case nil:
		return nil
	case bool:
		arguments = object{"enable_thinking": think}
	case string:
		if slices.Contains([]string{"minimal", "low", "medium", "high", "xhigh", "max"}, think) {
			arguments = object{"enable_thinking": true, "reasoning_effort": think}
		}
	}
	if arguments == nil {
		return badRequest(`"think" must be true, false or a level such as "low", "medium" or "high"`)
	}
	if route == engine.Chat {
		body["chat_template_kwargs"] = arguments
	}
	return nil
}

// conversation puts messages in OpenAI's form.
func conversation(messages []message) ([]object, error) {
	var out []object
	var open []toolCall // those that no result has answered
	calls := 0
	for i, m := range messages {
		role := strings.ToLower(m.Role)
		if role == "" {
			return nil, badRequest(`message %d has no "role"; give it system, user, assistant or tool`, i+1)
		}
		content, err := m.content()
		if err != nil {
			return nil, badRequest("message %d: %v", i+1, err)
		}
		next := object{"role": role, "content": content}
		if m.Thinking != "" {
			next["reasoning_content"] = m.Thinking
		}
		if len(m.ToolCalls) > 0 {
			open = slices.Clone(m.ToolCalls)
			next["tool_calls"] = identify(open, calls)
			calls += len(open)
		}
		if role == "tool" {
			open = m.answer(next, open)
		}
		out = append(out, next)
	}
	return out, nil
}

// identify gives ids, which Ollama does without, to calls, and returns them in OpenAI's form.
func identify(calls []toolCall, before int) (out []object) {
	for i := range calls {
		c := &calls[i]
		c.ID = cmp.Or(c.ID, fmt.Sprintf("call%05d", before+i)) // Mistral's templates insist on nine characters
		arguments := "{}"
		if raw := c.Function.Arguments; raw != nil && json.Unmarshal(raw, &arguments) != nil { // some clients send text already
			arguments = string(raw)
		}
		out = append(out, object{"id": c.ID, "type": "function", "function": object{"name": c.Function.Name, "arguments": arguments}})
	}
	return out
}

// answer ties a tool's result to its call: by id, else by name, else in order. It returns the calls that are left.
func (m message) answer(out object, open []toolCall) []toolCall {
	id, name := m.ToolCallID, m.ToolName
	at := slices.IndexFunc(open, func(c toolCall) bool { return c.ID == id })
	if at < 0 {
		at = max(slices.IndexFunc(open, func(c toolCall) bool { return c.Function.Name == name }), 0)
	}
	if at < len(open) {
		id, name = open[at].ID, cmp.Or(name, open[at].Function.Name)
		open = slices.Delete(open, at, at+1)
	}
	if out["tool_call_id"] = id; name != "" {
		out["name"] = name
	}
	return open
}

func (m message) content() (any, error) {
	if len(m.Images) == 0 {
		return m.Content, nil
	}
	var parts []object
	for i, text := range m.Images {
		if head, rest, ok := strings.Cut(text, ";base64,"); ok && strings.HasPrefix(head, "data:") {
			text = rest
		}
		data, err := base64.StdEncoding.DecodeString(text)
		if err != nil || len(data) == 0 {
			return nil, fmt.Errorf("image %d is not base64; send the file's bytes in base64, not its path or address", i+1)
		}
		text = base64.StdEncoding.EncodeToString(data) // without the line breaks of base64(1)
		switch kind := http.DetectContentType(data); {
		case kind == "audio/wave": // Ollama takes sound in the same list
			parts = append(parts, object{"type": "input_audio", "input_audio": object{"data": text, "format": "wav"}})
		case !strings.HasPrefix(kind, "image/"):
			kind = "image/jpeg" // workers go by the bytes, but want an image's label
			fallthrough
		default:
			parts = append(parts, object{"type": "image_url", "image_url": object{"url": "data:" + kind + ";base64," + text}})
		}
	}
	return append(parts, object{"type": "text", "text": m.Content}), nil
}

// tools fills in the type, which Ollama does not ask for.
func (r *chatRequest) tools() ([]object, error) {
	var out []object
	for i, raw := range r.Tools {
		var tool struct{ Function json.RawMessage }
		if json.Unmarshal(raw, &tool) != nil || !bytes.HasPrefix(tool.Function, []byte("{")) {
			return nil, badRequest(`tool %d has no "function" with its name and parameters`, i+1)
		}
		out = append(out, object{"type": "function", "function": tool.Function})
	}
	return out, nil
}

// shorten drops the oldest turns, but no system message, until about keep of the text is left. It returns
// nil if there is only the last turn.
func shorten(messages []object, keep float64) []object {
	sizes, total := make([]int, len(messages)), 0
	for i, m := range messages {
		text, _ := m["content"].(string)
		sizes[i] = len(text) + 32 // for the template's own words
		total += sizes[i]
	}
	cut, dropped := 0, 0
	for i, m := range messages {
		if m["role"] == "user" && dropped > 0 { // where a turn starts, so that no tool's result loses its call
			if cut = i; float64(total-dropped) <= keep*float64(total) {
				break
			}
		}
		if m["role"] != "system" {
			dropped += sizes[i]
		}
	}
	if cut == 0 {
		return nil
	}
	system := slices.DeleteFunc(slices.Clone(messages[:cut]), func(m object) bool { return m["role"] != "system" })
	return append(system, messages[cut:]...)
}
