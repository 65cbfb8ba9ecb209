package sched

import (
	"cmp"
	"slices"
	"time"
)

const (
	// The search for the cheapest set begins with the greedy one. It tries all sets of up to exactUpTo moves. Among
	// more, which are mostly alike, it takes only searchSteps steps.
	exactUpTo, searchSteps = 9, 48
	// idleHalfLife is the idleness after which a model is half as likely to be wanted again.
	idleHalfLife = time.Minute
	hotWeight    = 4
	// urgentWeight makes the wait count far more than the reload when a deadline has no time to spare.
	urgentWeight = 1_000_000
	// lastResortCost is added to the cost of displacing a worker that a deadline waits for, and of stopping a server
	// that runs elsewhere instead of putting it to sleep.
	lastResortCost = time.Hour
)

// move is one way in which a worker can make room: it is stopped, or it sleeps.
type move struct {
	worker *worker
	sleeps bool
	frees  amount // negative in a pool where it holds more asleep than awake
	cost   time.Duration
}

func stopping(w *worker) move { return move{worker: w, frees: w.settlesAt()} }

func sleeping(w *worker) move {
	return move{worker: w, sleeps: true, frees: w.sleepFrees}
}

// priced gives a move its cost: the time that it should lose. That is the wait for the worker to fall idle, and
// its return weighted by how likely that is. The claim may be nil.
func (s *Scheduler) priced(mv move, c *claim) move {
	w, m := mv.worker, mv.worker.model
	back := w.loadTook()
	wake := m.Sleep.Wake
	if m.Sleep.Freezes {
		wake = min(wake, back/2)
	}
	switch {
	case mv.sleeps:
		back = wake
		mv.cost = max(m.Sleep.Takes-swapTime, 0)
	case m.External && m.Sleep.Possible:
		mv.cost = lastResortCost
	case w.dormant():
		back = max(back-wake, 0)
		mv.cost = s.lostByStop(w)
	case s.maySleep(w):
		mv.cost = s.lostByStop(w)
	}
	mv.cost += time.Duration(s.likelihood(w) * float64(back+time.Millisecond))

	var wait time.Duration
	if c == nil || c.request == nil {
		wait = s.drainTime(w, nil)
	} else {
		wait = s.untilYield(mv, c.request)
		if mv.sleeps && s.madeLate(c.request, wait, m.Sleep.Takes-swapTime) {
			mv.cost += lastResortCost / 2
		}
		if c.request.urgent {
			// An interruption is as good as no wait. The cap keeps sums of costs from overflowing.
			wait = min(max(wait-interruptTime, 0), 10*time.Minute) * urgentWeight
		}
		if s.deadlineWaitsFor(m, c.request.class.Priority) && w == cmp.Or(m.firstUsable(), m.sleeper()) {
			mv.cost += lastResortCost
		}
	}
	// Changing victims would waste what has been drained so far.
	if w.wasClaimed && w.running > 0 {
		wait /= 4
	}
	mv.cost += wait
	return mv
}

// madeLate reports whether a waiter that could have its room after the wait would miss its deadline only by the delay.
func (s *Scheduler) madeLate(r *request, wait, delay time.Duration) bool {
	ends := s.now.Add(wait).Add(swapTime + r.model.readyIn()).Add(r.runTime())
	return r.Deadline > 0 && !ends.After(r.due()) && ends.Add(delay).After(r.due())
}

// likelihood weighs how likely the worker is to be wanted again. It is 1 for one that has just fallen idle.
func (s *Scheduler) likelihood(w *worker) float64 {
	switch m := w.model; {
	case w != m.workers[0]:
		return 1.0 / hotWeight // the model goes on without a spare replica
	case m.Hot || w.running > 0 || len(m.lanes) > 0:
		return hotWeight
	case w.starting():
		return 1
	}
	return 1 / (1 + float64(s.now.Sub(w.idleSince))/float64(idleHalfLife))
}

