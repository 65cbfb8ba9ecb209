package sched

import (
	"math"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// overloadQuantum is how long a worker keeps its room, in swap round trips, when both its own waiters and the
// claimant's are already late. With the usual quantum, half of the machine's time would go to loading.
const overloadQuantum = 4

const lowestRank = math.MinInt

// plan derives every decision from the current state. Work that is planned earlier gets memory, slots and leases
// first. The order is: retired sleepers that must finish a request, pinned models, the protected turn, each class by
// priority, and then hot models.
func (s *Scheduler) plan() {
	s.resolveBreaks()
	s.shed()
	s.stopUnneeded()
	s.updateDeadlines()
	s.updateProtectedTurn()
	p := &s.planner
	p.begin(s)
	for _, w := range s.workers {
		if w.retire != nil && w.mustWake() {
			p.makeRoom(&claim{model: w.model, purpose: forFinish})
		}
	}
	for _, m := range s.ordered {
		if m.Pinned && s.shouldRestore(m) && s.reachedOrTickAt(m.nextRestore) {
			p.makeRoom(&claim{model: m, purpose: forPin})
		}
	}
	if t := s.protectedTurn; t != nil && t.protects(t.demand) {
		p.addLanes(math.MaxInt, t.demand.model.lanes)
		p.serveLanes(math.MaxInt)
	}
	for i := 0; i < len(s.classes); {
		// Classes of equal priority share one order.
		priority := s.classes[i].Priority
		for ; i < len(s.classes) && s.classes[i].Priority == priority; i++ {
			p.addLanes(priority, s.classes[i].lanes)
		}
		p.serveLanes(priority)
	}
	for _, m := range s.ordered {
		if m.Hot && !m.Pinned && s.shouldRestore(m) && s.reachedOrTickAt(m.nextRestore) {
			p.makeRoom(&claim{model: m, purpose: forRestore})
		}
	}
	// Freezing comes first: a measurement may have counted on it, and an interruption would forbid it.
	s.freezeOutranked()
	s.pauseCrowding()
	s.restartInvalidMeasurements()
	// What this pass did may have starved someone, or let an announced turn begin.
	if s.protectedTurn == nil {
		s.announceProtectedTurn()
	}
	if s.protectedTurnIsDue() {
		s.tickNow()
	}
}

// planner holds what one pass of plan has allocated so far.
type planner struct {
	*Scheduler
	lanes      []*lane // of the rank that is being served
	claims     []*claim
	swaps      amount          // counts those of them that evict, by pool
	spare      amount          // the capacity that neither these claims nor the workers that stay have
	unclaimed  amount          // the capacity less the claims alone
	retired    bool            // at least one worker is retired
	candidates []move          // a buffer that victims reuses
	reserved   map[string]bool // counting leases that an earlier waiter is queued for
	kept       map[*key]*model // capped keys with a waiter of a higher class, and its model
	queuedFor  []*model        // models whose shared cache an earlier waiter has yet to join
	wanted     map[*model]int  // slots that earlier waiters are taking from lower work
}

// begin forgets the last pass, but keeps its storage.
func (p *planner) begin(s *Scheduler) {
	for _, c := range p.claims {
		c.model.claim = nil
	}
	*p = planner{
		Scheduler: s, lanes: p.lanes[:0], claims: p.claims[:0], swaps: p.swaps[:0], candidates: p.candidates, queuedFor: p.queuedFor[:0],
		spare: append(p.spare[:0], s.capacity...), unclaimed: append(p.unclaimed[:0], s.capacity...),
	}
	for _, w := range s.workers {
		w.wasClaimed, w.claim = w.claim != nil, nil
		p.retired = p.retired || w.retire != nil
		p.spare.subtract(w.keeps())
	}
}

// shouldRestore reports whether a hot or pinned model should be loaded although no request waits for it.
func (s *Scheduler) shouldRestore(m *model) bool {
	return !s.closing && !m.keepUnloaded && m.cannotFit == nil && m.usable() < m.Replicas
}

// addLanes selects, for the next serveLanes, the lanes that have the rank and a waiter that may run. It sorts the
// slice in place, so that the next pass finds it nearly in order.
func (p *planner) addLanes(rank int, lanes []*lane) {
	for _, l := range lanes {
		if p.rank(l.demand) == rank {
			l.first, l.wait = p.leastSlack(l), wait{code: reason.SlotsBusy}
			l.order = p.orderOf(l)
		}
	}
	if rank != math.MaxInt {
		slices.SortFunc(lanes, compareLanes)
	}
	for _, l := range lanes {
		if p.rank(l.demand) == rank && l.first != nil {
			p.lanes = append(p.lanes, l)
		}
	}
}

// serveLanes plans for the selected lanes. It handles loads before slots, because a load that has waited long enough
// stops the workers in its way from taking new requests.
func (p *planner) serveLanes(rank int) {
	p.addPausedLanes(rank)
	lanes := p.lanes
	p.lanes = lanes[:0]
	slices.SortFunc(lanes, compareLanes)
	for _, l := range lanes {
		l.replacing = p.replaceOutgrown(l)
		if l.first.Measurement && p.waitsAhead(l.first) {
			l.wait = wait{code: reason.Measuring} // its model could only be evicted again
		} else if l.lacksWorker() {
			l.claim = claim{model: l.model, purpose: forRequest, request: l.first}
			l.wait = p.makeRoom(&l.claim)
		}
	}
	p.thawDue(rank)
	for _, l := range lanes {
		p.dispatch(l)
	}
	for _, l := range lanes {
		m := l.model
		// A protected turn loads no replica: a higher class, planned after it, would evict that at once.
		if rank != math.MaxInt && p.wantsReplica(l) && p.reachedOrTickAt(m.nextRestore) {
			p.makeRoom(&claim{model: m, purpose: forReplica, request: l.first})
		}
		p.keepKeys(l)
	}
}

// wantsReplica reports whether the lane's waiters need more slots than the model's workers have, and it may have another.
func (s *Scheduler) wantsReplica(l *lane) bool {
	m := l.model
	if m.Replicas < 2 || l.wait.code == reason.GivingWay || l.wait.code == reason.Outranked {
		return false
	}
	n := m.usable()
	return n > 0 && n < m.Replicas && l.count > m.openSlots() && s.leastSlack(l) != nil
}

// lacksWorker reports whether a worker has to be started or woken for the lane's first request.
func (l *lane) lacksWorker() bool {
	if w := l.first.worker; w != nil {
		return w == l.model.sleeper()
	}
	return l.count > 0 && l.model.usable() == 0
}

// mayPass reports whether r may still start on a worker that the claim is waiting to evict.
func (s *Scheduler) mayPass(r *request, w *worker, c *claim) bool {
	if c.unconditional() {
		return false
	}
	waiter := c.request
	if own, other := s.rank(r.demand), s.rank(waiter.demand); own != other {
		return own > other
	}
	if r.urgent || waiter.urgent {
		return sooner(r, waiter) < 0
	}
	if r.Measurement && s.waitsAhead(r) {
		return false
	}
	// A load is not undone before it has served anyone, or two models that wait for a lease would swap all the while.
	if !w.used || !s.reached(waiter.startBy) || !s.reached(s.quantumEnd(w, r, waiter)) {
		return true
	}
	// The swap is now due. Only two kinds of work still go first: the same key's earlier requests, and a request whose
	// deadline was admitted before the swap fell due and would be missed because of it.
	if r.key == waiter.key && sooner(r, waiter) < 0 {
		return true
	}
	roundTrip := 2*c.model.readyIn() + waiter.runTime() + w.swapCost()
	return r.Deadline > 0 && r.arrived.Before(waiter.startBy) &&
		s.now.Add(roundTrip+r.runTime()).After(r.arrived.Add(r.Deadline))
}

// quantumEnd is when a worker has served long enough to justify its load, and may be evicted for the waiter. r is
// the worker's next request, or nil.
func (s *Scheduler) quantumEnd(w *worker, r, waiter *request) instant {
	// Even an instant load earns one round of work.
	end := w.readyAt.Add(max(w.swapCost(), time.Nanosecond))
	if r == nil || s.now.Before(r.startBy) {
		return end
	}
	stretched := w.readyAt.Add(overloadQuantum * (w.swapCost() + waiter.model.readyIn()))
	if waiter.Deadline > 0 && waiter.mustBy.Before(stretched) {
		stretched = waiter.mustBy
	}
	if stretched.After(end) {
		return stretched
	}
	return end
}

// evictability says whether a worker can give up its room to a claim. Later values are harder to evict.
type evictability int

const (
	evictable     evictability = iota // it can be stopped now
	interruptible                     // it can once its requests have been interrupted
	busy                              // it has work that goes first, or its caller is expected back at once
	neededSoon                        // a higher class is likely to want it again too soon
)

func (s *Scheduler) evictability(w *worker, c *claim) evictability {
	answer := evictable
	if w.dormant() { // its work stands still anyway, and has no earlier claim
		if c.request != nil && !s.reached(s.nextIdleGap(w, c.request)) {
			return neededSoon
		}
		return answer
	}
	for r := range w.requests() {
		if c.request == nil || (!s.mayInterrupt(r, c.request) && !s.pauses(r, c)) {
			return busy
		}
		answer = interruptible
	}
	m := w.model
	// A model with another serving replica can give this one up at once.
	for _, other := range m.workers {
		if other != w && other.state == Serving && other.usable() && other.claim == nil {
			return answer
		}
	}
	for _, l := range m.lanes {
		if s.nextWaiter(l, func(r *request) bool { return w.id > r.outgrew && s.mayPass(r, w, c) }) != nil {
			return busy
		}
	}
	waiter := c.request
	if waiter == nil {
		return answer
	}
	if !waiter.urgent && !s.reached(s.lingersUntil(m, waiter)) && (!s.reached(waiter.startBy) || !s.reached(s.quantumEnd(w, nil, waiter))) {
		return busy
	}
	if !s.reached(s.nextIdleGap(w, waiter)) {
		return neededSoon
	}
	return answer
}
