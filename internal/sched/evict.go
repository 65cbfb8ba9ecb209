package sched

import (
	"cmp"
	"slices"
	"time"
)

const (
	// searchLimit bounds the search for the cheapest set. Its first answer is the greedy one, and up
	// to about nine candidates it is exact.
	searchLimit = 512
	// forgetting is the idleness after which a model is half as likely to be wanted again.
	forgetting = time.Minute
	hotWeight  = 4
	// urgentWeight makes the wait count far more than the reload when a deadline has no time to spare.
	urgentWeight = 1_000_000
	// promisedCost makes a worker that a deadline waits for the last choice.
	promisedCost = time.Hour
)

type candidate struct {
	worker *worker
	cost   time.Duration
}

// evictionCost is the time that evicting a worker should lose: the wait for it to fall idle, and its
// reload weighted by how likely that is. The claim may be nil.
func (s *Scheduler) evictionCost(w *worker, c *claim) time.Duration {
	m := w.model
	reload := float64(w.loadTook() + time.Millisecond)
	switch {
	case w != m.workers[0]:
		reload /= hotWeight // the model goes on without a spare replica
	case m.Hot || w.running > 0 || len(m.lanes) > 0:
		reload *= hotWeight
	case w.state == Serving:
		reload /= 1 + float64(s.now.Sub(w.idleSince))/float64(forgetting)
	}
	wait := s.drainTime(w, nil)
	if c != nil && c.request != nil {
		wait = s.untilYield(w, c.request)
		if c.request.urgent {
			// An interruption is as good as no wait. The cap keeps sums of costs from overflowing.
			wait = min(max(wait-interruptTime, 0), 10*time.Minute) * urgentWeight
		}
		if w == m.firstUsable() && s.promisedTo(m, c.request.class.Priority) {
			reload += float64(promisedCost)
		}
	}
	// Changing victims would waste what has been drained so far.
	if w.wasClaimed && w.running > 0 {
		wait /= 4
	}
	return time.Duration(reload) + wait
}

// cheapestCover returns the workers that free at least short at the least cost, with none to spare.
func cheapestCover(candidates []candidate, short amount) ([]*worker, bool) {
	if short == nil {
		return nil, true
	}
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return !c.worker.size.overlaps(short) })
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.cost, b.cost) })
	if !covers(candidates, short) {
		return nil, false
	}
	search := coverSearch{short: short.clone()}
	search.try(candidates, 0)

	best := search.best
	for i := len(best) - 1; i >= 0; i-- {
		if fewer := slices.Delete(slices.Clone(best), i, i+1); covers(fewer, short) {
			best = fewer
		}
	}
	workers := make([]*worker, len(best))
	for i, c := range best {
		workers[i] = c.worker
	}
	return workers, true
}

func covers(candidates []candidate, short amount) bool {
	for _, s := range short {
		for _, c := range candidates {
			s.bytes -= c.worker.size.in(s.pool)
		}
		if s.bytes > 0 {
			return false
		}
	}
	return true
}

// coverSearch is a branch-and-bound search over sets of candidates.
type coverSearch struct {
	short    amount
	chosen   []candidate
	best     []candidate
	bestCost time.Duration
	steps    int
}

func (s *coverSearch) try(rest []candidate, cost time.Duration) {
	if covers(nil, s.short) {
		s.best, s.bestCost = slices.Clone(s.chosen), cost
		return
	}
	for i, c := range rest {
		if s.steps++; s.best != nil && (cost+c.cost >= s.bestCost || s.steps > searchLimit) {
			return
		}
		s.chosen = append(s.chosen, c)
		s.short.subtract(c.worker.size)
		s.try(rest[i+1:], cost+c.cost)
		s.short.add(c.worker.size)
		s.chosen = s.chosen[:len(s.chosen)-1]
	}
}
