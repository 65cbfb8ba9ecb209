package edge

import (
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
)

const (
	// framing is the most tokens that a chat template is taken to add to each message.
	framing = 16
	// leastRoom is the fewest bytes of a text that are worth sending.
	leastRoom = 32
	// longestToken bounds the bytes of a token on average, so that no more is counted than could fit.
	longestToken = 8
)

func tooLong(budget int) error {
	return engine.Refuse(http.StatusUnprocessableEntity, inputTooLarge,
		"the prompt cannot be made to fit in %d tokens; shorten it, or raise the model's `context`", budget)
}

// budget shares the model's context between the prompt and the output, which gets at most half.
// With whole, the prompt may have all the rest unless the configuration caps it.
func (r *runner) budget(whole bool) (prompt, output int) {
	prompt, output = r.task.context, r.outputLimit()
	context := r.cfg.Models[r.ask.Model].Context
	if l := r.facts.Launch; l != nil {
		context = l.Context
	}
	if context == 0 {
		return prompt, output
	}
	if whole && r.cfg.Edge.Tasks[r.task.name].ContextTokens == 0 {
		prompt = context
	}
	output = min(output, context/2)
	return min(prompt, context-output-framing), output
}

// fit finds how many of so many bytes can go into the prompt that build makes of them.
func (r *runner) fit(budget, whole int, build func(room int) []message) (room int, err error) {
	for room = min(whole, max(budget*longestToken, leastRoom)); ; {
		messages := build(room)
		bytes := 0
		for _, m := range messages {
			bytes += len(m.Content)
		}
		if bytes+framing*(len(messages)+1) <= budget { // no token is shorter than a byte
			return room, nil
		}
		tokens, err := r.count(messages)
		switch {
		case err != nil || tokens <= budget:
			return room, err
		case room <= leastRoom:
			return 0, tooLong(budget)
		}
		excess := (tokens - budget) * bytes / tokens
		room = max(min(room-excess*11/10, room*19/20), leastRoom)
	}
}

// count asks llama-server for a prompt's tokens. For another server it errs on the high side.
func (r *runner) count(messages []message) (int, error) {
	if r.onLlama() {
		reply, err := r.post(engine.CountTokens, object{"system": messages[0].Content, "messages": messages[1:]})
		if tokens := gjson.GetBytes(reply.Body, "input_tokens").Int(); err != nil || tokens > 0 {
			return int(tokens), err
		}
	}
	sixths := 0
	for _, m := range messages {
		sixths += 6 * framing
		for _, c := range m.Content {
			sixths += 2
			if c >= utf8.RuneSelf {
				sixths += 7
			} else if c >= '0' && c <= '9' {
				sixths += 4
			}
		}
	}
	return sixths / 6, nil
}

// cut returns at most so many bytes of a text. It stops after a paragraph, a sentence or a word if that
// loses little, and never inside a character.
func cut(text string, room int) string {
	if len(text) <= room {
		return text
	}
	for room > 0 && !utf8.RuneStart(text[room]) {
		room--
	}
	text = text[:room]
	for _, end := range []string{"\n\n", "\n", "。", ". ", "！", "？", "；", "，", " "} {
		if i := strings.LastIndex(text, end); i > room*3/4 {
			return text[:i+len(end)]
		}
	}
	return text
}
