package sched

import (
	"maps"
	"slices"
	"time"
)

// pace is how fast a call computes: on a shared cache, the others there slow it.
type pace struct {
	slowdown float64
	timedAt  time.Time // when done was last brought up to date
}

// catchUp counts what the call has computed since it was last timed.
func (c *call) catchUp(now time.Time) {
	c.done += scaled(now.Sub(c.timedAt), 1/c.slowdown)
	c.timedAt = now
}

// retime sets the speeds of the calls on shared caches, after some may have come or gone.
func (w *world) retime() {
	for _, id := range slices.Sorted(maps.Keys(w.procs)) {
		p := w.procs[id]
		if p.spec.Shared.Tokens == 0 || p.frozen {
			continue
		}
		for _, index := range slices.Sorted(maps.Keys(p.slots)) {
			c := p.slots[index]
			if slowdown := p.slowdownOf(c); slowdown != c.slowdown && !c.outgrows {
				c.catchUp(w.now)
				c.slowdown = slowdown
				c.attempt++
				w.awaitEnd(c)
			}
		}
	}
}

func (p *proc) slowdownOf(c *call) float64 {
	slowdown := 1.0
	for _, index := range slices.Sorted(maps.Keys(p.slots)) {
		if other := p.slots[index]; other != c {
			slowdown += p.spec.Shared.Widths.For(other.Prompt).Crowding
		}
	}
	return slowdown
}

func (w *world) checkCache(p *proc) {
	cache, tokens := p.spec.Shared.Tokens, 0
	for _, c := range p.slots {
		tokens += c.tokensIn(cache)
	}
	w.require(tokens <= cache, "the requests on %s have %d tokens in a cache of %d", p.spec.Name, tokens, cache)
}
