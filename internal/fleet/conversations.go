package fleet

import "sync"

const (
	// firstTurn is the most messages that a conversation has before its first answer: the system's and the user's.
	firstTurn = 2
	// remembered is how many conversations the young map takes before it replaces the old one. That is far more than
	// any fleet has slots.
	remembered = 2048
)

// Conversations remembers where conversations were last served. Each is a list of hashes, as in
// ticket.Ask, so it holds no text. Its zero value is ready for use.
type Conversations struct {
	mu         sync.Mutex
	young, old map[conversationKey]string
}

type conversationKey struct {
	model string
	hash  uint64 // of all its messages
}

// Served notes that the node has the conversation in its prompt cache.
func (c *Conversations) Served(model string, conversation []uint64, node string) {
	if len(conversation) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || len(c.young) >= remembered {
		c.young, c.old = map[conversationKey]string{}, c.young
	}
	c.young[conversationKey{model, conversation[len(conversation)-1]}] = node
}

// Find returns the node that served the longest known prefix of the conversation, and the prefix's length. stale says
// that a later turn may have been served elsewhere without this node knowing.
func (c *Conversations) Find(model string, conversation []uint64) (node string, messages int, stale bool) {
	if len(conversation) <= firstTurn {
		return "", 0, false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for messages = len(conversation); messages > 0; messages-- {
		key := conversationKey{model, conversation[messages-1]}
		node = c.young[key]
		if node == "" {
			node = c.old[key]
		}
		if node != "" {
			break
		}
	}
	return node, messages, len(conversation)-messages > 2 // a turn adds an answer and a question
}
