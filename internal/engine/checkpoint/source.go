package checkpoint

import "context"

// This file finds the start of a prompt in what other conversations have left: the caches and the idle slots.

const (
	// usualRewind is how far before the end of a prompt llama-server takes its first context checkpoint.
	usualRewind = 516
	// maxSurplus is how many tokens a borrowed cache may have beyond the length of the request's prompt. Slots may
	// share their memory, and the request has reserved room only for itself.
	maxSurplus = 1024
)

// reusableTokens returns how many tokens of a prompt can be skipped in a slot that holds the saved tokens. A recurrent state
// or a sliding window can only be extended, so it is useful only if it is a proper prefix of the prompt.
func (f *facts) reusableTokens(saved, prompt []int32) int {
	n := Shared(saved, prompt)
	if f.cost.state != nil && (n < len(saved) || n == len(prompt)) {
		return 0
	}
	return n
}

// source is a place that has the start of a prompt: a file, or else an idle slot.
type source struct {
	tokens int // how many tokens of the prompt it has
	file   *File
	slot   int
}

// survey says how much of a new prompt is available from the owner's earlier prompts.
type survey struct {
	common int    // the longest start that it shares with another conversation, whether or not that can be reused
	saved  int    // reusable tokens in the best saved prefix
	inSlot int    // reusable tokens in the request's own slot
	best   source // zero unless it is clearly better than that slot
}

func (v survey) ready() int { return max(v.inSlot, v.best.tokens) }

// survey compares a prompt with the request's slot, and with the owner's caches, idle slots and running requests. It
// needs the lock.
func (u *Use) survey(prompt []int32) (v survey) {
	s, known := u.slots, u.slots.launch
	compare := func(tokens []int32, lineage Lineage) {
		if lineage == Unrelated { // a conversation that grows needs no prefix at each turn
			v.common = max(v.common, Shared(tokens, prompt))
		}
	}
	if !u.Foreign() {
		compare(u.held.known(), u.lineage)
		v.inSlot = u.slotSpares(prompt)
	}
	// Only a clear gain is worth a restore, or a larger file than the best so far.
	offer := func(from source, size int) {
		gain := from.tokens - v.ready()
		if gain >= minCacheTokens && size <= len(prompt)+maxSurplus && known.repays(size, gain) {
			v.best = from
		}
	}
	caches := s.cachesOf(u.owner)
	var prefix *File
	for _, f := range caches {
		compare(f.Tokens, lineageOf(u.conversation, f.conversation))
		if n := known.reusableTokens(f.Tokens, prompt); f.kind == prefixKind && n > v.saved {
			prefix, v.saved = f, n
		}
	}
	if prefix != nil {
		offer(source{tokens: v.saved, file: prefix}, prefix.size)
	}
	for _, f := range caches {
		offer(source{tokens: known.reusableTokens(f.Tokens, prompt), file: f}, f.size)
	}
	for id, held := range s.idle {
		if held.owner != u.owner || len(held.conversation) == 0 || !s.store.admits(held.label) {
			continue
		}
		compare(held.known(), lineageOf(u.conversation, held.conversation))
		if held.needsSave() && known.cost.state == nil {
			offer(source{tokens: Shared(held.known(), prompt), slot: id}, held.size)
		}
	}
	for _, other := range u.peers() {
		compare(other.prompt, Unrelated)
	}
	return v
}

// slotSpares returns how many tokens of the prompt can be reused from the request's own slot. It needs the lock.
func (u *Use) slotSpares(prompt []int32) int {
	n := Shared(u.held.known(), prompt)
	switch {
	case u.slots.launch.cost.state == nil || n == u.held.size || u.lineage == Extends:
		return n
	case u.held.size-n < deepestRewind: // there may be a context checkpoint
		return max(n-usualRewind, 0)
	}
	return 0
}

// Borrow fills the slot with the longest prefix of the prompt that the owner's caches and idle slots have. Call it
// after Join. It returns about how many tokens of the prompt can then be skipped.
func (u *Use) Borrow(ctx context.Context) int {
	u.slots.store.mu.Lock()
	v := u.survey(u.prompt)
	u.slots.store.mu.Unlock()
	f := v.best.file
	if f == nil && v.best.tokens > 0 {
		f = u.slots.copyIdle(ctx, v.best.slot, u.owner)
	}
	if f != nil && u.restore(ctx, f) {
		u.continues, u.restored, u.lineage = false, false, Unrelated
		return Shared(f.Tokens, u.prompt)
	}
	if (v.inSlot == 0 && u.lineage != Extends) || u.held.size == 0 { // the worker will start afresh, so the slices must too
		u.held, u.continues = content{}, false
		return 0
	}
	if len(u.held.tokens) < len(u.held.opening) {
		u.held.tokens = u.held.opening
	}
	return v.inSlot
}

// copyIdle saves an idle slot as its conversation's prompt cache, and leaves it as it is. The file is nil if
// it was not saved, or if the slot has been taken meanwhile.
func (s *Slots) copyIdle(ctx context.Context, id int, owner string) *File {
	s.copying[id].Lock()
	defer s.copying[id].Unlock()
	s.store.mu.Lock()
	held := s.idle[id]
	s.store.mu.Unlock()
	if held.owner != owner || !held.needsSave() {
		return nil
	}
	f := s.keep(ctx, id, held)
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.owners[id] == owner {
		s.idle[id].file = f
	}
	return f
}
