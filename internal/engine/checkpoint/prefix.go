package checkpoint

import (
	"context"
	"slices"
)

// This file plans "stops": the positions at which prefill pauses so that the slot can be saved as a prefix. It also
// lets concurrent requests wait for each other's prefixes.

const (
	// The length of a prefix is a multiple of stopStep. Prompts that diverge at slightly different positions then
	// share one prefix, and the slices before it are full ones.
	stopStep = 64
	// The last 1/tailShare of a system prompt is expected to differ between sessions.
	tailShare = 8
)

// reading is a request's progress through its prompt. The store's lock guards it, since other requests add stops.
type reading struct {
	prompt []int32       // nil until Join has succeeded
	head   int           // tokens of its tools and system prompt, if known
	stops  []int         // lengths at which a prefix is yet to be saved, in ascending order
	sent   int           // tokens that the worker has been asked to read; no stop can be added before them
	passed chan struct{} // closed and replaced when stops are taken off
}

// IsNew reports whether less than half of a prompt is shared with the owner's other conversations. If so, pass its
// head to Join.
func (u *Use) IsNew(prompt []int32) bool {
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	return 2*u.survey(prompt).common < len(prompt)
}

// Join registers the request's prompt with the worker's other requests, plans its stops, and returns nil. head is the
// length in tokens of its tools and system prompt, or zero.
//
// If mayWait is set and another request is about to save a useful prefix of the prompt, Join returns a channel
// instead. Call it again once that is closed.
func (u *Use) Join(prompt []int32, head int, mayWait bool) <-chan struct{} {
	s := u.slots
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	v := u.survey(prompt)
	for _, other := range u.peers() {
		// A preemptible request can be held up at any time, so no other kind waits for it.
		if !mayWait || (other.preemptible && !u.preemptible) {
			continue
		}
		if common := Shared(other.prompt, prompt); common-v.ready() >= minCacheTokens {
			other.addStop(min(common, len(prompt)-1))
		}
		if slices.ContainsFunc(other.stops, func(stop int) bool {
			n := s.launch.reusableTokens(other.prompt[:stop], prompt)
			return n-v.ready() >= minCacheTokens && 2*n > stop
		}) {
			return other.passed
		}
	}
	u.reading = reading{prompt: prompt, head: head, passed: make(chan struct{})}
	s.readers = append(s.readers, u)
	if u.lineage != Unrelated { // a stop must not take back what its own conversation has read
		u.sent = v.inSlot
	}
	switch {
	case 2*v.common >= head:
		u.addStop(v.common)
	case s.launch.cost.state != nil:
		// This model's state cannot be rewound, and the next session's head may end with a different date or folder.
		// So save a shorter prefix too.
		u.addStop(head - head/tailShare)
		u.addStop(head)
	default:
		u.addStop(head)
	}
	return nil
}

// peers returns the owner's other requests that have joined. It needs the lock.
func (u *Use) peers() (found []*Use) {
	for _, other := range u.slots.readers {
		if other != u && other.owner == u.owner {
			found = append(found, other)
		}
	}
	return found
}

// addStop plans a prefix of about n tokens, if that is still possible and of use. It needs the lock.
func (u *Use) addStop(n int) {
	n = min(n, len(u.prompt)-1) / stopStep * stopStep
	near := func(stop int) bool { return stop <= n && n-stop < minCacheTokens }
	if n > u.sent && !slices.ContainsFunc(u.stops, near) && u.wantsPrefix(n) {
		u.stops = append(u.stops, n)
		slices.Sort(u.stops)
	}
}

// wantsPrefix reports whether a prefix of n tokens is worth saving, and is clearly longer than the existing ones that
// match. It needs the lock.
func (u *Use) wantsPrefix(n int) bool {
	s := u.slots
	if n < minCacheTokens || !s.store.admits(u.label) || !s.launch.pays(n) {
		return false
	}
	return !slices.ContainsFunc(s.cachesOf(u.owner), func(f *File) bool {
		return f.kind == prefixKind && n-s.launch.reusableTokens(f.Tokens, u.prompt) < minCacheTokens
	})
}

// NextStop returns the length of the next prefix to save, or zero.
func (u *Use) NextStop() int {
	if u == nil {
		return 0
	}
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	if len(u.stops) == 0 {
		return 0
	}
	return u.stops[0]
}

// Advance must be called before the worker processes the prompt's tokens in the range from..to. It returns where that
// range has to end, which is before to if it contains a stop.
func (u *Use) Advance(from, to int) int {
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	u.pass(from)
	if len(u.stops) > 0 {
		to = min(to, u.stops[0])
	}
	u.sent = to
	return to
}

// Holds reports whether the slot is known to have exactly the prompt's first n tokens.
func (u *Use) Holds(n int) bool { return u.held.size == n && slices.Equal(u.held.tokens, u.prompt[:n]) }

// SavePrefix saves the slot, which has read the prompt up to its next stop, n.
func (u *Use) SavePrefix(ctx context.Context, n int) {
	s := u.slots
	u.held, u.continues = content{tokens: u.prompt[:n], size: n}, false
	s.store.mu.Lock()
	wanted := u.wantsPrefix(n)
	s.store.mu.Unlock()
	if wanted {
		if f, err := s.save(ctx, u.id, n, prefixKind); err == nil {
			u.keepPrefix(f, n)
		}
	}
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	u.pass(n)
}

func (u *Use) keepPrefix(f *File, n int) {
	if f.size != n { // a prefix must have no more of the conversation than was meant
		f.Discard()
		return
	}
	f.Tokens = slices.Clone(u.prompt[:n])
	// A prefix with only tools and a system prompt holds nothing of the conversation, so it may be stored even if the
	// conversation may not.
	u.slots.store.keep(f, label{owner: u.owner, preemptible: u.preemptible, transient: u.transient && n > u.head, used: u.used})
}

// SkipStops says that the rest of the prompt is read without a stop.
func (u *Use) SkipStops() {
	if u != nil {
		u.slots.store.mu.Lock()
		defer u.slots.store.mu.Unlock()
		u.pass(len(u.prompt))
		u.sent = len(u.prompt)
	}
}

// Close ends the turn. The requests that wait for one of its prefixes go on without.
func (u *Use) Close() {
	if u == nil {
		return
	}
	u.SkipStops()
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	u.slots.readers = slices.DeleteFunc(u.slots.readers, func(other *Use) bool { return other == u })
}

// pass takes off the stops up to n, and wakes whoever waits for them. It needs the lock.
func (u *Use) pass(n int) {
	if len(u.stops) > 0 && u.stops[0] <= n {
		u.stops = slices.DeleteFunc(u.stops, func(stop int) bool { return stop <= n })
		close(u.passed)
		u.passed = make(chan struct{})
	}
}
