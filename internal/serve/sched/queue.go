package sched

import (
	"cmp"
	"math"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// lane holds the waiters of one class for one model. Decisions look only at the fronts of lanes, so
// their cost does not grow with the number of waiters.
type lane struct {
	model   *model
	class   *class
	demand  *demand
	queues  []*queue // one for each key with waiters
	count   int
	soonest *request // of the queues' fronts

	// Derived in each step.
	first *request // the waiter with the least slack among those whose key may run one
	order order
	wait  wait
	// replacing is why its first waiter cannot yet have the larger worker that it needs.
	replacing wait
	claim     claim // kept here so that a pass allocates none
}

// wait is why a lane's requests cannot start. It is turned into a message only when a view needs one.
type wait struct {
	code    reason.Code
	workers []*worker // those in the way
	model   *model    // the one that goes first
	lease   string
}

// queue is one key's waiters in a lane, by rising startBy.
type queue struct {
	lane        *lane
	key         *key
	front, back *request
	count       int
	estimated   time.Duration // sum of the waiters' own estimates
	unknown     int           // waiters without one
	guessed     int           // waiters whose estimate is guessed from far smaller requests
}

// work is the time that the queue's waiters need on a slot.
func (q *queue) work() time.Duration {
	return q.estimated + time.Duration(q.unknown)*q.lane.model.meanRun
}

func (l *lane) work() time.Duration {
	var sum time.Duration
	for _, q := range l.queues {
		sum += q.work()
	}
	return sum
}

func (m *model) lane(c *class) *lane {
	for _, l := range m.lanes {
		if l.class == c {
			return l
		}
	}
	return nil
}

// queue returns the key's queue; a nil lane has none.
func (l *lane) queue(k *key) *queue {
	if l == nil {
		return nil
	}
	for _, q := range l.queues {
		if q.key == k {
			return q
		}
	}
	return nil
}

func (s *Scheduler) enqueue(r *request) {
	r.queuedAt = s.now
	s.addDeadline(r)
	l := r.model.lane(r.class)
	if l == nil {
		l = &lane{model: r.model, class: r.class, demand: r.demand}
		r.model.lanes = append(r.model.lanes, l)
		r.class.lanes = append(r.class.lanes, l)
	}
	q := l.queue(r.key)
	if q == nil {
		q = &queue{lane: l, key: r.key}
		l.queues = append(l.queues, q)
	}
	q.link(r)
	q.tally(r, 1)
}

// link puts a request in its place in the queue.
func (q *queue) link(r *request) {
	// A new request nearly always belongs at the back, and one that has had a slot near the front.
	r.queue, r.prev, r.next = q, q.back, nil
	if r.resumed || r.urgent {
		for r.prev, r.next = nil, q.front; r.next != nil && sooner(r.next, r) < 0; {
			r.prev, r.next = r.next, r.next.next
		}
	}
	for r.prev != nil && r.prev.startBy.After(r.startBy) {
		r.prev, r.next = r.prev.prev, r.prev
	}
	*q.after(r.prev), *q.before(r.next) = r, r
	q.lane.soonest = q.lane.soonestOf(anyKey)
}

func (q *queue) unlink(r *request) {
	*q.after(r.prev), *q.before(r.next) = r.next, r.prev
	r.queue, r.prev, r.next = nil, nil, nil
}

// reorder gives a waiter a new startBy, and the place that goes with it.
func (r *request) reorder(startBy instant) {
	if q := r.queue; r.startBy != startBy {
		q.unlink(r)
		r.startBy = startBy
		q.link(r)
	}
}

func (s *Scheduler) dequeue(r *request) {
	if r.Deadline > 0 {
		s.dropDeadline(r)
	}
	q, l := r.queue, r.queue.lane
	q.unlink(r)
	q.tally(r, -1)
	if r.precedes != nil {
		r.precedes.awaited--
		r.precedes = nil
	}
	if q.count == 0 {
		l.queues = without(l.queues, q)
	}
	l.soonest = l.soonestOf(anyKey)
	if l.count == 0 {
		l.model.lanes = without(l.model.lanes, l)
		l.class.lanes = without(l.class.lanes, l)
		l.model.dropClaim()
	}
}

// after returns the link to what follows r, or to the front if r is nil.
func (q *queue) after(r *request) **request {
	if r == nil {
		return &q.front
	}
	return &r.next
}

// before returns the link to what precedes r, or to the back if r is nil.
func (q *queue) before(r *request) **request {
	if r == nil {
		return &q.back
	}
	return &r.prev
}

func (q *queue) tally(r *request, n int) {
	q.count += n
	q.lane.count += n
	c := q.lane.class
	c.waiting += n
	c.waitingByKey[q.key] += n
	if c.waitingByKey[q.key] == 0 {
		delete(c.waitingByKey, q.key)
	}
	if r.Run > 0 {
		q.estimated += time.Duration(n) * r.Run
	} else {
		q.unknown += n
	}
	if r.Hopeful > 0 {
		q.guessed += n
	}
}

func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// leastSlack returns the lane's waiter with the earliest startBy whose key is below its cap, or nil.
func (s *Scheduler) leastSlack(l *lane) *request {
	if l.soonest == nil || !l.soonest.key.full() {
		return l.soonest
	}
	return l.soonestOf(func(k *key) bool { return !k.full() })
}

func (l *lane) soonestOf(ok func(*key) bool) (best *request) {
	for _, q := range l.queues {
		if ok(q.key) && (best == nil || sooner(q.front, best) < 0) {
			best = q.front
		}
	}
	return best
}

func anyKey(*key) bool { return true }

func sooner(a, b *request) int {
	if c := a.startBy.Compare(b.startBy); c != 0 {
		return c
	}
	if a.ID < b.ID {
		return -1
	}
	return 1
}

// nextWaiter returns the lane's next waiter among those that ok accepts. Keys are served round-robin, except that a
// request with a deadline goes first once its slack has run out.
func (s *Scheduler) nextWaiter(l *lane, ok func(*request) bool) *request {
	var best *request
	for _, q := range l.queues {
		if !q.key.full() && ok(q.front) && (best == nil || s.fairlyBefore(q.front, best)) {
			best = q.front
		}
	}
	return best
}

func (s *Scheduler) fairlyBefore(a, b *request) bool {
	pressedA, pressedB := s.deadlineAtRisk(a, b), s.deadlineAtRisk(b, a)
	switch {
	case a.urgent || b.urgent:
	case pressedA != pressedB:
		return pressedA
	case !pressedA && a.givesWayTo(b) != b.givesWayTo(a):
		return b.givesWayTo(a)
	case !pressedA && a.key.lastGrant != b.key.lastGrant:
		return a.key.lastGrant < b.key.lastGrant
	}
	return sooner(a, b) < 0
}

// deadlineAtRisk reports whether letting other go first would put r's own deadline at risk.
func (s *Scheduler) deadlineAtRisk(r, other *request) bool {
	return r.Deadline > 0 && !s.now.Add(other.runTime()).Before(r.mustBy)
}

// order is a lane's sort key among those of one priority: first an urgent deadline, then a model whose room has been
// cleared, then least slack. Lanes that are late anyway go round-robin by key, so that one key's backlog cannot hold
// up another's.
type order struct {
	tier    uint64
	startBy instant
	id      RequestID
}

func (s *Scheduler) orderOf(l *lane) order {
	r := l.first
	if r == nil {
		return l.order
	}
	o := order{tier: math.MaxUint64, startBy: r.startBy, id: r.ID}
	switch {
	case r.urgent:
		o.tier = 0
	case l.model.roomCleared:
		o.tier = 1
	case r.Deadline > 0 && !s.now.Before(r.mustBy):
		o.tier = 2
	case !s.now.Before(r.startBy):
		o.tier = 3 + r.key.lastGrant
	}
	return o
}

func compareLanes(a, b *lane) int {
	switch x, y := &a.order, &b.order; {
	case x.tier != y.tier:
		return cmp.Compare(x.tier, y.tier)
	case x.startBy != y.startBy:
		return x.startBy.Compare(y.startBy)
	default:
		return cmp.Compare(x.id, y.id)
	}
}
