package sched

import (
	"slices"
	"time"
)

const (
	// thawDelay bridges the gaps in a chain of calls, such as embed, rerank and chat for one question.
	thawDelay = 20 * time.Millisecond
	// usefulStretch is the least time between two freezes that counts as progress.
	usefulStretch = time.Second
	// interruptTime is the least that stopping and saving one request is expected to take.
	interruptTime = 50 * time.Millisecond
	// longestYield keeps one stuck caller from having deadlines refused for long afterwards.
	longestYield = 2 * time.Second
)

// mayInterrupt reports whether a running request has to give way to the waiter. A protected turn
// changes who goes next, but gives no right to interrupt.
func (s *Scheduler) mayInterrupt(running, waiter *request) bool {
	return running.mayYield() && s.rank(running.demand) < waiter.class.Priority
}

func (r *request) mayYield() bool { return r.preemptible && !r.held && !r.mustFinish && r.broke == nil }

func (s *Scheduler) interrupt(r *request, evict bool) {
	if r.interrupted {
		return
	}
	s.thaw(r.worker)
	r.interrupted, r.interruptedAt = true, s.now
	s.emit(Interrupt{ID: r.ID, Evict: evict})
}

// yieldTime is how long an interrupted request of the model is expected to keep its slot.
func (m *model) yieldTime() time.Duration { return max(m.slowestYield, interruptTime) }

// learnYield follows the slow cases, such as a cut in the middle of a prompt's slice, and forgets them gradually.
func (m *model) learnYield(took time.Duration) {
	m.slowestYield = max(min(took, longestYield), m.slowestYield*3/4)
}

func (e Hold) apply(s *Scheduler) {
	if r := s.requests[e.ID]; r != nil && r.worker != nil {
		r.held, r.interrupted = true, false
	}
}

func (e Progress) apply(s *Scheduler) {
	for id, left := range e.Left {
		if r := s.requests[id]; r != nil && r.worker != nil && left.Expected > 0 {
			r.revise(r.elapsed(s.now), left)
		}
	}
}

func (e Yield) apply(s *Scheduler) {
	r := s.requests[e.ID]
	if r == nil || r.worker == nil {
		return
	}
	r.model.interruptions++
	if r.interrupted {
		r.model.learnYield(s.now.Sub(r.interruptedAt))
	}
	r.lostProtectedWork = r.lostProtectedWork || (r.wasProtected && !e.Advanced)
	if e.Advanced {
		r.demand.progressAt, r.lostAttempts, r.longestLostAttempt = s.now, 0, 0
	} else {
		if r.lostAttempts == 0 { // it was not starved until now
			r.demand.progressAt = s.now
		}
		r.lostAttempts, r.longestLostAttempt = r.lostAttempts+1, max(r.longestLostAttempt, r.elapsed(s.now))
	}
	r.Run, r.Longest, r.Spread, r.resumed = e.Left, e.Longest, e.Spread, true
	r.wholeRun = max(r.wholeRun, e.Left)
	s.release(r)
	if why := s.modelRefusal(r.model); why != nil {
		s.refuse(r, why)
		return
	}
	s.enqueue(r)
}

// takeSlots interrupts one lower request for each of the lane's waiters that no slot is coming free for.
func (p *planner) takeSlots(l *lane) {
	if !slices.ContainsFunc(l.model.demands, func(d *demand) bool { return d.running > 0 && p.rank(d) < l.class.Priority }) {
		return
	}
	var waiter *request
	wanted := p.wanted[l.model]
	for _, q := range l.queues {
		if q.front.Measurement || p.cannotTakeSlot(q.front) {
			continue
		}
		if waiter == nil || sooner(q.front, waiter) < 0 {
			waiter = q.front
		}
		n := q.count
		if limit := q.key.limit; limit > 0 {
			n = min(n, max(limit-q.key.running, 0))
		}
		wanted += n
	}
	if waiter == nil {
		return
	}
	var lower []*request
	coming := 0
	for _, w := range l.model.workers {
		if !p.open(w, waiter) || w.frozen() { // if it is still frozen, it lacks its leases
			continue
		}
		for r := range w.requests() {
			if r.interrupted {
				coming++
			} else if p.mayInterrupt(r, waiter) {
				lower = append(lower, r)
			}
		}
	}
	if len(lower) == 0 {
		return
	}
	if p.wanted == nil {
		p.wanted = map[*model]int{}
	}
	p.wanted[l.model] = wanted
	slices.SortFunc(lower, byPreemptionOrder)
	for _, r := range lower[:min(max(wanted-coming, 0), len(lower))] {
		p.interrupt(r, false)
	}
}

