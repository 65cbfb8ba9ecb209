// Package kvcache tracks the use of a KV cache that the slots of one llama-server share.
//
// When such a cache overflows, llama-server fails every request in it. So a request enters only once there is room
// for its prompt and the start of its reply, and when replies outgrow the cache, the least important request is
// asked to leave. What idle slots still hold takes room too, and slows the others, so the package also says when to
// clear those. It calls no worker itself.
package kvcache

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// headroom is how many tokens are kept free ahead of each reply, since the worker runs ahead of its reader.
const headroom = 256

// Cache tracks one shared cache. It is safe for concurrent use.
type Cache struct {
	size int

	mu           sync.Mutex
	reservations []*Reservation // running and waiting
	slots        []slot
}

// New returns an empty Cache with room for size tokens.
func New(size, slots int) *Cache { return &Cache{size: size, slots: make([]slot, slots)} }

// Request describes one turn of a request.
type Request struct {
	Slot        int
	Priority    int
	Arrival     time.Time
	Preemptible bool
	Alone       bool // it takes the whole cache, whatever its size
	Most        int  // tokens that it can ever have; zero if only the cache's size limits them
	Usage
}

// Usage is the part of a Request that changes while it runs.
type Usage struct {
	Tokens  int  // of its whole prompt, and its reply so far
	Unsaved int  // how many of those would be lost without a save
	Guessed bool // Tokens may be far too low, so no other request is admitted
	Stays   bool // it cannot be resumed, so it is never asked to leave
}

// Reservation is one request's room in the cache, granted or still awaited. Call Leave or Pause once.
type Reservation struct {
	cache     *Cache
	request   Request
	admitted  chan struct{}
	running   bool
	mustLeave bool // its room is needed
}

// Enter queues a request for room.
func (c *Cache) Enter(r Request) *Reservation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.enter(r)
}

// EnterAlone is Enter for a cache in which no request runs or waits. For any other it returns nil.
func (c *Cache) EnterAlone(r Request) *Reservation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.reservations) > 0 {
		return nil
	}
	return c.enter(r)
}

func (c *Cache) enter(r Request) *Reservation {
	r.Most = min(cmp.Or(r.Most, c.size), c.size)
	t := &Reservation{cache: c, request: r, admitted: make(chan struct{})}
	c.reservations = append(c.reservations, t)
	c.allocate()
	return t
}

// Admitted returns a channel that is closed once the request has its room.
func (t *Reservation) Admitted() <-chan struct{} { return t.admitted }

// Update notes how far the request has come, and reports whether it may go on. If not, it must Pause and enter again.
func (t *Reservation) Update(u Usage) (mayContinue bool) {
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	t.request.Usage = u
	t.cache.allocate()
	return !t.mustLeave
}

// Crowded reports whether the request's slot has shared the cache with another since it was last empty.
func (t *Reservation) Crowded() bool {
	if t == nil {
		return false
	}
	t.cache.mu.Lock()
	defer t.cache.mu.Unlock()
	return t.cache.slots[t.request.Slot].scattered
}

// Leave gives the room back. The request's tokens stay in its slot until that is cleared or taken.
func (t *Reservation) Leave() { t.leave(nil) }

// Pause is Leave for a request that will be back for its slot.
func (t *Reservation) Pause() { t.leave(t) }

func (t *Reservation) leave(pausedBy *Reservation) {
	c := t.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reservations = slices.DeleteFunc(c.reservations, func(other *Reservation) bool { return other == t })
	if s := &c.slots[t.request.Slot]; t.running {
		s.taken = false
		if s.cleared == nil { // otherwise it never got to use the slot
			s.holds, s.pausedBy, s.left, s.usage = true, pausedBy, time.Now(), t.request.Usage
		}
	}
	c.allocate()
}

func (t *Reservation) need() int {
	if t.request.Alone {
		return t.cache.size
	}
	return min(t.request.Tokens+headroom, t.request.Most)
}

// firmness is higher for a request that is harder to displace, whatever its priority.
func (t *Reservation) firmness() int {
	switch {
	case t.running && t.request.Stays:
		return 2
	case t.running && !t.request.Preemptible:
		return 1
	}
	return 0
}

// byClaim puts the request with the better claim to room first.
func byClaim(a, b *Reservation) int {
	if order := cmp.Or(b.firmness()-a.firmness(), b.request.Priority-a.request.Priority); order != 0 {
		return order
	}
	switch {
	case a.running == b.running:
		return a.request.Arrival.Compare(b.request.Arrival)
	case a.running:
		return -1
	}
	return 1
}

// allocate hands out room in the order of byClaim. A waiting request that does not fit blocks those behind it, so that
// none starves.
func (c *Cache) allocate() {
	slices.SortStableFunc(c.reservations, byClaim)
	unused := c.size     // room that no running request needs
	unpromised := c.size // room left if all requests that cannot leave grow to their maximum
	closed := false      // no more waiting requests are admitted
	for _, t := range c.reservations {
		if t.running {
			unused -= t.need()
			closed = closed || t.request.Guessed
		}
		if t.running && t.request.Stays {
			unpromised -= t.request.Most
		}
	}
	unclaimed := c.size // room left after the requests ahead in the order
	for _, t := range c.reservations {
		switch {
		case t.running:
			unclaimed -= t.need()
			t.mustLeave = unclaimed < 0 && !t.request.Stays
		case closed, t.need() > unclaimed, t.request.Stays && t.request.Most > unpromised:
			closed = true
		case t.need() > unused: // until those behind it have left
			unclaimed -= t.need()
			closed = true
		default:
			unclaimed, unused = unclaimed-t.need(), unused-t.need()
			if t.request.Stays {
				unpromised -= t.request.Most
			}
			closed = t.request.Guessed
			c.admit(t)
		}
	}
}

func (c *Cache) admit(t *Reservation) {
	t.running = true
	s := &c.slots[t.request.Slot]
	s.taken, s.holds, s.pausedBy = true, false, nil
	for i := range c.slots {
		c.slots[i].evicted = false
	}
	close(t.admitted)
}
