package sched

import (
	"slices"
	"time"

	"drayman/internal/core/reason"
)

const (
	// shortestGrace is the least idleness after which a model is displaced for one that nobody waits for.
	shortestGrace = time.Second
	// mostSwaps is how many models at a time may be clearing room in one pool. It bounds the cost of a
	// pass, and more loads at once would only share the disk.
	mostSwaps = 4
)

// claim is a model's request for the room to start or wake one more worker.
type claim struct {
	model   *model
	purpose purpose
	request *request // the waiter behind it; nil for an unasked load
	short   amount   // what it has to evict for
	wait    wait
}

type purpose int

const (
	forRequest purpose = iota // someone waits, and the model has no worker
	forPin
	forFinish  // a retired sleeper has requests that only it can finish
	forReplica // someone waits, but the model has a worker already
	forRestore
)

// required reports whether the claim may wait for busy workers to drain. An optional claim takes only unused room.
func (c *claim) required() bool { return c.purpose == forRequest || c.unconditional() }

// unconditional reports whether the claim goes before all requests. It interrupts none, but none passes it.
func (c *claim) unconditional() bool { return c.purpose == forPin || c.purpose == forFinish }

// makeRoom takes the next step toward one more ready worker: a check, a claim on others' room, their sleep or
// eviction, or the start or wake. It returns what the model waits for.
func (p *planner) makeRoom(c *claim) wait {
	m := c.model
	if m.claim != nil {
		return m.claim.wait
	}
	if wait, ok := p.prepareClaim(c); !ok {
		return wait
	}
	if other := p.wouldSqueeze(c); other != nil {
		return wait{code: reason.NoRoom, model: other}
	}

	if !c.required() {
		p.tickWhenUnused(c)
	}
	moves, ok := p.victims(c, nil)
	if p.limitedByOthers(m) && c.required() && p.freeMemoryUncertain(moves, ok) {
		// What is free is about to change. Hold the place and look again before evicting or refusing.
		if p.ensureChecked(m, settlePoll) {
			p.tickAt(m.check.at.Add(settlePoll))
		}
		p.tickAt(p.settled)
		c.wait = wait{code: reason.MakingRoom}
		p.hold(c)
		return c.wait
	}
	if !ok {
		return p.noRoom(c)
	}
	var victims []*worker
	for _, mv := range moves {
		mv.worker.claim, mv.worker.toSleep = c, mv.sleeps
		p.spare.add(mv.frees)
		victims = append(victims, mv.worker)
	}
	// A worker that is leaving anyway must not hold up a higher class while it drains.
	if c.purpose == forRequest && p.retired && (len(m.workers) >= m.Replicas || !p.fitsWithout(m, func(w *worker) bool { return slices.Contains(victims, w) })) {
		p.interruptRetired(c)
	}
	lacks := m.roomNeeded()
	c.wait = p.advance(c, victims)
	if c.wait.code == reason.Loading || c.wait.code == reason.Waking {
		p.spare.subtract(lacks)
	} else {
		p.hold(c)
	}
	return c.wait
}

// prepareClaim asks for a check of the model's files if one is due. It reports whether the model may be given room
// now, and otherwise what it waits for.
func (p *planner) prepareClaim(c *claim) (wait, bool) {
	m := c.model
	if w := m.sleeper(); w != nil && w.claim != nil {
		return wait{code: reason.NoRoom, model: w.claim.model}, false
	} else if w != nil && w.retire != nil {
		return wait{code: reason.MakingRoom}, c.purpose == forFinish
	}
	if !p.reachedOrTickAt(m.health.retryAt) {
		return wait{code: reason.BackingOff}, false
	}
	// Look at the files first, so that nothing drains for a model that cannot start.
	if m.need == nil || (c.required() && !m.check.passed) {
		p.ensureChecked(m, 0)
	}
	return wait{code: reason.Preparing}, m.need != nil && !p.checkIsSlow(m)
}

// wouldSqueeze handles a model whose measured peak is more than it can reserve. It returns a model that goes first
// and would be left without room if this one loaded, or nil.
func (p *planner) wouldSqueeze(c *claim) *model {
	m := c.model
	if !m.outgrown {
		return nil
	}
	if len(p.claims) > 0 {
		return p.claims[0].model
	}
	for _, w := range p.workers {
		if c.request != nil && w.usable() && !w.model.Pinned && w.size.overlaps(m.need) && p.importance(w) > p.rank(c.request.demand) {
			return w.model
		}
	}
	return nil
}

// checkIsSlow reports whether a model's check has gone on for so long that others should not wait for it.
func (s *Scheduler) checkIsSlow(m *model) bool {
	return m.check.pending && s.reached(m.check.at.Add(checkTimeout))
}

// hold keeps a claim's room from later ones.
func (p *planner) hold(c *claim) {
	p.claims, c.model.claim = append(p.claims, c), c
	for _, s := range c.short {
		p.swaps.change(s.pool, 1)
	}
	p.spare.subtract(c.model.roomNeeded())
	p.unclaimed.subtract(c.model.roomNeeded())
}

