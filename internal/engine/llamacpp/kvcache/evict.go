package kvcache

import (
	"cmp"
	"slices"
	"time"
)

// savesLimit bounds the total time of the saves before one eviction. The request with the most unsaved work is always
// saved.
const savesLimit = 300 * time.Millisecond

// Saves describes the saves before one eviction, which the worker does one after the other.
type Saves struct {
	Mine    bool          // they include that of the request that asked
	Time    time.Duration // the total for all saves
	Rescued int           // the total of unsaved tokens that they preserve
}

// Evict records that the request was interrupted for its worker's eviction. It picks the requests to save, those with
// the most unsaved tokens first. cost estimates the time to save a number of tokens.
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
		if s.evicted && s.holds { // its request has called Evict and left already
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
