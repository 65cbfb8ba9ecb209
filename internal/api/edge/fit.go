package edge

import (
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"drayman/internal/engine"
)

const (
	// tokensPerMessage is the assumed upper bound on the tokens that a chat
	// template adds to each message.
	tokensPerMessage = 16
	// minTextBytes is the shortest that a text is ever truncated to.
	minTextBytes = 32
	// maxBytesPerToken is an upper bound on the average size of a token. It
	// avoids tokenizing far more text than could fit.
	maxBytesPerToken = 8
)

func tooLong(budget int) error {
	return engine.Refuse(http.StatusUnprocessableEntity, inputTooLarge,
		"the prompt cannot be made to fit in %d tokens; shorten it, or raise the model's `context`", budget)
}

// budget divides the model's context between the prompt and the output, which
// gets at most half. If whole is set, the prompt may exceed the task's default
// limit and use all the rest, unless the configuration sets a limit.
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
	return min(prompt, context-output-tokensPerMessage), output
}

// fit finds how many bytes of a text, up to whole, fit in a prompt of at most
// budget tokens. build makes the prompt for a given number of bytes.
func (r *runner) fit(budget, whole int, build func(room int) []message) (room int, err error) {
	for room = min(whole, max(budget*maxBytesPerToken, minTextBytes)); ; {
		messages := build(room)
		bytes := 0
		for _, m := range messages {
			bytes += len(m.Content)
		}
		if bytes+tokensPerMessage*(len(messages)+1) <= budget { // no token is shorter than a byte
			return room, nil
		}
		tokens, err := r.count(messages)
		switch {
		case err != nil || tokens <= budget:
			return room, err
		case room <= minTextBytes:
			return 0, tooLong(budget)
		}
		excess := (tokens - budget) * bytes / tokens
		room = max(min(room-excess*11/10, room*19/20), minTextBytes)
	}
}

// count returns the number of tokens in a prompt. llama-server counts them
// exactly. For other servers it is a high estimate, summed in sixths of a
// token.
func (r *runner) count(messages []message) (int, error) {
	if r.onLlama() {
		reply, err := r.post(engine.CountTokens, object{"system": messages[0].Content, "messages": messages[1:]})
		if tokens := gjson.GetBytes(reply.Body, "input_tokens").Int(); err != nil || tokens > 0 {
			return int(tokens), err
		}
	}
	sixths := 0
	for _, m := range messages {
		sixths += 6 * tokensPerMessage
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

// cut truncates a text to at most room bytes. It ends after a paragraph, a
// sentence or a word if that loses little, and never inside a character.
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