// lostByStop is the work that a sleep would keep, and an interruption would not.
func (s *Scheduler) lostByStop(w *worker) (lost time.Duration) {
	for r := range w.requests() {
		if w.model.Sleep.KeepsRequests && (!r.Resumable || !w.model.Resumable) {
			lost += r.elapsed(s.now)
		}
	}
	return lost
}

// cheapestCover returns the moves that make the need fit into the room at the least cost, with none to spare and at
// most one for each worker. Sleeps may take only what the room has left in other pools.
func cheapestCover(moves []move, need, room amount) ([]move, bool) {
	short := need.beyond(room)
	if short == nil {
		return nil, true
	}
	var sleeps []move
	var taken amount
	for _, mv := range moves {
		if mv.sleeps && mv.frees.overlaps(short) {
			if sleeps == nil {
				sleeps = make([]move, 0, len(moves)) // the stops join them later
			}
			sleeps = append(sleeps, mv)
			taken.add(mv.worker.toFallAsleep())
		}
	}
	stops := slices.DeleteFunc(moves, func(mv move) bool { return mv.sleeps || (!mv.frees.overlaps(short) && !mv.frees.overlaps(taken)) })
	if !covers(stops, short) {
		return nil, false
	}
	// Often the cheapest stop is enough by itself, and then no other set of stops can cost less.
	if cheapest := []move{slices.MinFunc(stops, byCost)}; len(sleeps) == 0 && covers(cheapest, short) {
		return cheapest, true
	}
	slices.SortFunc(stops, byCost)
	search := coverSearch{short: short}
	search.run(stops)
	if len(sleeps) == 0 {
		return search.best, true
	}

	// Stops alone are sure to do, so the search among all moves may end at any time. It tries the sleeps first.
	for _, t := range taken {
		if short.in(t.pool) == 0 {
			search.short.change(t.pool, min(need.in(t.pool)-room.in(t.pool), 0))
		}
	}
	slices.SortFunc(sleeps, byCost)
	search.run(append(sleeps, stops...))
	return search.best, true
}

func byCost(a, b move) int {
	if a.cost != b.cost {
		return cmp.Compare(a.cost, b.cost)
	}
	return cmp.Compare(a.worker.id, b.worker.id)
}

func covers(moves []move, short amount) bool {
	for _, s := range short {
		for _, mv := range moves {
			s.bytes -= mv.frees.in(s.pool)
		}
		if s.bytes > 0 {
			return false
		}
	}
	return true
}

// coverSearch is a branch-and-bound search over sets of moves.
type coverSearch struct {
	short    amount // negative where there is room to spare
	chosen   []move
	best     []move
	bestCost time.Duration
	steps    int // that are left
}

// run improves on the best set so far, and then drops the moves that it does not need.
func (s *coverSearch) run(moves []move) {
	s.steps = searchSteps
	if len(moves) <= exactUpTo {
		s.steps = 1 << exactUpTo
	}
	s.try(moves, 0)

	left := s.short.clone()
	for _, mv := range s.best {
		left.subtract(mv.frees)
	}
	for i, mv := range slices.Backward(s.best) {
		left.add(mv.frees)
		if covers(nil, left) {
			s.best, s.bestCost = slices.Delete(s.best, i, i+1), s.bestCost-mv.cost
		} else {
			left.subtract(mv.frees)
		}
	}
}

func (s *coverSearch) try(rest []move, cost time.Duration) {
	if covers(nil, s.short) {
		s.best, s.bestCost = append(s.best[:0], s.chosen...), cost
		return
	}
	for i, mv := range rest {
		s.steps--
		tooDear := s.best != nil && cost+mv.cost >= s.bestCost
		if (tooDear && !mv.sleeps) || (s.best != nil && s.steps < 0) {
			return // the stops are in order of cost
		}
		if tooDear || slices.ContainsFunc(s.chosen, func(other move) bool { return other.worker == mv.worker }) {
			continue
		}
		s.chosen = append(s.chosen, mv)
		s.short.subtract(mv.frees)
		s.try(rest[i+1:], cost+mv.cost)
		s.short.add(mv.frees)
		s.chosen = s.chosen[:len(s.chosen)-1]
	}
}
