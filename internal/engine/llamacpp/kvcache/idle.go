package kvcache

import (
	"slices"
	"time"
)

const (
	// longPrompt is the shortest prompt for which it is worth clearing the idle slots. Saving one of their tokens
	// costs about as much as attending over it this many times.
	longPrompt = 256
	// A request may wait for that clearing for 1/clearingShare of its prefill time.
	clearingShare = 4
	// backlogGrace is how long a slot that was just released is kept for the next request of a backlog, which often has the
	// same prefix.
	backlogGrace = time.Second
)

// slot is what is known of one of the worker's slots.
type slot struct {
	taken bool
	// scattered says that the slot's tokens are interleaved with other slots' tokens or with gaps. That is slow,
	// because attention runs over the whole range.
	scattered bool
	cleared   chan struct{} // if not nil, it is being cleared, and this is closed afterwards

	// These describe an idle slot.
	holds    bool
	pausedBy *Reservation // its request, if that will be back
	evicted  bool         // its request was interrupted for the worker's eviction
	left     time.Time
	usage    Usage
}

func (s slot) paused() bool { return s.pausedBy != nil }

// Clearing is an idle slot that the caller has to clear, and then report as Done.
type Clearing struct {
	Slot  int
	cache *Cache
}

// Done says that the slot is empty.
func (c Clearing) Done() {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	s := &c.cache.slots[c.Slot]
	close(s.cleared)
	s.cleared, s.scattered = nil, false
}

// Pending returns the clearings that the request must wait for, as channels that are closed when they end. These are
// the clearing of its own slot, and all others if their room is needed.
func (t *Reservation) Pending() (all []<-chan struct{}) {
	c := t.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	free := c.unneeded()
	for _, s := range c.slots {
		if s.holds || s.cleared != nil {
			free -= s.usage.Tokens
		}
	}
	for i, s := range c.slots {
		if s.cleared != nil && (i == t.request.Slot || free < 0) {
			all = append(all, s.cleared)
		}
	}
	return all
}

// Speeds estimates how long the worker's saves and prefill take.
type Speeds interface {
	SaveTime(tokens int) time.Duration
	PerToken() time.Duration // of a prompt
}

// InTheWay returns the idle slots to clear before an admitted request starts: those whose room is needed, and
// those that would slow it by more than clearing them takes.
func (t *Reservation) InTheWay(speeds Speeds) []Clearing {
	c, r := t.cache, &t.request
	c.mu.Lock()
	defer c.mu.Unlock()
	var all []Clearing
	if len(c.reservations) == 1 && r.Tokens >= longPrompt {
		for _, i := range c.worthClearing(r, speeds) {
			all = append(all, c.clear(i))
		}
	}
	all = append(all, c.surplus()...)
	for i, s := range c.slots {
		if i != r.Slot && (s.taken || s.holds) {
			c.slots[r.Slot].scattered = true
			c.slots[i].scattered = s.scattered || s.taken
		}
	}
	return all
}

// worthClearing returns the idle slots that would slow a request that runs alone. If saving them would take too long
// it returns none: clearing only some would not help, since attention runs up to the last remaining token.
func (c *Cache) worthClearing(r *Request, speeds Speeds) (idle []int) {
	var saves time.Duration
	for i, s := range c.slots {
		awaited := s.paused() || (s.scattered && time.Since(s.left) < backlogGrace)
		if s.holds && (!r.Preemptible || !awaited) {
			idle, saves = append(idle, i), saves+speeds.SaveTime(s.usage.Tokens)
		}
	}
	if saves > max(savesLimit, time.Duration(r.Tokens)*speeds.PerToken()/clearingShare) {
		return nil
	}
	return idle
}

// Surplus returns the idle slots whose room the running requests need.
func (c *Cache) Surplus() []Clearing {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.surplus()
}

// unneeded returns the room that the running requests leave.
func (c *Cache) unneeded() int {
	free := c.size
	for _, t := range c.reservations {
		if t.running {
			free -= t.need()
		}
	}
	return free
}

func (c *Cache) surplus() (all []Clearing) {
	free := c.unneeded()
	var idle []int
	for i, s := range c.slots {
		if s.holds {
			idle, free = append(idle, i), free-s.usage.Tokens
		}
	}
	slices.SortFunc(idle, func(a, b int) int { return byUse(c.slots[a], c.slots[b]) })
	for _, i := range idle {
		if free >= 0 {
			break
		}
		free += c.slots[i].usage.Tokens
		all = append(all, c.clear(i))
	}
	return all
}

// byUse puts first the idle slot that is less likely to be wanted again.
func byUse(a, b slot) int {
	switch {
	case a.paused() == b.paused():
		return a.left.Compare(b.left)
	case a.paused():
		return 1
	}
	return -1
}

// NextScattered returns a fragmented slot to clear, provided that no request is running, waiting or paused. When its
// conversation is restored later, its tokens are contiguous.
func (c *Cache) NextScattered() (_ Clearing, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	busy := len(c.reservations) > 0 || slices.ContainsFunc(c.slots, slot.paused)
	i := slices.IndexFunc(c.slots, func(s slot) bool { return s.holds && s.scattered })
	if busy || i < 0 {
		return Clearing{}, false
	}
	return c.clear(i), true
}

// Abandon says that a request which has paused no longer wants its slot.
func (t *Reservation) Abandon() {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	if s := &t.cache.slots[t.request.Slot]; s.pausedBy == t {
		s.pausedBy = nil
	}
}

// Disown records that calls which the Cache does not track may have left tokens in any idle slot.
func (c *Cache) Disown() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.slots {
		if s := &c.slots[i]; !s.taken && s.cleared == nil {
			*s = slot{holds: true}
		}
	}
}

func (c *Cache) clear(i int) Clearing {
	c.slots[i] = slot{cleared: make(chan struct{}), usage: c.slots[i].usage}
	return Clearing{Slot: i, cache: c}
}
