package plan

import "drayman/internal/text/size"

const (
	// mostSharedSlots is the most requests that share one cache. The scheduler learns how many are worth running at
	// once.
	mostSharedSlots = 32
	// leastSlotTokens is the least cache per slot. With less, a slot would hardly ever find room.
	leastSlotTokens = 256
	// slotsShare is how much the slots may add to a launch's memory, which other models then cannot have.
	slotsShare = 0.2
)

// withSlots lets as many requests share the choice's cache as the memory allows. The cache stays as large as one
// request's context, so a slot costs only what does not grow with its tokens: a sampler, and any state or window.
func (f *fitter) withSlots(c choice) choice {
	if !f.in.ShareCache || c.pools() || c.unshared || c.savesPartly() {
		return c
	}
	wide, most := c, float64(total(c.memory()))*(1+slotsShare)
	wide.shared = true
	for wide.slots = mostSharedSlots; wide.slots > 1; wide.slots /= 2 {
		useful := wide.slots*leastSlotTokens <= c.context && wide.slots <= c.batch && (c.logicalBatch == 0 || wide.slots <= c.logicalBatch)
		if memory := wide.memory(); useful && f.fits(wide) && float64(total(memory)) <= most && !exceeds(memory, f.in.Declared) {
			return wide
		}
	}
	return c
}

// caches returns how many caches of a whole context the worker has.
func (r *run) caches() int64 {
	if r.shared {
		return 1
	}
	return r.slots
}

// sharedCache returns the tokens that the slots share, or zero.
func (r *run) sharedCache() int {
	if r.shared {
		return int(r.context)
	}
	return 0
}

func total(memory size.Pools) (sum int64) {
	for _, bytes := range memory {
		sum += bytes
	}
	return sum
}

func exceeds(memory, limits size.Pools) bool {
	for pool, limit := range limits {
		if memory[pool] > limit {
			return true
		}
	}
	return false
}
