package ollama

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/chat"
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
			messages = append(messages, chat.Message{Role: role, Content: chat.TextContent("text")})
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

func TestKeepAliveSpellings(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`0`: 0, `"0"`: 0, `"0m"`: 0, `1.5`: 1500 * time.Millisecond, `"300"`: 5 * time.Minute, `"1h30m"`: 90 * time.Minute,
		`-1`: forever, `"-1"`: forever, `"-1m"`: forever, `1e30`: forever, `"2562047h47m16.854775807s"`: forever,
	} {
		got, err := parseKeepAlive([]byte(text))
		if err != nil || *got != want {
			t.Errorf("%s: got %v and %v, want %v", text, got, err, want)
		}
	}
	for _, text := range []string{`"soon"`, `"1d"`, `true`, `[1]`} {
		if _, err := parseKeepAlive([]byte(text)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestContextHoldsTheConversation(t *testing.T) {
	want := []message{
		{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Grüße, 世界\x00"}, {Role: "assistant"},
		{Role: "user", Content: "ÿ"}, {Role: "assistant", Content: "🙂"},
	}
	turns, err := conversation(want)
	if err != nil {
		t.Fatal(err)
	}
	context := encodeContext(turns)
	if got, err := decodeContext(context); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v and %v", got, err)
	}
	// Some clients keep only the end of a context.
	for cut := range context {
		got, err := decodeContext(context[cut:])
		if err != nil || len(got) > 0 && got[0].Role == "assistant" {
			t.Errorf("without its first %d numbers: got %+v and %v", cut, got, err)
		}
	}
	for _, foreign := range [][]int{{1, 2, 3}, {-1, endOfTurn}, {endOfTurn + 3}} {
		if _, err := decodeContext(foreign); err == nil {
			t.Errorf("%v was accepted", foreign)
		}
	}
	next := generateRequest{System: "Be kind.", Prompt: "Hi"}
	if got := next.messages(want); len(got) != 6 || got[0].Content != "Be kind." {
		t.Errorf("with a new system prompt: got %+v", got)
	}
}
