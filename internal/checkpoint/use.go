package checkpoint

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// worthSaving is the least work for which a prefill pauses to take a checkpoint.
	worthSaving = 100 * time.Millisecond
	// thrift is how many times its own cost a checkpoint in a prefill must protect.
	thrift = 10
	// fullBatch is the fewest tokens from which a prefill's rate is learned.
	fullBatch = 32
	// missLimit is how many prompt caches must have been useless before the launch is blamed.
	missLimit = 3
	// deepestRewind is how far from a prompt's end llama-server may have its first context checkpoint, with a margin.
	deepestRewind = 1024
)

// Use is one turn of one request in a slot. One goroutine uses it. A nil Use is a slot of which nothing
// is known and nothing can be saved.
type Use struct {
	slots         *Slots
	id            int
	key, previous string // the request's API key, and the slot's owner before it
	conversation  []uint64
	held          content
	continues     bool // the slot holds an earlier turn of this conversation
	minor, own    bool // the request is preemptible; what was restored is its own checkpoint
	restored      bool // and the worker has yet to show what that was worth
	safe          int  // tokens that a file would bring back
}

// Take readies a slot for a request. It keeps the conversation that is about to lose the slot, and then
// restores the request's own checkpoint, if it has one, or else its conversation's prompt cache.
// The conversation's hashes must cover the key. Failures only cost time, so none is reported. Release the result.
func (s *Slots) Take(ctx context.Context, id int, key string, conversation []uint64, own *File) *Use {
	if s == nil || id < 0 || id >= len(s.idle) {
		return nil
	}
	u := &Use{slots: s, id: id, key: key, conversation: conversation, held: s.vacate(id)}
	u.previous = u.setOwner(unknownOwner)
	if !u.Foreign() {
		u.setOwner(key)
	}
	have := Shared(u.held.conversation, conversation)
	u.continues = have > 0 && have == len(u.held.conversation)
	if own == nil || own.launch != s.launch {
		s.store.mu.Lock()
		own = s.store.find(s.launch, conversation, have)
		s.store.mu.Unlock()
	}
	if u.held.unkept() && (!u.continues || own != nil) {
		if f := s.keep(ctx, id, u.held); f != nil {
			u.held.tokens = f.Tokens
		}
	}
	if own != nil && u.Reusable() {
		u.restore(ctx, own)
	}
	return u
}

func (u *Use) setOwner(key string) (previous string) {
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	previous, u.slots.owners[u.id] = u.slots.owners[u.id], key
	return previous
}

// Foreign reports whether the slot may hold another key's prompt. The worker must then be told to ignore what
// it has, or its count of cached tokens and its speed would give that prompt away.
func (u *Use) Foreign() bool { return u != nil && u.previous != u.key }

// Claim says that the worker has dropped what the slot had, and has begun this request's prompt.
func (u *Use) Claim() {
	if u.Foreign() {
		u.setOwner(u.key)
		u.previous, u.held = u.key, content{}
	}
}

func (u *Use) restore(ctx context.Context, f *File) {
	if u.held.file != f {
		if u.slots.act(ctx, u.id, "restore", f, &struct{}{}) != nil {
			u.held, u.continues = content{}, false
			return
		}
		u.Claim()
		u.restored, u.own = true, f.conversation == nil
	}
	u.held, u.continues, u.safe = content{tokens: f.Tokens, size: f.size}, true, f.size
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

// Agreed returns the length of the common start of a slot's tokens and a prompt, up to the last known token in it.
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

// Saw takes the worker's cache_n for the first prompt after Take, which shows whether restoring works.
func (u *Use) Saw(cached int) {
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

// Guess takes the time of a small batch for the rate, if nothing better is known.
func (u *Use) Guess(tokens int, took time.Duration) {
	if u != nil && tokens > 0 && u.PerToken() == 0 {
		u.Prefilled(fullBatch, took*fullBatch/time.Duration(tokens))
	}
}

// PerToken returns the launch's latest prefill time for a token, or zero.
func (u *Use) PerToken() time.Duration { return u.slots.facts().perToken }

// SaveTime returns about how long saving this many tokens takes.
func (u *Use) SaveTime(tokens int) time.Duration {
	if u == nil {
		return 0
	}
	return u.slots.facts().cost.time(tokens)
}

// Due reports whether a slot that has this many tokens should be saved before it does more. A request
// that has lost work before is eager, and pays more to keep it.
func (u *Use) Due(tokens int, eager bool) bool {
	if u == nil || tokens-u.safe < fullBatch {
		return false
	}
	f := u.slots.facts()
	if f.perToken == 0 {
		return tokens-u.safe >= worthKeeping
	}
	cost := f.cost.time(tokens)
	if !eager {
		cost *= thrift
	}
	return time.Duration(tokens-u.safe)*f.perToken >= max(cost, worthSaving)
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

// Release says what the request leaves in the slot: size tokens, of which these are the first, and the
// checkpoint that has the same, if there is one. The size is zero if the slot may still be busy.
func (u *Use) Release(tokens []int32, size int, f *File) {
	if u == nil || size == 0 {
		return
	}
	u.slots.store.mu.Lock()
	defer u.slots.store.mu.Unlock()
	u.slots.idle[u.id] = content{conversation: u.conversation, tokens: tokens, size: size, file: f, minor: u.minor}
}

// GoOnFrom may follow Release. It says that the conversation can go on better from one of the request's checkpoints
// than from the slot. The file becomes the conversation's prompt cache, and the caller must no longer use or discard it.
func (u *Use) GoOnFrom(f *File) {
	if u == nil || len(u.conversation) == 0 || f.launch != u.slots.launch {
		f.Discard()
		return
	}
	// The name tells a prompt cache from a checkpoint.
	path := f.path()
	f.name, f.minor = strings.Replace(f.name, checkpointKind, promptKind, 1), u.minor
	if os.Rename(path, f.path()) != nil {
		f.name = filepath.Base(path)
	}
	u.slots.store.keep(f, u.conversation)
	u.slots.vacate(u.id)
}

// Untouched is Release for a request that was refused, and so left the slot as it was.
func (u *Use) Untouched() {
	if u != nil {
		u.slots.store.mu.Lock()
		defer u.slots.store.mu.Unlock()
		u.slots.idle[u.id], u.slots.owners[u.id] = u.held, u.previous
	}
}

// SetMinor says that the request is of a preemptible class, whose prompt caches are dropped first.
func (u *Use) SetMinor(minor bool) {
	if u != nil {
		u.minor = minor
	}
}