// advance evicts the victims once all of them can go, and starts the worker once all have exited.
func (p *planner) advance(c *claim, victims []*worker) wait {
	m := c.model
	worst := evictable
	for _, w := range victims {
		if c.required() {
			worst = max(worst, p.evictability(w, c))
		}
	}
	switch worst {
	case neededSoon:
		return wait{code: reason.AwaitingLull, workers: victims}
	case busy:
		p.prefetch(c) // a drain is long enough to hide a read from disk
		return wait{code: reason.NoRoom, workers: victims}
	}
	if p.blockingMeasurement(m, c.request) != nil {
		return wait{code: reason.Measuring}
	}
	// A load takes the machine too. One whose room has been cleared goes ahead, or that would be wasted.
	if c.request != nil && !m.roomCleared {
		if by := p.outranked(c.request); by != nil {
			return wait{code: reason.Outranked, model: by}
		}
	}
	if c.purpose == forRequest && p.deferToDeadline(start{request: c.request, load: true, victims: victims}) {
		return wait{code: reason.DeadlineFirst}
	}
	// Evicting early is no use while the rest of the room depends on an earlier claim.
	sleeper := m.sleeper()
	if len(victims) > 0 && p.fitsOnceCleared(c) {
		// One sleep for another's wake risks little, so it does not wait for the check.
		harmless := sleeper != nil && !slices.ContainsFunc(victims, func(w *worker) bool { return !w.toSleep })
		if !p.ensureChecked(m, checkTTL) && !harmless {
			return wait{code: reason.Preparing}
		}
		p.prefetch(c)
		for _, w := range victims {
			p.evict(w, c)
		}
		m.roomCleared = c.purpose == forRequest
		p.putFirst(c)
	}
	if len(victims) > 0 || !m.mayAddWorker() || !p.fitsWithout(m, func(*worker) bool { return false }) {
		if len(p.claims) > 0 && !p.fitsOnceCleared(c) {
			return wait{code: reason.NoRoom, model: p.claims[0].model}
		}
		return wait{code: reason.MakingRoom}
	}
	if other := p.wouldTakeRoomOf(m); other != nil {
		return wait{code: reason.NoRoom, model: other}
	}
	if !p.ensureChecked(m, checkTTL) {
		return wait{code: reason.Preparing}
	}
	defer p.putFirst(c)
	if sleeper != nil {
		return p.wake(sleeper, c)
	}
	p.start(m).optional = !c.required()
	return wait{code: reason.Loading, workers: m.workers[len(m.workers)-1:]}
}

// prefetch tells, once for each claim, that its model's weights will be wanted.
func (p *planner) prefetch(c *claim) {
	if m := c.model; !m.prefetched && c.purpose != forFinish {
		m.prefetched = true
		p.emit(Prefetch{Model: m.Name})
	}
}

// mayAddWorker reports whether the model's own workers allow one more to be started or woken now.
func (m *model) mayAddWorker() bool {
	if w := m.sleeper(); w != nil {
		return w.state == Asleep
	}
	return len(m.workers) < m.Replicas
}

// fitsOnceCleared reports whether the claim's model will fit without the help of an earlier claim's victims.
func (s *Scheduler) fitsOnceCleared(c *claim) bool {
	room := s.capacity.clone()
	for _, w := range s.workers {
		switch {
		case w.claim == c && w.toSleep:
			room.subtract(w.asleep)
		case w.claim == c:
		case w.keepsLeaseOf(c.model):
			return false
		default:
			room.subtract(w.keeps())
		}
	}
	return c.model.roomNeeded().fits(room)
}

// wouldTakeRoomOf returns an earlier model whose room has just been cleared, if m could start now only in that room.
// The room that m counts on is then still held by a worker that another claim is waiting to evict.
func (p *planner) wouldTakeRoomOf(m *model) (earlier *model) {
	room := p.capacity.clone()
	for _, w := range p.workers {
		room.subtract(w.keeps())
	}
	for _, c := range p.claims {
		if c.model.roomCleared && (c.wait.code == reason.Preparing || c.wait.code == reason.MakingRoom || c.wait.code == reason.LeaseBusy) {
			room.subtract(c.model.roomNeeded())
			earlier = c.model
		}
	}
	if m.roomNeeded().fits(room) {
		return nil
	}
	return earlier
}

// interruptRetired interrupts the lower work on retired workers that are in the claim's way.
func (p *planner) interruptRetired(c *claim) {
	m := c.model
	if p.blockingMeasurement(m, c.request) != nil {
		return
	}
	for _, w := range p.workers {
		if c.request == nil || w.retire == nil || (w.model != m && !w.holds.overlaps(m.roomNeeded()) && !w.blocksByLease(m)) {
			continue
		}
		for r := range w.requests() {
			if p.mayInterrupt(r, c.request) {
				p.interrupt(r, true)
			}
		}
	}
}

