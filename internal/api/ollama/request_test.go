package ollama

import (
	"strings"
	"testing"

	"drayman/internal/chat"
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
		var messages []chat.Message
		for role := range strings.FieldsSeq(c.roles) {
			messages = append(messages, chat.Message{Role: role, Content: chat.Say("text")})
		}
		var left []string
		for _, m := range shorten(messages, c.keep) {
			left = append(left, m.Role)
		}
		if got := strings.Join(left, " "); got != c.want {
			t.Errorf("%s at %v: got %q, want %q", c.roles, c.keep, got, c.want)
		}
	}
}

func TestToolCallThatIsCutShort(t *testing.T) {
	o := output{work: &work{}}
	o.choice().Calls = []chat.Call{{Arguments: `{"a":1}`}, {Arguments: `{"a":`}}
	if _, err := o.toolCalls(); err == nil {
		t.Error("broken arguments passed")
	}
	o.choice().Reason = chat.Length
	if calls, err := o.toolCalls(); err != nil || len(calls) != 1 {
		t.Errorf("at the limit: %v, %v", calls, err)
	}
}

func TestEveryRoutesLogprobsAreRead(t *testing.T) {
	const token = `{"token":"a","logprob":-2,"top_logprobs":[{"token":"b","logprob":-1},{"token":"a","logprob":-2}]}`
	for route, chunk := range map[string]string{
		"chat":   `{"choices":[{"delta":{"content":"a"},"logprobs":{"content":[` + token + `]},"finish_reason":"length"}]}`,
		"infill": `{"content":"a","completion_probabilities":[` + token + `],"stop_type":"limit"}`,
		"completions": `{"choices":[{"text":"a","finish_reason":"length",
			"logprobs":{"tokens":["a"],"token_logprobs":[-2],"top_logprobs":[{"a":-2,"b":-1}]}}]}`,
	} {
		o := output{work: &work{}, request: &writing{Logprobs: true, TopLogprobs: 1}}
		o.read([]byte(chunk))
		l := o.take()
		got := *l.Response + " " + string(o.choice().Reason) + " " + string(chat.Marshal(l.Logprobs))
		if want := `a length [{"token":"a","logprob":-2,"top_logprobs":[{"token":"b","logprob":-1}]}]`; got != want {
			t.Errorf("%s: got %s", route, got)
		}
	}
}