// cannotTakeSlot reports whether the waiter would go on waiting even with a free slot. Nothing is interrupted for such
// a waiter, since the slot would only go back to the request that gave it up.
func (p *planner) cannotTakeSlot(r *request) bool {
	return r.key.full() || p.keyKeptFor(r) != nil || p.standsAside(r) || p.blockingMeasurement(r.model, r) != nil
}

// byPreemptionOrder orders running requests by who should give way first: the lowest class, then the newest.
func byPreemptionOrder(a, b *request) int {
	if a.class.Priority != b.class.Priority {
		return a.class.Priority - b.class.Priority
	}
	return sooner(b, a)
}

// takeLease gets units of a counting lease for a model, from work below the waiter:
// at once by freezing, or else soon, by interrupting.
func (p *planner) takeLease(waiter *request, lease string, units int, user *model) {
	short := p.leased[lease] + units - p.leases[lease].Count
	var lower []*request
	for _, w := range p.workers {
		if w.frozen() {
			continue
		}
		freeze := short > 0 && w.model != user && w.units(lease) > 0 && p.mayFreeze(w, waiter.class.Priority)
		if freeze {
			short -= w.units(lease)
			p.freeze(w, waiter.model)
			continue
		}
		for r := range w.requests() {
			if r.interrupted {
				short -= r.leases[lease]
			} else if r.leases[lease] > 0 && p.mayInterrupt(r, waiter) {
				lower = append(lower, r)
			}
		}
	}
	slices.SortFunc(lower, byPreemptionOrder)
	for _, r := range lower {
		if short > 0 {
			short -= r.leases[lease]
			p.interrupt(r, false)
		}
	}
}

// units is how much of a counting lease the worker's requests need.
func (w *worker) units(lease string) int {
	units := 0
	for r := range w.requests() {
		units += r.leases[lease]
	}
	return units
}

// busyAbove returns another model that runs, or loads for, work above the rank on a device of m's.
func (s *Scheduler) busyAbove(m *model, rank int) *model {
	if !s.contested(rank, s.now.Add(-thawDelay)) {
		return s.frozenByMeasurement(m, rank)
	}
	for _, w := range s.workers {
		other := w.model
		if other == m || w.frozen() || !sameDevice(m, other) {
			continue
		}
		for _, d := range other.demands {
			if d.class.Priority > rank &&
				(d.running > 0 || (w.starting() && d.open > 0) || !s.reached(d.lastDone.Add(thawDelay))) {
				return other
			}
		}
	}
	return s.frozenByMeasurement(m, rank)
}

// outranked returns the model whose work r's has to wait for although there is room for both, or nil.
func (s *Scheduler) outranked(r *request) *model {
	if !r.class.Preemptible {
		return nil
	}
	if s.crowds(r) {
		return r.model
	}
	return s.busyAbove(r.model, s.rank(r.demand))
}

// crowds reports whether r would slow higher work on its own model, and has to stand aside. On a shared cache all
// preemptible work does, as if there were one slot. In slots that were asked for, only work that loses nothing by it.
func (s *Scheduler) crowds(r *request) bool {
	m := r.model
	standsAside := m.SlowBatches && m.Resumable && r.Resumable
	if m.Shared.Tokens > 0 {
		standsAside = r.class.Preemptible
	}
	if !standsAside {
		return false
	}
	return slices.ContainsFunc(m.demands, func(d *demand) bool {
		return d.class.Priority > s.rank(r.demand) && s.couldRun(d)
	})
}

// pauseCrowding interrupts such requests, and those that stand aside for short work. A freeze would stop the whole worker.
func (s *Scheduler) pauseCrowding() {
	for _, w := range s.workers {
		if w.frozen() || !w.usable() {
			continue
		}
		for r := range w.requests() {
			if (r.mayYield() && s.crowds(r)) || s.standsAside(r) {
				s.interrupt(r, false)
			}
		}
	}
}

// sameDevice reports whether two models compute on the same card, or both on the processor.
func sameDevice(a, b *model) bool {
	if a.Remote || b.Remote {
		return false
	}
	return len(a.cards)+len(b.cards) == 0 || shared(a.cards, b.cards) != ""
}

// importance is the highest rank of the work that runs on a worker or waits for it to finish.
func (s *Scheduler) importance(w *worker) int {
	rank := lowestRank
	for r := range w.requests() {
		rank = max(rank, s.rank(r.demand))
	}
	for _, l := range w.model.lanes {
		if s.leastSlack(l) != nil {
			rank = max(rank, s.rank(l.demand))
		}
	}
	if c := w.claim; c != nil && c.request != nil {
		rank = max(rank, s.rank(c.request.demand))
	}
	return rank
}

