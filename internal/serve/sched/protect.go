package sched

import (
	"math"
	"time"

	"drayman/internal/core/reason"
)

const (
	// Protected turns may take one part in protectedShare of the time.
	protectedShare        = 10
	shortestProtectedTurn = time.Second
)

// protectedTurn is a period in which starved work outranks everything. There is at most one at a time.
//
// It is announced first. Later requests have it in their ETAs, and it begins once the earlier ones have their slots.
// If an admitted deadline would be missed because of it, it goes back to being announced, and keeps the time that it
// has left.
type protectedTurn struct {
	demand  *demand
	awaited int     // earlier requests that still wait
	latest  instant // when all of those should have been done
	began   instant // zero until there are none
	served  instant // when its work first ran
	length  time.Duration
	reload  time.Duration // what bringing back the displaced models will cost
	spent   time.Duration // before it last gave way to a deadline
	over    bool          // only work that has to finish goes on
}

func (t *protectedTurn) protects(d *demand) bool {
	return t != nil && t.demand == d && !t.began.IsZero() && !t.over
}

// left is how much of its length a turn has still to run.
func (t *protectedTurn) left(now instant) time.Duration {
	if t.served.IsZero() {
		return t.length
	}
	return max(t.served.Add(t.length).Sub(now), 0)
}

// Protected is the time that finished protected turns have taken, with the reloads that they caused.
func (s *Scheduler) Protected() time.Duration { return s.protectedTime }

// rank is the priority that a demand has now.
func (s *Scheduler) rank(d *demand) int {
	if s.protectedTurn.protects(d) {
		return math.MaxInt
	}
	return d.class.Priority
}

// updateProtectedTurn announces, begins and ends protected turns.
func (s *Scheduler) updateProtectedTurn() {
	if t := s.protectedTurn; t != nil {
		if !t.served.IsZero() && s.reachedOrTickAt(t.served.Add(t.length)) {
			t.over = true
		}
		if !s.couldRun(t.demand) || (t.over && s.finishing(t) == nil) || s.closing {
			s.endProtectedTurn(t)
		} else if !t.began.IsZero() && s.deadlineOutranks(t) {
			s.suspendProtectedTurn(t)
		}
	}
	if s.protectedTurn == nil {
		s.announceProtectedTurn()
	}
	if t := s.protectedTurn; s.protectedTurnIsDue() {
		t.began = s.now
		d := t.demand
		for _, w := range d.model.workers {
			for r := range w.requests() {
				if !w.frozen() {
					s.noteServed(r, r.lostAttempts > 0)
				}
			}
		}
		if t.spent > 0 {
			return // it has been reported before
		}
		s.emit(Report{Model: d.model.Name, Why: reason.New(reason.ProtectedTurn,
			"%s work for %s has made no progress for %s, and gets a protected turn",
			d.class.name, d.model.Name, rounded(s.now.Sub(d.progressAt)))})
	}
}

// endProtectedTurn counts what the turn took, and keeps the next one away for long enough.
func (s *Scheduler) endProtectedTurn(t *protectedTurn) {
	took := t.spent + t.reload
	if !t.began.IsZero() && (!t.served.IsZero() || t.reload > 0) {
		took += s.now.Sub(t.began)
	}
	if took > 0 {
		s.protectedTime += took
		s.nextProtected = s.now.Add(t.reload + (protectedShare-1)*took)
	}
	s.protectedTurn = nil
}

// suspendProtectedTurn takes the protection away until the deadlines that were admitted so far are safe. Work that is lost
// by this has shown how long it runs at least, so that no deadline is admitted again which would cut it as early.
func (s *Scheduler) suspendProtectedTurn(t *protectedTurn) {
	t.spent += s.now.Sub(t.began)
	t.length = max(t.left(s.now), interruptTime)
	t.began, t.served, t.over = 0, 0, false
	for _, w := range t.demand.model.workers {
		for r := range w.requests() {
			r.mustFinish, r.wasProtected = false, false
		}
	}
	s.awaitEarlier(t)
}

func (s *Scheduler) protectedTurnIsDue() bool {
	t := s.protectedTurn
	return t != nil && t.began.IsZero() && (t.awaited == 0 || s.reached(t.latest)) && !s.deadlineOutranks(t)
}

// couldRun reports whether a demand has work that only other work keeps from running.
func (s *Scheduler) couldRun(d *demand) bool {
	l := d.model.lane(d.class)
	return d.running > 0 || (l != nil && s.leastSlack(l) != nil)
}

