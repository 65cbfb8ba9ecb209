package checkpoint

import (
	"context"
	"os"
	"time"
)

const (
	// minUnsavedWork is the least unsaved work for which a prefill pauses to take a checkpoint.
	minUnsavedWork = 100 * time.Millisecond
	// During a prefill, a checkpoint is taken once the unsaved work is minSaveBenefit times the cost of the save.
	minSaveBenefit = 10
	// fullBatch is the fewest tokens from which a prefill's rate is learned.
	fullBatch = 32
	// missLimit is how many restored prompt caches must go unused before restoring is considered broken for the
	// launch.
	missLimit = 3
	// deepestRewind is how far from a prompt's end llama-server may have its first context checkpoint, with a margin.
	deepestRewind = 1024
)

// Use represents one turn of one request in a slot. Only one goroutine may use it. A nil Use is a slot whose content
// is unknown and cannot be saved.
type Use struct {
	slots     *Slots
	id        int
	label            // of what the request leaves
	previous  string // the slot's owner before it
	held      content
	continues bool // the slot holds an earlier turn of this conversation
	lineage   Lineage
	own       bool // what was restored is the request's own checkpoint
	restored  bool // a file was restored, and RecordCachedTokens has not been called since
	safe      int  // tokens that are already saved in a file
	reading
}

// Ask is what Take needs to know of a request.
type Ask struct {
	// Owner stands for the API key, and is never the same for two callers that must not share a cache.
	Owner string
	// Conversation is that of ticket.Ask, or nil if no cache may be used or left.
	Conversation []uint64
	Checkpoint   *File // the request's own, if it has one
	Stayed       bool  // a slot or a prompt cache should have more than Checkpoint
	Preemptible  bool  // it is of a preemptible class, whose caches are dropped first
	Transient    bool  // its conversation must not outlive the process
}

// Lineage is how a request's conversation is related to the one in its slot.
type Lineage int

// The lineages.
const (
	Unrelated Lineage = iota
	Branches          // it repeats most of the other's messages
	Extends           // it repeats them all, or the slot has its own checkpoint
)

func lineageOf(conversation, held []uint64) Lineage {
	switch n := Shared(conversation, held); {
	case 2*n <= len(held):
		return Unrelated
	case n < len(held):
		return Branches
	}
	return Extends
}

// Take readies a slot for a request. It keeps the conversation that is about to lose the slot, and then
// restores the request's own checkpoint, if it has one, or else its conversation's prompt cache.
// Failures only cost time, so none is reported. Release the result, and then Close it.
func (s *Slots) Take(ctx context.Context, id int, ask Ask) *Use {
	if s == nil || id < 0 || id >= len(s.idle) {
		return nil
	}
	u := &Use{slots: s, id: id, held: s.vacate(id)}
	u.label = label{owner: ask.Owner, conversation: ask.Conversation, preemptible: ask.Preemptible, transient: ask.Transient, used: time.Now()}
	u.previous = u.setOwner(unknownOwner)
	have := 0
	if !u.Foreign() {
		u.setOwner(u.owner)
		have, u.lineage = Shared(u.held.conversation, u.conversation), lineageOf(u.conversation, u.held.conversation)
	}
	u.continues = u.lineage == Extends
	source := ask.Checkpoint
	if source == nil || source.launch != s.launch {
		source = s.find(u.owner, u.conversation, have)
	} else if ask.Stayed {
		if cache := s.find(u.owner, u.conversation, have); cache != nil || u.continues {
			source = cache
		}
	}
	if u.held.needsSave() && (!u.continues || source != nil) {
		if f := s.keep(ctx, id, u.held); f != nil {
			u.held.tokens = f.Tokens
		}
	}
	if source != nil && u.Reusable() {
		inSlot := u.held.file == source
		if u.restore(ctx, source) {
			u.continues, u.safe, u.lineage = true, source.size, lineageOf(u.conversation, source.conversation)
			u.restored, u.own = !inSlot, source.kind == checkpointKind
			if u.own {
				u.lineage = Extends
			}
		}
	}
	return u
}

// Keepable reports whether what the request leaves in the slot may be saved as a prompt cache.
func (u *Use) Keepable() bool {
	if u == nil {
		return false
	}
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	return u.slots.store.admits(u.label)
}

// Lineage tells what Take has left in the slot.
func (u *Use) Lineage() Lineage { return u.lineage }

func (u *Use) setOwner(owner string) (previous string) {
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	previous, u.slots.owners[u.id] = u.slots.owners[u.id], owner
	return previous
}

// Foreign reports whether the slot may hold another key's prompt. The worker must then be told to ignore what
// it has, or its count of cached tokens and its speed would give that prompt away.
func (u *Use) Foreign() bool { return u != nil && u.previous != u.owner }

// Claim records that the worker has dropped the slot's old content, so that the slot now belongs to this request's
// owner.
func (u *Use) Claim() {
	if u.Foreign() {
		u.setOwner(u.owner)
		u.previous, u.held = u.owner, content{}
	}
}

// Reusable reports whether work that is done in the slot may be built on.
func (u *Use) Reusable() bool {
	if u == nil {
		return false
	}
	reusable, known := u.slots.Reusable()
	return reusable || !known
}

