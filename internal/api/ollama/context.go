package ollama

import (
	"slices"
	"strings"

	"drayman/internal/core/chat"
)

// The `context` of /api/generate is a list of numbers that a client hands back to continue a conversation.
// Ollama fills it with tokens. drayman fills it with the text of the turns, so that the next request is an
// ordinary chat on any engine, and the server has nothing to remember.
//
// Each number holds three bytes of text, which makes the list about as long as one of tokens. After each turn
// comes a larger number that gives its role, so a list that a client has cut at the front can still be read.
const (
	endOfTurn = 1 << 24 // plus the role's index in contextRoles
	padding   = "\xff"  // fills a turn's last number, and is never part of UTF-8
)

var contextRoles = []string{chat.System, chat.User, chat.Assistant}

// encodeContext keeps the text of the turns. Images and thinking are left out.
func encodeContext(turns []chat.Message) []int {
	var context []int
	for _, turn := range turns {
		for _, part := range turn.Content {
			for b := range slices.Chunk([]byte(part.Text), 3) {
				b = append(b, padding+padding...)
				context = append(context, int(b[0])<<16|int(b[1])<<8|int(b[2]))
			}
		}
		context = append(context, endOfTurn+slices.Index(contextRoles, turn.Role))
	}
	return context
}

func decodeContext(context []int) ([]message, error) {
	if len(context) == 0 {
		return nil, nil
	}
	if context[len(context)-1] < endOfTurn || slices.Min(context) < 0 || slices.Max(context) >= endOfTurn+len(contextRoles) {
		return nil, badRequest(`this "context" is not from a reply of drayman's; leave it out to start a new conversation, or send the earlier turns to /api/chat`)
	}
	var turns []message
	var text []byte
	for _, n := range context {
		if n < endOfTurn {
			text = append(text, byte(n>>16), byte(n>>8), byte(n))
			continue
		}
		turns = append(turns, message{Role: contextRoles[n-endOfTurn], Content: strings.ToValidUTF8(string(text), "")})
		text = text[:0]
	}
	if turns[0].Role == chat.Assistant { // the client cut its prompt off, and many templates refuse to start with a reply
		turns = turns[1:]
	}
	return turns, nil
}