// evict stops a worker or puts it to sleep, or first interrupts the requests that cannot stay on it.
func (p *planner) evict(w *worker, c *claim) {
	if w.changing() {
		return
	}
	m, clear := w.model, true
	for r := range w.requests() {
		if !p.pauses(r, c) {
			// A worker that cannot pause its requests has to be left idle and sound.
			p.interrupt(r, !w.toSleep || m.Sleep.KeepsRequests)
			clear = false
		}
	}
	if !clear || (w.toSleep && !w.toFallAsleep().fits(p.freeNow())) {
		return
	}
	if c.request != nil && p.protectedTurn.protects(c.request.demand) {
		p.protectedTurn.displaced(w)
	}
	if w.optional {
		// Otherwise it could take the room back before the claim has it, and be evicted again, for ever.
		m.nextRestore = max(m.nextRestore, p.now.Add(shortestGrace))
	}
	if w.toSleep {
		p.sleep(w, c.model, p.eviction(w, c))
		return
	}
	m.wasStopped = m.wasStopped || (w.state != Loading && w == m.workers[0])
	p.stop(w, p.eviction(w, c))
}

// pauses reports whether a request of the claim's victim will sleep with its worker.
func (s *Scheduler) pauses(r *request, c *claim) bool {
	return r.worker.toSleep && c.request != nil && s.mayPause(r, c.request.class.Priority)
}

// fitsWithout reports whether the model could start if the workers that skip accepts were gone.
func (s *Scheduler) fitsWithout(m *model, skip func(*worker) bool) bool {
	room := s.capacity.clone()
	for _, w := range s.workers {
		if skip(w) {
			continue
		}
		if w.blocksByLease(m) {
			return false
		}
		room.subtract(w.holds)
	}
	return m.roomNeeded().fits(room)
}

// limitedByOthers reports whether other programs have left less than the budget in a pool of the model.
func (s *Scheduler) limitedByOthers(m *model) bool {
	for _, need := range m.need {
		if need.bytes > 0 && s.capacity.in(need.pool) < s.budget.in(need.pool) {
			return true
		}
	}
	return false
}

// freeMemoryUncertain reports whether the outcome of victims may rest on a reading of free memory that is too
// low: just after an exit from a card, or, for a refusal, during a load that could not be measured.
func (s *Scheduler) freeMemoryUncertain(victims []move, ok bool) bool {
	if !ok && slices.ContainsFunc(s.workers, func(w *worker) bool { return w.starting() }) {
		return true
	}
	return (!ok || len(victims) > 0) && !s.reached(s.settled)
}

// noRoom handles a claim that no eviction would meet.
func (p *planner) noRoom(c *claim) wait {
	m := c.model
	if !c.required() {
		// Other programs may give their memory back, and no event says so.
		taken := p.budget.clone()
		taken.subtract(p.capacity)
		if _, ok := p.victims(c, taken); ok && p.ensureChecked(m, checkTTL) {
			m.nextRestore = p.now.Add(restoreRetry)
			p.tickAt(m.nextRestore)
		}
		return wait{code: reason.NoRoom}
	}
	if len(p.claims) > 0 {
		return wait{code: reason.NoRoom, model: p.claims[0].model}
	}
	if !p.ensureChecked(m, checkTTL) {
		return wait{code: reason.Preparing}
	}
	if c.purpose != forFinish {
		if w := p.retireBlockingSleeper(c); w != nil {
			return wait{code: reason.NoRoom, model: w.model}
		}
	}
	if w := m.sleeper(); w != nil {
		p.giveUpWaking(w)
		return wait{code: reason.MakingRoom}
	}
	p.giveUp(m, p.memoryTaken(m))
	if c.purpose == forPin {
		p.tickAt(m.nextRestore)
	}
	return wait{code: reason.NoRoom}
}

func (s *Scheduler) memoryTaken(m *model) *reason.Error {
	room := s.capacity.clone()
	for _, w := range s.workers {
		if w.usable() && (w.model.Pinned || w.model == m) {
			room.subtract(w.size)
		}
	}
	short := m.need.beyond(room)
	err := reason.New(reason.MemoryTaken,
		"model %q needs %s, which is %s more than is free even with every other unpinned model unloaded; "+
			"stop the programs that hold the memory, or use a smaller model or `context`", m.Name, m.need, short)
	err.RetryAfter = restoreRetry
	return err
}

func (s *Scheduler) eviction(w *worker, c *claim) *reason.Error {
	m := c.model
	if w.blocksByLease(m) {
		return reason.New(reason.Evicted, "%s needs the exclusive lease %q", m.label(), shared(w.exclusive, m.leasesNeeded()))
	}
	room := s.freeNow()
	var free amount
	for _, need := range m.roomNeeded() {
		if need.bytes > 0 {
			free.change(need.pool, max(room.in(need.pool), 0))
		}
	}
	frees := w.holds
	if w.claim == c && w.toSleep {
		frees = w.toWake
	}
	return reason.New(reason.Evicted, "%s needs %s, with %s free; this frees %s", m.label(), m.roomNeeded(), free, frees)
}
