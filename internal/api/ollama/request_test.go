package ollama

import (
	"strings"
	"testing"
)

func TestShortenKeepsSystemMessagesAndWholeTurns(t *testing.T) {
	for _, c := range []struct {
		roles string
		keep  float64
		want  string
	}{
		{"system user assistant user assistant user", 0.9, "system user assistant user"},
		{"system user assistant user assistant user", 0.1, "system user"},
		{"user assistant tool assistant user assistant tool", 0.9, "user assistant tool"},
		{"system user assistant tool", 0.1, ""},
	} {
		var messages []object
		for role := range strings.FieldsSeq(c.roles) {
			messages = append(messages, object{"role": role, "content": "text"})
		}
		var left []string
		for _, m := range shorten(messages, c.keep) {
			left = append(left, m["role"].(string))
		}
		if got := strings.Join(left, " "); got != c.want {
			t.Errorf("%s at %v: got %q, want %q", c.roles, c.keep, got, c.want)
		}
	}
}

func TestToolCallThatIsCutShort(t *testing.T) {
	o := output{work: &work{}, calls: []*toolCall{{}, {}}}
	o.calls[0].Function.Arguments, o.calls[1].Function.Arguments = []byte(`{"a":1}`), []byte(`{"a":`)
	if calls, err := o.toolCalls(true); err != nil || len(calls) != 1 {
		t.Errorf("at the limit: %v, %v", calls, err)
	}
	if _, err := o.toolCalls(false); err == nil {
		t.Error("broken arguments passed")
	}
}
