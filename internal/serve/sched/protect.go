package sched

import (
	"math"
	"time"

	"drayman/internal/core/reason"
)

const (
	// protectedShare is the inverse of the share of the time that protected turns may take.
	protectedShare = 10
	shortestTurn   = time.Second
)

// turn is a stretch in which starved work outranks everything. There is one at a time.
//
// It is announced first: later requests have the turn in their ETAs, and it begins once the earlier
// ones have their slots. If an admitted deadline would be missed because of it, it goes back to being
// announced, and keeps the time that it has left.
type turn struct {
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

func (t *turn) protects(d *demand) bool {
	return t != nil && t.demand == d && !t.began.IsZero() && !t.over
}

// left is how much of its length a turn has still to run.
func (t *turn) left(now instant) time.Duration {
	if t.served.IsZero() {
		return t.length
	}
	return max(t.served.Add(t.length).Sub(now), 0)
}

// Protected is the time that finished protected turns have taken, with the reloads that they caused.
func (s *Scheduler) Protected() time.Duration { return s.protected }

// rank is the priority that a demand has now.
func (s *Scheduler) rank(d *demand) int {
	if s.turn.protects(d) {
		return math.MaxInt
	}
	return d.class.Priority
}

// protect announces, begins and ends protected turns.
func (s *Scheduler) protect() {
	if t := s.turn; t != nil {
		if !t.served.IsZero() && s.reachedOrTickAt(t.served.Add(t.length)) {
			t.over = true
		}
		if !s.couldRun(t.demand) || (t.over && s.finishing(t) == nil) || s.closing {
			s.endTurn(t)
		} else if !t.began.IsZero() && s.deadlineOutranks(t) {
			s.suspendTurn(t)
		}
	}
	if s.turn == nil {
		s.announce()
	}
	if t := s.turn; s.turnIsDue() {
		t.began = s.now
		d := t.demand
		for _, w := range d.model.workers {
			for r := range w.requests() {
				if !w.frozen() {
					s.noteServed(r, r.fruitless > 0)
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

// endTurn counts what the turn took, and keeps the next one away for long enough.
func (s *Scheduler) endTurn(t *turn) {
	took := t.spent + t.reload
	if !t.began.IsZero() && (!t.served.IsZero() || t.reload > 0) {
		took += s.now.Sub(t.began)
	}
	if took > 0 {
		s.protected += took
		s.nextProtected = s.now.Add(t.reload + (protectedShare-1)*took)
	}
	s.turn = nil
}

// suspendTurn takes the protection away until the deadlines that were admitted so far are safe. Work that is lost
// by this has shown how long it runs at least, so that no deadline is admitted again which would cut it as early.
func (s *Scheduler) suspendTurn(t *turn) {
	t.spent += s.now.Sub(t.began)
	t.length = max(t.left(s.now), interruptTime)
	t.began, t.served, t.over = 0, 0, false
	for _, w := range t.demand.model.workers {
		for r := range w.requests() {
			r.mustFinish, r.hadTurn = false, false
		}
	}
	s.awaitEarlier(t)
}

func (s *Scheduler) turnIsDue() bool {
	t := s.turn
	return t != nil && t.began.IsZero() && (t.awaited == 0 || s.reached(t.latest)) && !s.deadlineOutranks(t)
}

// couldRun reports whether a demand has work that only other work keeps from running.
func (s *Scheduler) couldRun(d *demand) bool {
	l := d.model.lane(d.class)
	return d.running > 0 || (l != nil && s.leastSlack(l) != nil)
}

// announce gives the next turn to the work that has been starved longest.
func (s *Scheduler) announce() {
	if s.closing || len(s.requests) == 0 || !s.reachedOrTickAt(s.nextProtected) {
		return
	}
	var starved *demand
	for _, m := range s.ordered {
		for _, d := range m.demands {
			// Most demands are not due before the next Tick, and need no closer look.
			due := d.progressAt.Add(d.class.MaxWait)
			if s.ticksBefore(due) || (starved != nil && !d.progressAt.Before(starved.progressAt)) {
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
	s.turn = &turn{demand: starved, length: max(starved.model.readyIn(), shortestTurn)}
	if starved.model.usable() > 0 {
		s.turn.length = shortestTurn
	}
	s.awaitEarlier(s.turn)
}

// awaitEarlier lets the higher requests that wait now go before the turn, unless they can give way and have no deadline.
func (s *Scheduler) awaitEarlier(t *turn) {
	for _, r := range s.requests {
		if r.queue != nil && r.precedes != t && (r.Deadline > 0 || !r.class.Preemptible) && r.class.Priority > t.demand.class.Priority {
			r.precedes = t
			t.latest = max(t.latest, r.arrived.Add(max(r.Deadline, 2*r.forecast, shortestTurn)))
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
func (t *turn) displaced(w *worker) {
	t.reload += w.backIn()
	t.length = max(t.length, t.demand.model.readyIn()+t.reload)
}

// noteServed starts the turn's clock. Work that is at risk of being interrupted, and would then go
// back to its start, gets to finish.
func (s *Scheduler) noteServed(r *request, atRisk bool) {
	t := s.turn
	if !t.protects(r.demand) {
		return
	}
	if t.served.IsZero() {
		t.served = s.now
		s.tickAt(t.served.Add(t.length))
	}
	if (atRisk || t.spent > 0) && r.preemptible && !r.spoiled && s.finishing(t) == nil && (!r.model.Resumable || r.lostTurn) {
		r.mustFinish = true
	}
	r.hadTurn = true
	if len(s.promises) > 0 {
		s.tickNow() // their time to spare was worked out without this request in their way
	}
}

// finishing returns the request that keeps a turn from ending, or nil.
func (s *Scheduler) finishing(t *turn) *request {
	for _, w := range t.demand.model.workers {
		for r := range w.requests() {
			if r.mustFinish {
				return r
			}
		}
	}
	return nil
}

// turnDelay is how long the protected turn, announced or under way, keeps r from its model.
func (s *Scheduler) turnDelay(r *request) time.Duration {
	t := s.turn
	if t == nil || r.precedes == t || r.class.Priority <= t.demand.class.Priority {
		return 0
	}
	other, m := t.demand.model, r.model
	left := t.length
	if other.usable() == 0 {
		left = max(left, other.readyIn()+m.backIn()) // as displaced will make it
	}
	if !t.served.IsZero() {
		left = t.left(s.now)
	}
	left = min(left, s.workLeft(t.demand))
	if running := s.finishing(t); running != nil {
		left = max(left, s.remaining(running))
	} else if l := other.lane(t.demand.class); l != nil && t.served.IsZero() && (!other.Resumable || l.queues[0].front.lostTurn) {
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
	return other.readyIn() + left + m.backIn()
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