// UnknownToken stands for a token whose id is not known, among those that a request leaves in a slot.
const UnknownToken = -2

// Cached returns how many tokens of a prompt the slot had when it was taken. Unknown tokens count if the known
// ones after them agree. Where none of the slot's last tokens are known, the figure errs high.
func (u *Use) Cached(prompt []int32) int {
	if u == nil || u.Foreign() {
		return 0
	}
	n := Agreed(u.held.tokens, prompt)
	if u.continues && n == len(u.held.tokens) {
		n = u.held.size
	}
	u.safe = min(u.safe, n)
	return n
}

// Agreed returns the length of the common prefix of a slot's tokens and a prompt. UnknownToken matches any token, but
// counts only if a known token matches after it.
func Agreed(held, prompt []int32) (n int) {
	for i, id := range held[:min(len(held), len(prompt))] {
		if id == prompt[i] {
			n = i + 1
		} else if id != UnknownToken {
			break
		}
	}
	return n
}

// RecordCachedTokens takes the number of tokens that the worker reused (its cache_n) for the first prompt after Take.
// That number shows whether restoring a saved slot works.
func (u *Use) RecordCachedTokens(cached int) {
	if u == nil || !u.restored || u.held.size <= 1 {
		return
	}
	u.restored = false
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	f := u.slots.launch
	if cached > 0 {
		f.reusable, f.known = true, true
		return
	}
	if f.cost.state != nil && u.safe < deepestRewind {
		return // a short prompt may have no context checkpoint to fall back on, even where restoring works
	}
	// A prompt cache may simply not have matched. A request's own checkpoint always does.
	f.misses++
	if !f.known && (u.own || f.misses >= missLimit) {
		f.reusable, f.known = false, true
	}
}

// Prefilled notes the time that a batch of tokens took.
func (u *Use) Prefilled(tokens int, took time.Duration) {
	if u != nil && tokens >= fullBatch && took > 0 {
		u.slots.store.mu.Lock()
		defer u.slots.store.mu.Unlock()
		u.slots.launch.perToken = took / time.Duration(tokens)
	}
}

// Guess estimates the prefill rate from a small batch, unless the rate is already known.
func (u *Use) Guess(tokens int, took time.Duration) {
	if u != nil && tokens > 0 && u.PerToken() == 0 {
		u.Prefilled(fullBatch, took*fullBatch/time.Duration(tokens))
	}
}

// PerToken returns the launch's latest prefill time for a token, or zero.
func (u *Use) PerToken() time.Duration { return u.slots.PerToken() }

// SaveTime returns about how long saving this many tokens takes.
func (u *Use) SaveTime(tokens int) time.Duration {
	if u == nil {
		return 0
	}
	return u.slots.SaveTime(tokens)
}

// Due reports whether a slot that has this many tokens should be saved before it does more. A request that has lost
// work before is saved more often.
func (u *Use) Due(tokens int, lostWork bool) bool {
	if u == nil || tokens-u.safe < fullBatch {
		return false
	}
	f := u.slots.facts()
	if f.perToken == 0 {
		return tokens-u.safe >= minCacheTokens
	}
	cost := f.cost.time(tokens)
	if !lostWork {
		cost *= minSaveBenefit
	}
	return time.Duration(tokens-u.safe)*f.perToken >= max(cost, minUnsavedWork)
}

// Checkpoint saves the slot, which has about this many tokens, once it is idle. The caller must discard
// the file. It is nil if saving failed or would not pay.
func (u *Use) Checkpoint(ctx context.Context, tokens int) *File {
	if u == nil || !u.slots.saves(tokens) {
		return nil
	}
	f, err := u.slots.save(ctx, u.id, tokens, checkpointKind)
	if err != nil {
		return nil
	}
	u.safe = min(f.size, tokens) // the slot may still have the end of an earlier prompt
	return f
}

// Release records what the request leaves in the slot: size tokens in all, beginning with tokens. f is a checkpoint of
// that same content, or nil. Pass a size of zero if the slot may still be busy.
func (u *Use) Release(tokens []int32, size int, f *File) {
	if u == nil || size == 0 {
		return
	}
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	opening := u.prompt
	if opening == nil && u.lineage != Unrelated {
		opening = u.held.known()
	}
	u.slots.idle[u.id] = content{label: u.label, tokens: tokens, size: size, file: f, opening: opening}
}

// KeepAsPromptCache makes one of the request's checkpoints the conversation's prompt cache, in place of what the slot
// holds. It may follow Release. The caller must no longer use or discard the file.
func (u *Use) KeepAsPromptCache(f *File) {
	if u == nil || len(u.conversation) == 0 || f.launch != u.slots.launch {
		f.Discard()
		return
	}
	// The name tells a prompt cache from a checkpoint.
	path := f.path()
	f.kind = promptKind
	if os.Rename(path, f.path()) != nil {
		f.kind = checkpointKind
		f.Discard()
		return
	}
	if u.slots.store.keep(f, u.label) {
		u.slots.vacate(u.id)
	}
}

// Untouched is Release for a request that was refused, and so left the slot as it was.
func (u *Use) Untouched() {
	if u != nil {
		u.slots.store.mu.Lock()
		defer u.slots.store.mu.Unlock()
		u.slots.idle[u.id], u.slots.owners[u.id] = u.held, u.previous
	}
}