// announceProtectedTurn gives the next turn to the work that has been starved longest.
func (s *Scheduler) announceProtectedTurn() {
	if s.closing || len(s.requests) == 0 || !s.reachedOrTickAt(s.nextProtected) {
		return
	}
	var starved *demand
	for _, m := range s.ordered {
		for _, d := range m.demands {
			// Most demands are not due before the next Tick, and need no closer look.
			due := d.progressAt.Add(d.class.MaxWait)
			if s.willTickBy(due) || (starved != nil && !d.progressAt.Before(starved.progressAt)) {
				continue
			}
			if s.blockedByHigherClass(d) && s.reachedOrTickAt(due) {
				starved = d
			}
		}
	}
	if starved == nil {
		return
	}
	s.protectedTurn = &protectedTurn{demand: starved, length: max(starved.model.readyIn(), shortestProtectedTurn)}
	if starved.model.usable() > 0 {
		s.protectedTurn.length = shortestProtectedTurn
	}
	s.awaitEarlier(s.protectedTurn)
}

// awaitEarlier lets the higher requests that wait now go before the turn, unless they can give way and have no deadline.
func (s *Scheduler) awaitEarlier(t *protectedTurn) {
	for _, r := range s.requests {
		if r.queue != nil && r.precedes != t && (r.Deadline > 0 || !r.class.Preemptible) && r.class.Priority > t.demand.class.Priority {
			r.precedes = t
			t.latest = max(t.latest, r.arrived.Add(max(r.Deadline, 2*r.forecast, shortestProtectedTurn)))
			t.awaited++
		}
	}
}

// blockedByHigherClass reports whether higher work has kept a demand from making progress. Once that has lasted for
// its class's MaxWait, the demand is starved.
func (s *Scheduler) blockedByHigherClass(d *demand) bool {
	m := d.model
	if d.open == 0 || d.class.MaxWait == 0 || m.need == nil || s.now.Before(m.health.retryAt) {
		return false
	}
	if !s.contested(d.class.Priority, d.progressAt) || !s.couldRun(d) {
		return false
	}
	for _, w := range m.workers {
		for r := range w.requests() {
			if r.demand == d && !w.frozen() {
				return false
			}
		}
	}
	return true
}

// displaced makes the turn long enough to be worth an eviction.
func (t *protectedTurn) displaced(w *worker) {
	t.reload += w.swapCost()
	t.length = max(t.length, t.demand.model.readyIn()+t.reload)
}

// noteServed starts the turn's clock. Work that is at risk of being interrupted, and would then go
// back to its start, gets to finish.
func (s *Scheduler) noteServed(r *request, atRisk bool) {
	t := s.protectedTurn
	if !t.protects(r.demand) {
		return
	}
	if t.served.IsZero() {
		t.served = s.now
		s.tickAt(t.served.Add(t.length))
	}
	if (atRisk || t.spent > 0) && r.preemptible && !r.invalidated && s.finishing(t) == nil && (!r.model.Resumable || r.lostProtectedWork) {
		r.mustFinish = true
	}
	r.wasProtected = true
	if len(s.deadlines) > 0 {
		s.tickNow() // their time to spare was worked out without this request in their way
	}
}

// finishing returns the request that keeps a turn from ending, or nil.
func (s *Scheduler) finishing(t *protectedTurn) *request {
	for _, w := range t.demand.model.workers {
		for r := range w.requests() {
			if r.mustFinish {
				return r
			}
		}
	}
	return nil
}

// protectedTurnDelay is how long the protected turn, announced or under way, keeps r from its model.
func (s *Scheduler) protectedTurnDelay(r *request) time.Duration {
	t := s.protectedTurn
	if t == nil || r.precedes == t || r.class.Priority <= t.demand.class.Priority {
		return 0
	}
	other, m := t.demand.model, r.model
	left := t.length
	if other.usable() == 0 {
		left = max(left, other.readyIn()+m.swapCost()) // as displaced will make it
	}
	if !t.served.IsZero() {
		left = t.left(s.now)
	}
	left = min(left, s.workLeft(t.demand))
	if running := s.finishing(t); running != nil {
		left = max(left, s.remaining(running))
	} else if l := other.lane(t.demand.class); l != nil && t.served.IsZero() && (!other.Resumable || l.queues[0].front.lostProtectedWork) {
		left = max(left, s.length(l.queues[0].front))
	}
	switch {
	case other == m && m.width() > 1 && m.Shared.Tokens == 0:
		return 0
	case other == m:
		return left
	case other.usable() > 0:
		if m.usable() > 0 || s.fitsWithout(m, func(w *worker) bool { return w.model != other && !w.model.Pinned }) {
			return 0
		}
		return s.loadLeft(other.workers[0]) + left + m.readyIn()
	case m.Pinned || s.fitsWithout(other, func(w *worker) bool { return w.model != m && !w.model.Pinned }) && m.usable() > 0:
		return 0
	}
	return other.readyIn() + left + m.swapCost()
}

// workLeft is how long a demand needs for the requests that it has now.
func (s *Scheduler) workLeft(d *demand) time.Duration {
	var running, waiting time.Duration
	for _, w := range d.model.workers {
		running = max(running, s.drainTime(w, nil))
	}
	if l := d.model.lane(d.class); l != nil {
		waiting = max(d.model.timeFor(l.work()), l.work()/time.Duration(l.count))
	}
	return running + waiting
}
