package estimate

import (
	"maps"
	"slices"
)

const (
	// repliesKept bounds the replies that are remembered for one key, and keysKept the keys, on one launch.
	repliesKept = 512
	keysKept    = 64
)

// Origin holds what helps to predict the length of a request's reply, other than the size of its prompt.
type Origin struct {
	Key string // name of the API key; empty without one
	// Turn is a hash of the route and the kind of turn: who spoke last, and whether tools, a format or reasoning are asked for.
	Turn uint32
	// Opening is a hash of the tools and the first message, which usually tell one application from another.
	Opening uint32
}

// Reply is the length of one reply, with the features of its request.
type Reply struct {
	Tokens int `json:"tokens"`
	// Cut says that the caller's limit ended it, so it says nothing of where the model would have stopped.
	Cut     bool   `json:"cut,omitempty"`
	Prompt  int    `json:"prompt,omitempty"` // estimated tokens
	Turn    uint32 `json:"turn,omitempty"`
	Opening uint32 `json:"opening,omitempty"`
}

// Replies holds the latest replies of each API key. They are kept apart so that a key's estimates reveal nothing about
// the replies that other keys get.
type Replies struct {
	// ByKey has the oldest reply first.
	ByKey map[string][]Reply `json:"by_key,omitempty"`
	// Keys are those of ByKey, the least recently answered first.
	Keys []string `json:"keys,omitempty"`
}

func (r Replies) clone() Replies {
	byKey := maps.Clone(r.ByKey)
	for key, replies := range byKey {
		byKey[key] = slices.Clone(replies)
	}
	return Replies{ByKey: byKey, Keys: slices.Clone(r.Keys)}
}

func (r *Replies) add(key string, reply Reply) {
	if r.ByKey == nil {
		r.ByKey = map[string][]Reply{}
	}
	r.Keys = append(slices.DeleteFunc(r.Keys, func(k string) bool { return k == key }), key)
	if len(r.Keys) > keysKept {
		delete(r.ByKey, r.Keys[0])
		r.Keys = slices.Delete(r.Keys, 0, 1)
	}
	own := r.ByKey[key]
	if len(own) >= repliesKept {
		// Drop the oldest reply of the same kind of turn, so that a flood of one kind does not push out the others. If
		// this kind has few replies so far, drop the oldest of any kind.
		oldest := 0
		if countTurn(own, reply.Turn) >= 2*neighbours {
			oldest = slices.IndexFunc(own, func(old Reply) bool { return old.Turn == reply.Turn })
		}
		own = slices.Delete(own, oldest, oldest+1)
	}
	r.ByKey[key] = append(own, reply)
}

func countTurn(replies []Reply, turn uint32) (n int) {
	for _, reply := range replies {
		if reply.Turn == turn {
			n++
		}
	}
	return n
}
