package sched

import (
	"slices"
	"time"
)

const (
	shortestLinger = 250 * time.Millisecond
	longestLinger  = 3 * time.Second
	// idleGapsKept is how many recent idle gaps predict the next.
	idleGapsKept = 32
	// idleGapMargin is how many swap round trips an idle gap must be expected to last before a swap is made in it.
	idleGapMargin = 1.5
	// lostAttemptLimit is how many attempts in a row may be lost before that is taken for a pattern. It leaves
	// the engine one attempt in smaller steps.
	lostAttemptLimit = 4
)

// demand is one class's use of one model: its current requests, and the pattern of pauses between them.
type demand struct {
	model *model
	class *class

	open, running int // requests admitted and not ended, and those of them on a slot
	lastDone      instant
	asideUntil    instant // see bridge
	// progressAt is when its work last got somewhere, or began to wait.
	progressAt instant
	// longPauses counts the consecutive pauses that were longer than the linger time. After two, the model stops
	// lingering.
	longPauses int
	idleGaps   []time.Duration // the recent pauses that were longer than the linger time
	// streak is when the first and the latest request came, of those with no idle gap between them.
	streak struct{ first, latest instant }
	// slowdown is how much longer than forecast its requests have lately taken, giving way to higher classes.
	slowdown float64
}

func (m *model) demand(c *class) *demand {
	for _, d := range m.demands {
		if d.class == c {
			return d
		}
	}
	d := &demand{model: m, class: c, slowdown: 1}
	m.demands = append(m.demands, d)
	return d
}

func (d *demand) arrive(now instant) {
	d.streak.latest = now
	d.open++
	if d.open > 1 {
		return
	}
	d.progressAt = now
	switch pause := now.Sub(d.lastDone); {
	case d.lastDone.IsZero():
		d.streak.first = now
	case pause > d.model.linger():
		d.streak.first = now
		d.longPauses++
		d.idleGaps = append(d.idleGaps, pause)
		d.idleGaps = slices.Delete(d.idleGaps, 0, max(len(d.idleGaps)-idleGapsKept, 0))
	default:
		d.longPauses = 0
	}
}

// linger is how long an idle model stays loaded in case its caller sends another request at once.
func (m *model) linger() time.Duration {
	return min(max(m.swapCost()/2, shortestLinger), longestLinger)
}

// lingersUntil is when the model stops lingering for work of r's rank or above. It is zero if it does not linger.
func (s *Scheduler) lingersUntil(m *model, r *request) instant {
	var until instant
	for _, d := range m.demands {
		if s.rank(d) >= s.rank(r.demand) && d.longPauses < 2 && !d.lastDone.IsZero() {
			until = max(until, d.lastDone.Add(m.linger()))
		}
	}
	return until
}

// nextIdleGap is the earliest time at which evicting the worker for r is expected to pay. That is when the higher
// classes that use it are expected to stay away for well over the swap's round trip. The time may be in the past.
func (s *Scheduler) nextIdleGap(w *worker, r *request) instant {
	var at instant
	if !r.class.Preemptible {
		return at
	}
	need := idleGapNeeded(w, r)
	for _, d := range w.model.demands {
		if s.rank(d) > s.rank(r.demand) && !d.lastDone.IsZero() {
			at = max(at, d.lastDone.Add(d.idleTimeNeeded(s.now.Sub(d.lastDone), need)))
		}
	}
	return at
}

// idleGapNeeded is how long an idle gap has to last for it to be worth displacing the worker.
func idleGapNeeded(w *worker, r *request) time.Duration {
	roundTrip := r.model.readyIn() + w.swapCost()
	if r.model.expectsSleep() {
		roundTrip += r.model.Sleep.Takes
	}
	need := time.Duration(idleGapMargin * float64(roundTrip))
	// If more work is queued than the swap costs, swap in any idle gap that is long enough to repay it. Otherwise that
	// work would advance only in protected turns, which are worse for both classes.
	if l := r.model.lane(r.class); l != nil && r.model.timeFor(l.work()) > roundTrip {
		need = roundTrip
	}
	if r.lostAttempts >= lostAttemptLimit {
		need = max(need, roundTrip+r.longestLostAttempt)
	}
	return need
}

// untilIdleGap is the expected wait for nextIdleGap. That time moves away whenever a gap ends too soon, so this adds
// the short gaps that have recently come for each long one.
func (s *Scheduler) untilIdleGap(w *worker, r *request) time.Duration {
	wait := s.nextIdleGap(w, r).Sub(s.now)
	if wait <= 0 {
		return 0
	}
	var falseStarts time.Duration
	for _, d := range w.model.demands {
		if s.rank(d) <= s.rank(r.demand) {
			continue
		}
		quiet := d.idleTimeNeeded(0, idleGapNeeded(w, r))
		short, long := time.Duration(0), time.Duration(1)
		for _, gap := range d.idleGaps {
			if gap < quiet {
				short += gap
			} else {
				long++
			}
		}
		falseStarts = max(falseStarts, short/long)
	}
	return wait + falseStarts
}

// idleTimeNeeded returns how long the demand must have been idle before the rest of the gap is expected to last for
// need. The result is at least idle. The expectation is the mean remainder of the recent gaps that lasted as long,
// plus one imagined gap of twice the length so far. It only falls between two recorded lengths, so only those
// lengths are tried.
func (d *demand) idleTimeNeeded(idle, need time.Duration) time.Duration {
	for {
		sum, count, shortest := idle, time.Duration(1), never
		for _, gap := range d.idleGaps {
			if gap > idle {
				sum, count, shortest = sum+gap-idle, count+1, min(shortest, gap)
			}
		}
		switch {
		case sum/count >= need:
			return idle
		case count == 1:
			return need
		}
		idle = shortest
	}
}

// contested reports whether a class above the priority has had work since the given time.
func (s *Scheduler) contested(priority int, since instant) bool {
	for _, higher := range s.classes {
		if higher.Priority > priority && (higher.open > 0 || higher.lastDone.After(since)) {
			return true
		}
	}
	return false
}
