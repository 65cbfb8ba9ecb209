package sched

import (
	"math"
	"time"
)

// Some decisions change when a time passes, with no event to announce it. The scheduler asks its caller for a Tick at
// the earliest such time. Every step starts without one, so a Tick never has to be canceled.
//
// Predicates only compare times, with reached, so forecasts and views can call them freely. The Ticks that they depend
// on are requested in scheduleTicks. A function that acts requests its own, with tickAt or reachedOrTickAt.
//
// If you add a call of reached, add its time to scheduleTicks. The tests fail if a plan waits for a time that no Tick
// covers.

// NextTick returns when the scheduler next needs a Tick, or the zero time if it needs none.
func (s *Scheduler) NextTick() time.Time {
	if s.nextTick.IsZero() {
		return time.Time{}
	}
	return s.origin.Add(s.nextTick.Sub(firstStep))
}

// reached reports whether t has come.
func (s *Scheduler) reached(t instant) bool {
	if s.onUnreached != nil && s.now.Before(t) {
		s.onUnreached(t)
	}
	return !s.now.Before(t)
}

// tickAt asks for a Tick at t, if that is in the future.
func (s *Scheduler) tickAt(t instant) {
	if s.now.Before(t) && t != endOfTime && !s.willTickBy(t) {
		s.nextTick = t
	}
}

// tickNow asks for another planning pass at once, because this one has changed facts that it had already used.
func (s *Scheduler) tickNow() { s.nextTick = s.now }

// reachedOrTickAt reports whether t has come, and otherwise asks for a Tick at t.
func (s *Scheduler) reachedOrTickAt(t instant) bool {
	s.tickAt(t)
	return s.reached(t)
}

// willTickBy reports whether t is in the future, and a Tick has been requested for then or earlier.
func (s *Scheduler) willTickBy(t instant) bool {
	return s.now.Before(t) && !s.nextTick.IsZero() && !s.nextTick.After(t)
}

// scheduleTicks asks for a Tick at each time at which a predicate may change its answer. The comments name those
// predicates. A Tick that turns out not to be needed is harmless.
func (s *Scheduler) scheduleTicks() {
	for _, m := range s.ordered {
		if m.check.pending {
			s.tickAt(m.check.at.Add(checkTimeout)) // checkIsSlow
		}
		if len(m.lanes) > 0 && m.usable() == 0 {
			s.tickAt(m.health.retryAt) // waitsAhead
		}
	}
	lowestOpen := math.MaxInt
	for _, c := range s.classes {
		if c.open > 0 {
			lowestOpen = min(lowestOpen, c.Priority)
		}
	}
	for _, w := range s.workers {
		for _, d := range w.model.demands {
			if d.class.Priority > lowestOpen {
				s.tickAt(d.lastDone.Add(thawDelay)) // busyAbove
			}
			s.tickAt(d.asideUntil) // standsAside
		}
		for r := range w.requests() {
			if len(r.passes) > 0 {
				s.tickAt(r.passesUntil) // standsAside
			}
			if r.Deadline > 0 && w.cache > 0 && len(w.model.lanes) > 0 {
				s.tickAt(r.due()) // slowsDeadline
			}
		}
		if w.claim != nil && w.claim.request != nil {
			s.tickForVictim(w, w.claim.request)
		}
	}
	if s.protectedTurn != nil {
		s.tickForProtectedTurn(s.protectedTurn)
	}
}

// tickForVictim covers mayPass, maySleep and evictability, for a worker whose room the waiter needs.
func (s *Scheduler) tickForVictim(w *worker, waiter *request) {
	s.tickAt(s.nextIdleGap(w, waiter))
	if w.dormant() {
		return
	}
	s.tickAt(w.model.nextSleep)
	s.tickAt(waiter.startBy)
	s.tickAt(s.lingersUntil(w.model, waiter))
	s.tickAt(s.quantumEnd(w, nil, waiter))
	for _, l := range w.model.lanes {
		for _, q := range l.queues {
			s.tickAt(q.front.startBy)
			s.tickAt(s.quantumEnd(w, q.front, waiter))
		}
	}
}

// tickForProtectedTurn covers protectedTurnIsDue and deadlineOutranks.
func (s *Scheduler) tickForProtectedTurn(t *protectedTurn) {
	if t.began.IsZero() && t.awaited > 0 {
		s.tickAt(t.latest)
	}
	for _, r := range s.deadlines {
		if r.urgent {
			s.tickAt(r.cutBy)
		}
	}
	for _, w := range s.workers {
		for r := range w.requests() {
			if r.Deadline > 0 && r.class.Priority > t.demand.class.Priority {
				s.tickAt(r.target.Add(-r.runTime()))
				s.tickAt(r.due())
			}
		}
	}
}

// tickWhenUnused covers movable, for an optional load.
func (s *Scheduler) tickWhenUnused(c *claim) {
	for _, w := range s.workers {
		if w.model != c.model && !w.model.Pinned {
			s.tickAt(w.unusedAt(c))
		}
	}
}
