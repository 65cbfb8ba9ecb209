package sweep

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"drayman/internal/serve/estimate"
	"drayman/internal/tools/rig"
)

// SharedCache returns the tokens that a launch's slots share, or zero if each has room for a whole context.
func SharedCache(about rig.About) int {
	size := slices.Index(about.Command, "--ctx-size") + 1
	if about.Slots > 1 && slices.Contains(about.Command, "--kv-unified") &&
		size > 0 && size < len(about.Command) && about.Command[size] == strconv.Itoa(about.Context) {
		return about.Context
	}
	return 0
}

// Share makes requests use the launch's shared cache, if it has one, as they do
// when drayman serves it. They start in order, each in the lowest free slot,
// once fewer than width are running and its tokens fit, because llama-server
// fails every request if the cache overflows. A width of zero means the number
// of slots.
func (s *Server) Share(about rig.About, width int) {
	if tokens := SharedCache(about); tokens > 0 {
		s.shared = &sharedCache{size: tokens, width: cmp.Or(width, about.Slots), slots: make([]int, about.Slots)}
	}
}

type sharedCache struct {
	size, width int

	mu            sync.Mutex
	slots         []int // the tokens that each one's request may come to hold; zero if it is free
	running, held int
	waiting       []*entrant
}

type entrant struct {
	tokens, width int
	slot          chan int
}

// enter waits for room, and returns the request's slot. It needs no context,
// since the requests that it waits for are canceled together with it.
func (c *sharedCache) enter(tokens int) int {
	e := &entrant{tokens: min(tokens, c.size), width: c.width, slot: make(chan int, 1)}
	c.mu.Lock()
	if c.running+len(c.waiting) < estimate.FewCallers {
		e.width = max(e.width, estimate.FewCallers)
	}
	c.waiting = append(c.waiting, e)
	c.admit()
	c.mu.Unlock()
	return <-e.slot
}

func (c *sharedCache) leave(slot int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	c.held -= c.slots[slot]
	c.slots[slot] = 0
	c.admit()
}

func (c *sharedCache) admit() {
	for len(c.waiting) > 0 {
		e, slot := c.waiting[0], slices.Index(c.slots, 0)
		if slot < 0 || c.running >= e.width || c.held+e.tokens > c.size {
			return
		}
		c.running++
		c.held += e.tokens
		c.slots[slot], c.waiting = e.tokens, c.waiting[1:]
		e.slot <- slot
	}
}

// draftRoom is what a step's drafted tokens may take of the cache, beyond the reply.
const draftRoom = 16

// footprint is the most of the cache that a request can hold. A prompt of text has fewer tokens than bytes.
func footprint(p prompt, want reply) int {
	return cmp.Or(len(p.ids), len(p.text)+headroom) + want.limit + draftRoom
}

// erase empties a slot, since attention runs over the tokens of idle ones too. If that fails, llama-server
// empties it once the cache is full.
func (s *Server) erase(ctx context.Context, slot int) {
	_, _ = s.fetch(ctx, fmt.Sprintf("/slots/%d?action=erase", slot), object{})
}

// eraseAll removes what other callers have left in a shared cache.
func (s *Server) eraseAll(ctx context.Context) {
	if s.shared == nil {
		return
	}
	for slot := range s.shared.slots {
		s.erase(ctx, slot)
	}
}
