package estimate

import "slices"

// conversationsKept is about how many prompt caches a model's slots and saved files hold.
const conversationsKept = 16

// Conversations remembers a model's latest conversations, to tell how much of the next prompt it has
// seen already. A conversation is one hash for each message, covering the messages up to it.
type Conversations struct{ seen []seen }

type seen struct {
	last   uint64
	tokens int
}

// Add records a conversation and its size in tokens, including the reply. It replaces the earlier turns of it.
func (c *Conversations) Add(conversation []uint64, tokens int) {
	if len(conversation) == 0 {
		return
	}
	c.seen = slices.DeleteFunc(c.seen, func(s seen) bool { return slices.Contains(conversation, s.last) })
	c.seen = append(c.seen, seen{conversation[len(conversation)-1], tokens})
	c.seen = slices.Delete(c.seen, 0, max(len(c.seen)-conversationsKept, 0))
}

// New returns how many of a prompt's tokens lie beyond the conversation that it continues.
func (c *Conversations) New(conversation []uint64, tokens int) int {
	known := 0
	for _, s := range c.seen {
		if slices.Contains(conversation, s.last) {
			known = max(known, s.tokens)
		}
	}
	return max(tokens-known, min(tokens, 1))
}
