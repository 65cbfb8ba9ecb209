package responses

import (
	"bytes"
	"encoding/json"

	"drayman/internal/core/chat"
)

// token is one token and its log probability.
type token struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

// logprob is a chosen token, with the most likely alternatives.
type logprob struct {
	token
	Top []token `json:"top_logprobs"`
}

// readLogprobs fills in the lists that chat completions may leave null, and Responses may not.
func readLogprobs(entries []chat.Logprob) (logprobs []logprob) {
	for _, entry := range entries {
		var l logprob
		if json.Unmarshal(entry, &l) != nil {
			continue
		}
		l.fillBytes()
		l.Top = orEmpty(l.Top)
		for i := range l.Top {
			l.Top[i].fillBytes()
		}
		logprobs = append(logprobs, l)
	}
	return logprobs
}

func (t *token) fillBytes() {
	if t.Bytes != nil {
		return
	}
	t.Bytes = make([]int, len(t.Token))
	for i := range len(t.Token) {
		t.Bytes[i] = int(t.Token[i])
	}
}

// logprobsOfText returns the logprobs of a whole reply without those of its reasoning and its calls.
func logprobsOfText(choice chat.Choice) []logprob {
	all := readLogprobs(choice.Logprobs)
	if len(choice.Reasoning) == 0 && len(choice.Calls) == 0 {
		return all
	}
	var written []byte
	ends := make([]int, len(all))
	for i, l := range all {
		for _, b := range l.Bytes {
			written = append(written, byte(b))
		}
		ends[i] = len(written)
	}
	// The reasoning may quote the answer, so the search begins after it.
	start := 0
	if at := bytes.Index(written, choice.Reasoning); at >= 0 {
		start = at + len(choice.Reasoning)
	}
	at := bytes.Index(written[start:], choice.Text)
	if at < 0 {
		return all
	}
	start += at
	var ofText []logprob
	for i, l := range all {
		if ends[i] > start && ends[i]-len(l.Bytes) < start+len(choice.Text) {
			ofText = append(ofText, l)
		}
	}
	return ofText
}
