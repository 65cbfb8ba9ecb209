package kvcache

import (
	"cmp"
	"slices"
	"time"
)

// savesLimit is how long the saves of one eviction may take together. The dearest request is saved in any case.
const savesLimit = 300 * time.Millisecond

// Saves are those of one eviction. The worker does them one after the other.
type Saves struct {
	Mine    bool          // they include that of the request that asked
	Time    time.Duration // of all
	Rescued int           // tokens, likewise
}

// Evict says that the request was cut for its worker's eviction, and returns which of the requests are to be
// saved: those that are dearest to redo. cost gives the time of a save of so many tokens.
func (t *Reservation) Evict(cost func(tokens int) time.Duration) (saves Saves) {
	c := t.cache
	c.mu.Lock()
	c.slots[t.request.Slot].evicted = true
	type stake struct {
		slot int
		Usage
	}
	var stakes []stake
	for _, other := range c.reservations {
		if other.running {
			stakes = append(stakes, stake{other.request.Slot, other.request.Usage})
		}
	}
	for i, s := range c.slots {
		if s.evicted && s.holds { // it has been through this already
			stakes = append(stakes, stake{i, s.usage})
		}
	}
	c.mu.Unlock()

	slices.SortFunc(stakes, func(a, b stake) int { return cmp.Or(b.Unsaved-a.Unsaved, a.slot-b.slot) })
	for i, s := range stakes {
		total := saves.Time + cost(s.Tokens)
		if i == 0 || (s.Unsaved > 0 && total <= savesLimit) {
			saves.Time, saves.Rescued = total, saves.Rescued+s.Unsaved
			saves.Mine = saves.Mine || s.slot == t.request.Slot
		}
	}
	return saves
}
