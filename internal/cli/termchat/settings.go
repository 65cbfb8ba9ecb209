package termchat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/core/chat"
	"drayman/internal/core/modelfile"
	"drayman/internal/text/suggest"
)

// Settings are what flags and /set can change.
type Settings struct {
	System       string
	HideThinking bool
	Verbose      bool

	effort     string // the request's reasoning_effort; empty leaves it to the model
	jsonOnly   bool
	parameters map[string]json.RawMessage // by Ollama's names
}

// SetThink takes true, false or a level of effort.
func (s *Settings) SetThink(level string) error {
	level = strings.ToLower(level)
	switch level {
	case "true", "on", "":
		s.effort = "medium"
	case "false", "off":
		s.effort = "none"
	case "low", "medium", "high":
		s.effort = level
	default:
		return fmt.Errorf("thinking is true, false, low, medium or high, not %.40q", level)
	}
	return nil
}

// SetFormat takes "json", or nothing for free text.
func (s *Settings) SetFormat(format string) error {
	if format != "" && !strings.EqualFold(format, "json") {
		return fmt.Errorf("the only format is json, not %.40q", format)
	}
	s.jsonOnly = format != ""
	return nil
}

// SetParameter sets a sampling parameter, by Ollama's name or OpenAI's. Only `stop` takes several values.
func (s *Settings) SetParameter(name string, values ...string) error {
	name = strings.ToLower(name)
	if own := modelfile.Parameter(name); own != "" {
		name = own
	}
	names := modelfile.Parameters()
	switch {
	case name == "num_ctx":
		return errors.New("the server sets the context, and enlarges it when a conversation needs that; to fix it, give the model a `context` in drayman.yaml")
	case !slices.Contains(names, name):
		return fmt.Errorf("there is no parameter %.40q%s; the parameters are %s", name, suggest.Hint(name, names), strings.Join(names, ", "))
	}
	raw := json.RawMessage(strings.Join(values, " "))
	if name == "stop" {
		raw = chat.Marshal(values)
	} else if strings.HasPrefix(string(raw), ".") { // JSON insists on 0.5
		raw = append([]byte("0"), raw...)
	}
	one := map[string]json.RawMessage{name: raw}
	if _, _, err := modelfile.Fields(one); err != nil {
		return err
	}
	if s.parameters == nil {
		s.parameters = map[string]json.RawMessage{}
	}
	maps.Copy(s.parameters, one)
	return nil
}

// fields returns the settings as fields of a chat completion.
func (s *Settings) fields() map[string]any {
	fields, _, _ := modelfile.Fields(s.parameters) // SetParameter has checked each
	if s.effort != "" {
		fields["reasoning_effort"] = s.effort
	}
	if s.jsonOnly {
		fields["response_format"] = map[string]string{"type": "json_object"}
	}
	return fields
}

// maxTokens is zero if there is no limit.
func (s *Settings) maxTokens() int {
	limit, _ := s.fields()["max_tokens"].(int)
	return limit
}