// freezable reports whether nothing on or about the worker forbids a freeze, whoever it is for.
func (s *Scheduler) freezable(w *worker) bool {
	if !w.model.Freezable || w.state != Serving || w.running == 0 || w.retire != nil || (w.claim != nil && w.claim.unconditional()) {
		return false
	}
	for r := range w.requests() {
		if !r.preemptible || r.interrupted || r.mustFinish || r.broke != nil {
			return false
		}
	}
	return true
}

func (s *Scheduler) mayFreeze(w *worker, forPriority int) bool {
	return s.freezable(w) && s.importance(w) < forPriority
}

// freezeOutranked suspends the workers that only take time from higher work.
func (s *Scheduler) freezeOutranked() {
	for _, w := range s.workers {
		if !w.frozen() && s.freezable(w) {
			if by := s.busyAbove(w.model, s.importance(w)); by != nil {
				s.freeze(w, by)
			}
		}
	}
}

func (s *Scheduler) freeze(w *worker, by *model) {
	s.suspend(w)
	w.frozenFor = by
	s.emit(Freeze{Worker: w.id})
}

// suspend stops the clocks of a worker's requests, and takes their leases back.
func (s *Scheduler) suspend(w *worker) {
	for r := range w.requests() {
		s.lease(r, -1)
		if w.state == Serving && s.now.Sub(max(r.began, w.thawedAt)) >= usefulStretch {
			r.demand.progressAt = s.now
		}
	}
	w.frozenAt = s.now
}

// resume undoes suspend.
func (s *Scheduler) resume(w *worker) {
	for r := range w.requests() {
		s.lease(r, 1)
		r.began = r.began.Add(s.now.Sub(w.frozenAt))
	}
	w.frozenAt, w.thawedAt = 0, s.now
}

// leaseUnits is what the requests of a suspended worker need of each counting lease, to go on.
func (s *Scheduler) leaseUnits(w *worker) map[string]int {
	units := map[string]int{}
	for r := range w.requests() {
		for name, n := range r.leases {
			units[name] = min(units[name]+n, s.leases[name].Count)
		}
	}
	return units
}

// thawDue lets the frozen workers of at least this importance go on, if nothing outranks them and they
// can have their leases back. They come before new work of the same rank.
func (p *planner) thawDue(rank int) {
	for _, w := range p.workers {
		if !w.frozen() || w.state != Serving {
			continue
		}
		importance := p.importance(w)
		if importance < rank || p.frozenByMeasurement(w.model, importance) != nil || (p.freezable(w) && p.busyAbove(w.model, importance) != nil) {
			continue
		}
		units := p.leaseUnits(w)
		lease := p.missingLease(units)
		if lease != "" && p.unblock(w, lease, units[lease]) {
			lease = p.missingLease(units)
		}
		if lease == "" {
			p.thaw(w)
		} else if w.frozen() {
			p.reserve(lease)
		}
	}
}

// unblock helps a higher request that waits for a frozen worker, which cannot go on for want of a lease. The frozen
// work is interrupted if it can be. Otherwise the lease is taken from lower work, and unblock reports true.
func (p *planner) unblock(w *worker, lease string, units int) bool {
	waiter := p.firstWaiterFor(w)
	if waiter == nil || p.blockingMeasurement(waiter.model, waiter) != nil {
		return false
	}
	frozen := slices.Collect(w.requests())
	if slices.ContainsFunc(frozen, func(r *request) bool { return !p.mayInterrupt(r, waiter) }) {
		p.takeLease(waiter, lease, units, w.model)
		return true
	}
	for _, r := range frozen {
		p.interrupt(r, false)
	}
	return false
}

// firstWaiterFor returns the highest waiter that wants a slot or the room of the worker, or nil.
func (s *Scheduler) firstWaiterFor(w *worker) (first *request) {
	if w.claim != nil {
		first = w.claim.request
	}
	for _, l := range w.model.lanes {
		if r := s.leastSlack(l); r != nil && (first == nil || r.class.Priority > first.class.Priority) {
			first = r
		}
	}
	return first
}

// thaw lets a frozen worker go on. A sleeper stays as it is.
func (s *Scheduler) thaw(w *worker) {
	if !w.frozen() || w.state != Serving {
		return
	}
	s.resume(w)
	for r := range w.requests() {
		s.noteServed(r, r.lostAttempts > 0)
	}
	s.emit(Thaw{Worker: w.id})
}

// lease takes a running request's units, or with -1 gives them back.
func (s *Scheduler) lease(r *request, sign int) {
	for name, units := range r.leases {
		s.leased[name] += sign * units
	}
}
