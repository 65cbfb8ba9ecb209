package termchat

import (
	"slices"

	"drayman/internal/core/chat"
)

// bytesPerToken is a cautious guess, for text that the server has not counted.
const bytesPerToken = 3

// exchange is one message of the user and the model's reply, without its reasoning.
type exchange struct{ prompt, reply string }

func (e exchange) size() int { return len(e.prompt) + len(e.reply) }

// conversation is what the model sees of the chat so far. Its methods return changed copies.
type conversation struct {
	exchanges []exchange
	tokens    int // about how much of the context it takes
}

// with adds an exchange. The usage is that of its request, and is empty if the reply was stopped.
func (c conversation) with(e exchange, usage chat.Usage) conversation {
	tokens := c.tokens + e.size()/bytesPerToken
	if usage.Prompt > 0 {
		// The count of the reply includes its reasoning, which is not sent again.
		tokens = usage.Prompt + min(usage.Output, len(e.reply))
	}
	return conversation{append(slices.Clip(c.exchanges), e), tokens}
}

// crowds reports whether the conversation and a new prompt would leave too little of the context for a reply.
// A context of zero is unknown.
func (c conversation) crowds(context int, prompt string) bool {
	const mostReserved = 4096
	return context > 0 && c.tokens+len(prompt)/bytesPerToken > context-min(context/4, mostReserved)
}

// withoutOlderHalf drops exchanges from the start until at least half of the text is gone. After any such cut the
// server has to read the whole conversation again, so one large cut is much faster than a small one at each turn.
func (c conversation) withoutOlderHalf() conversation {
	total := 0
	for _, e := range c.exchanges {
		total += e.size()
	}
	left, kept := total, c.exchanges
	for len(kept) > 0 {
		left -= kept[0].size()
		kept = kept[1:]
		if 2*left <= total {
			break
		}
	}
	return conversation{kept, c.tokens * left / max(total, 1)}
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// messages returns those of the request for the next reply.
func (c conversation) messages(system, prompt string) []message {
	var all []message
	if system != "" {
		all = append(all, message{"system", system})
	}
	for _, e := range c.exchanges {
		all = append(all, message{"user", e.prompt}, message{"assistant", e.reply})
	}
	return append(all, message{"user", prompt})
}
