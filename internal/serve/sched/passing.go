package sched

import (
	"slices"
	"time"
)

// Short work passes long work of its own class, on the same model; aside.go has the rule for other models. The long request has to be divisible, such
// as a batch of embeddings: it gives up its slot between two groups of inputs, and loses nothing.
//
// It cannot starve, because those that pass it may together be only as large as it is itself. One with a
// deadline is never passed.

const (
	// shorterBy is how many times smaller a request must be to pass another.
	shorterBy = 4
	// leastPassCost is what the smallest request counts as, in tokens, for the time that its call takes.
	leastPassCost = 32
)

// mayBePassed reports whether the request may be made to wait for other work of its class.
func (r *request) mayBePassed() bool {
	return r.Divisible && r.Deadline == 0 && !r.held && !r.mustFinish && r.broke == nil
}

func (r *request) passCost() int { return max(r.Size, leastPassCost) }

// isShortBeside reports whether r is of a kind that could pass the other.
func (r *request) isShortBeside(long *request) bool {
	return r.Size > 0 && r.Size*shorterBy <= long.Size && r.model == long.model && r.class == long.class && long.mayBePassed()
}

func (r *request) canBePassedBy(short *request) bool {
	return short.isShortBeside(r) && r.passedBy+short.passCost() <= r.Size
}

// givesWayTo reports whether the waiter goes before r, even if r is running. Within one key that was settled
// when the waiter arrived. A deadline with no time to spare goes first whatever its size.
func (r *request) givesWayTo(waiter *request) bool {
	switch {
	case waiter.urgent:
		return r.mayBePassed() && r.model == waiter.model && r.class.Priority == waiter.class.Priority
	case r.key == waiter.key:
		return waiter.isShortBeside(r) && sooner(waiter, r) < 0
	}
	return r.canBePassedBy(waiter)
}

// overtake moves an arrival ahead of its own key's long requests, but not of any other waiter.
func (r *request) overtake() {
	if r.Size == 0 {
		return
	}
	var longs []*request
	var behind instant // the startBy of the last waiter that it cannot pass
	if q := r.model.lane(r.class).queue(r.key); q != nil {
		for waiter := q.back; waiter != nil && behind.IsZero(); waiter = waiter.prev {
			if waiter.canBePassedBy(r) {
				longs = append(longs, waiter)
			} else if !waiter.startBy.After(r.startBy) {
				behind = waiter.startBy
			}
		}
	}
	for _, w := range r.model.workers {
		for running := range w.requests() {
			if running.key == r.key && running.canBePassedBy(r) {
				longs = append(longs, running)
			}
		}
	}
	for _, long := range longs {
		if long.startBy.After(behind) && !long.startBy.After(r.startBy) {
			r.overtaken, r.startBy = long, long.startBy.Add(-time.Nanosecond)
		}
	}
}

// chargeOvertaken counts an admitted request against the foremost of those that it overtook. The others wait
// for that one anyway.
func (r *request) chargeOvertaken() {
	if r.overtaken != nil {
		r.overtaken.passedBy += r.passCost()
		r.overtaken = nil
	}
}

// chargePassed counts a request that is about to run against the other keys' long requests that it goes before.
func (r *request) chargePassed() {
	for _, q := range r.queue.lane.queues {
		if q.key != r.key && r.isShortBeside(q.front) {
			q.front.passedBy += r.passCost()
		}
	}
}

// interruptLong interrupts one long request for each of the lane's first waiters that it gives way to, unless a slot
// is coming free for that waiter.
func (p *planner) interruptLong(l *lane) {
	coming := 0
	var longs []*request
	for _, w := range l.model.workers {
		for r := range w.requests() {
			if r.interrupted {
				coming++
			} else if r.mayBePassed() && !w.frozen() {
				longs = append(longs, r)
			}
		}
	}
	if len(longs) == 0 {
		return
	}
	for _, q := range l.queues {
		if p.cannotTakeSlot(q.front) || p.crowds(q.front) {
			continue
		}
		for waiter := q.front; waiter != nil; waiter = waiter.next {
			i := slices.IndexFunc(longs, func(r *request) bool {
				return r.givesWayTo(waiter) && p.open(r.worker, waiter) && p.couldJoinByPassing(r.worker, waiter)
			})
			if i < 0 {
				break
			}
			if coming > 0 {
				coming--
				continue
			}
			p.interrupt(longs[i], false)
			longs = slices.Delete(longs, i, i+1)
		}
	}
}

// couldJoinByPassing reports whether the waiter's width allows it beside the worker's requests that do not give way to
// it. If it does not, an interruption would not let it start, and could be repeated again and again.
func (s *Scheduler) couldJoinByPassing(w *worker, waiter *request) bool {
	if w.cache == 0 {
		return true
	}
	staying := 0
	for r := range w.requests() {
		if !r.interrupted && !r.givesWayTo(waiter) && !s.mayInterrupt(r, waiter) {
			staying++
		}
	}
	return staying < waiter.joinWidth()
}
