package checkpoint

import (
	"context"
	"slices"
	"sync"
	"time"

	"drayman/internal/launch"
)

const (
	// worthKeeping is the fewest tokens for which a conversation gets a prompt cache.
	worthKeeping = 256
	// idleSaveLimit bounds SaveIdle, for which a swap waits.
	idleSaveLimit = time.Second
	// A save that takes less than unnoticed always pays.
	unnoticed = 50 * time.Millisecond
)

// facts are what has been learned of a launch. They outlast its workers.
type facts struct {
	reusable, known bool
	misses          int           // restores of prompt caches that spared nothing
	cost            cost          // of a save
	perToken        time.Duration // of prefill; zero if unknown
}

// pays reports whether saving and restoring a slot is clearly cheaper than filling it again.
func (f facts) pays(tokens int) bool {
	cost := f.cost.time(tokens)
	return cost < unnoticed || f.perToken == 0 || 2*cost < time.Duration(tokens)*f.perToken
}

// content is what a slot is believed to hold. The zero value is nothing of use.
type content struct {
	conversation []uint64
	tokens       []int32 // as many of the first as are known
	size         int     // tokens in all
	file         *File   // has the same, if set
	minor        bool    // it is of a preemptible class
}

func (c content) unkept() bool {
	return c.file == nil && c.size >= worthKeeping && len(c.conversation) > 0
}

// Slots are the slots of one worker. They are safe for concurrent use.
type Slots struct {
	store    *Store
	launch   *facts
	endpoint launch.Endpoint
	idle     []content // zero while a slot is taken
	owners   []string  // the API key whose request each slot last served, or unknownOwner
}

// Attach returns the slots of a ready worker. Workers with the same launchID share their files.
func (s *Store) Attach(launchID string, e launch.Endpoint, slots int, state *launch.FixedState) *Slots {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.launches[launchID] == nil {
		s.launches[launchID] = &facts{cost: newCost(state)}
	}
	return &Slots{store: s, launch: s.launches[launchID], endpoint: e, idle: make([]content, slots), owners: make([]string, slots)}
}

// Unsaved returns the slots of a worker that cannot save them. They only keep track of what each one holds.
func Unsaved(e launch.Endpoint, slots int) *Slots {
	return (&Store{launches: map[string]*facts{}}).Attach("", e, slots, nil)
}

// unknownOwner is no key's name. It marks a slot that may hold anyone's prompt.
const unknownOwner = "\x00"

// Disown says that calls of unknown callers may have used any slot.
func (s *Slots) Disown() {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	for id := range s.owners {
		s.owners[id], s.idle[id] = unknownOwner, content{}
	}
}

// Reusable reports whether a restore spares this launch its prefill, if that is known.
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
func (s *Slots) SaveIdle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, idleSaveLimit)
	defer cancel()
	var wg sync.WaitGroup
	for id := range s.idle {
		if held := s.vacate(id); held.unkept() && s.facts().cost.time(held.size) < idleSaveLimit {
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

func (s *Slots) vacate(id int) (held content) {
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
	if !s.saves(held.size) {
		return nil
	}
	f, err := s.save(ctx, id, held.size, promptKind)
	if err != nil {
		return nil
	}
	f.minor = held.minor
	if f.Tokens == nil || slices.Contains(f.Tokens, MediaToken) {
		f.Tokens = held.tokens // the next prompt is compared in the form in which this one was known
	}
	s.store.keep(f, held.conversation)
	return f
}
