package checkpoint

import (
	"context"
	"slices"
	"sync"
	"time"

	"drayman/internal/core/launch"
)

const (
	// minCacheTokens is the fewest tokens for which a conversation gets a prompt cache.
	minCacheTokens = 256
	// idleSaveLimit bounds SaveIdle, for which a swap waits.
	idleSaveLimit = time.Second
	// A save that takes less than negligibleSaveTime is always considered worthwhile.
	negligibleSaveTime = 50 * time.Millisecond
)

// facts are what has been learned of a launch. They outlast its workers.
type facts struct {
	id              string
	reusable, known bool
	misses          int           // restores after which the worker reused no tokens
	cost            cost          // of a save
	perToken        time.Duration // of prefill; zero if unknown
}

// pays reports whether saving and restoring a slot is clearly cheaper than filling it again.
func (f *facts) pays(tokens int) bool { return f.repays(tokens, tokens) }

// repays reports whether saving and restoring a slot of size tokens is clearly cheaper than processing wanted tokens.
func (f *facts) repays(size, wanted int) bool {
	cost := f.cost.time(size)
	return cost < negligibleSaveTime || f.perToken == 0 || 2*cost < time.Duration(wanted)*f.perToken
}

// content is what a slot is believed to hold. The zero value is nothing of use.
type content struct {
	label
	tokens  []int32 // as many of the first as are known
	size    int     // tokens in all
	file    *File   // a saved copy of this content, or nil
	opening []int32 // the first prompt of its conversation, where that was looked at
}

// known returns the longest start of the content that is known, for comparing with other conversations.
func (c content) known() []int32 {
	if len(c.tokens) > len(c.opening) {
		return c.tokens
	}
	return c.opening
}

func (c content) needsSave() bool {
	return c.file == nil && c.size >= minCacheTokens && len(c.conversation) > 0
}

// Slots are the slots of one worker. They are safe for concurrent use.
type Slots struct {
	store    *Store
	launch   *facts
	endpoint launch.Endpoint
	idle     []content // zero while a slot is taken
	owners   []string  // whose request each slot last served, or unknownOwner
	// copying has a lock for each slot, which is held while the idle slot is saved for a request in another one.
	copying []sync.Mutex
	readers []*Use         // the running requests whose prompts are known
	refused map[*File]bool // caches that this worker could not restore
}

// Attach returns the slots of a ready worker. Workers with the same launchID share their files.
func (s *Store) Attach(launchID string, e launch.Endpoint, slots int, state *launch.FixedState) *Slots {
	s.mu.Lock()
	defer s.mu.Unlock()
	known := s.factsOf(launchID)
	known.cost.state = state
	for _, f := range s.caches {
		if f.launch == known && known.cost.tokenBytes == 0 { // a file of an earlier run tells what a save takes
			known.cost.learn(f.size, f.bytes, 0)
		}
	}
	return &Slots{
		store: s, launch: known, endpoint: e, idle: make([]content, slots), owners: make([]string, slots),
		copying: make([]sync.Mutex, slots), refused: map[*File]bool{},
	}
}

// Unsaved returns the slots of a worker that cannot save them. They only keep track of what each one holds.
func Unsaved(e launch.Endpoint, slots int) *Slots {
	return (&Store{launches: map[string]*facts{}}).Attach("", e, slots, nil)
}

// unknownOwner is no key. It marks a slot that may hold anyone's prompt.
const unknownOwner = "\x00"

// Disown says that calls of unknown callers may have used any slot.
func (s *Slots) Disown() {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for id := range s.owners {
		s.owners[id], s.idle[id] = unknownOwner, content{}
	}
}

// Reusable reports whether restoring a slot really avoids prefill for this launch, and whether that is known yet.
func (s *Slots) Reusable() (reusable, known bool) {
	f := s.facts()
	return f.reusable, f.known
}

// SetReusable records the answer to Reusable. Where it is no, nothing is saved.
func (s *Slots) SetReusable(reusable bool) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.launch.reusable, s.launch.known = reusable, true
}

// SaveIdle keeps the conversations of idle slots and forgets what the slots hold, because the worker is
// about to stop, or to choose slots by itself. It returns at once if none is worth keeping, and otherwise
// within a second.
func (s *Slots) SaveIdle(ctx context.Context) { s.SaveIdleWithin(ctx, idleSaveLimit) }

// SaveIdleWithin is SaveIdle with another limit on its time.
func (s *Slots) SaveIdleWithin(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var wg sync.WaitGroup
	for id := range s.idle {
		if held := s.vacate(id); held.needsSave() && s.facts().cost.time(held.size) < limit {
			wg.Go(func() { s.keep(ctx, id, held) })
		}
	}
	wg.Wait()
}

func (s *Slots) facts() facts {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	return *s.launch
}

// SaveTime returns about how long saving this many tokens takes.
func (s *Slots) SaveTime(tokens int) time.Duration { return s.facts().cost.time(tokens) }

// PerToken returns how long a token of a prompt takes, or zero if that is not known.
func (s *Slots) PerToken() time.Duration { return s.facts().perToken }

func (s *Slots) vacate(id int) (held content) {
	s.copying[id].Lock()
	defer s.copying[id].Unlock()
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	held, s.idle[id] = s.idle[id], content{}
	return held
}

func (s *Slots) saves(tokens int) bool {
	f := s.facts()
	return s.store.limit > 0 && (f.reusable || !f.known) && f.pays(tokens)
}

// keep saves a slot as its conversation's prompt cache. The file is nil if it was not saved.
func (s *Slots) keep(ctx context.Context, id int, held content) *File {
	s.store.mu.Lock()
	wanted := s.store.admits(held.label)
	s.store.mu.Unlock()
	if !wanted || !s.saves(held.size) {
		return nil
	}
	f, err := s.save(ctx, id, held.size, promptKind)
	if err != nil {
		return nil
	}
	if f.Tokens == nil || slices.Contains(f.Tokens, MediaToken) {
		f.Tokens = held.tokens // the next prompt is compared in the form in which this one was known
	}
	if !s.store.keep(f, held.label) {
		return nil
	}
	return f
}

// find returns the prompt cache that shares the most messages with a conversation, if that is more than have. A cache
// does not count unless most of its own messages match, so a common system prompt is not enough.
func (s *Slots) find(owner string, conversation []uint64, have int) (best *File) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for _, f := range s.cachesOf(owner) {
		if n := Shared(f.conversation, conversation); n > have && 2*n > len(f.conversation) {
			best, have = f, n
		}
	}
	return best
}

// cachesOf returns the caches that the worker may restore for an owner. It needs the lock.
func (s *Slots) cachesOf(owner string) (found []*File) {
	for _, f := range s.store.caches {
		if f.serves(s.launch, owner) && !s.refused[f] && s.store.admits(f.label) {
			found = append(found, f)
		}
	}
	return found
}
