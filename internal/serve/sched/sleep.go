package sched

import (
	"cmp"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// A sleeping worker keeps its process, and holds only what it was measured to hold. The requests that it ran stay
// on their slots, paused like those of a frozen worker, and claim the room to wake it as a waiter would.
//
// A sleeper whose own room is needed is stopped, after its requests have been interrupted. A request that cannot be
// interrupted any more forbids that. So such a request is paused only if every other model still fits beside the
// sleeper. Should the sleeper have to go after all, it is woken before any other claim, and finishes.

const (
	// sleepRetry is how long a model is stopped instead, after a worker of its has failed in or at sleep.
	sleepRetry = 10 * time.Minute
	// yieldTimeout is how long a sleeper's request has to answer an interruption. One that does not must be
	// waiting for its worker.
	yieldTimeout = longestYield + time.Second
)

func (s SleepSpec) roundTrip() time.Duration { return s.Takes + s.Wake }

// expectsSleep reports whether the model is likely to sleep when it is next displaced.
func (m *model) expectsSleep() bool {
	pays := m.Sleep.Freezes || m.Sleep.roundTrip() < m.Load
	return m.Sleep.Possible && (m.External || (pays && !m.wasStopped))
}

func (w *worker) expectsSleep() bool { return w.mayEverSleep() && w.model.expectsSleep() }

func (w *worker) mayEverSleep() bool {
	if w.model.unmeasurable && w.model.Sleep.Freezes {
		return false // frozen, it would keep what cannot be seen
	}
	return w.model.Sleep.Possible && w.retire == nil && (w.state == Serving || w.state == Waking) && w == w.model.workers[0]
}

// maySleep reports whether the worker could be put to sleep once its requests allow it.
func (s *Scheduler) maySleep(w *worker) bool {
	return w.mayEverSleep() && !s.now.Before(w.model.nextSleep)
}

// mustWake reports whether a sleeper has a request that would be lost if it were stopped.
func (w *worker) mustWake() bool {
	return w.dormant() && w.running > 0 && !w.cannotWake &&
		slices.ContainsFunc(w.slots, func(s slot) bool { return s.request != nil && s.request.held })
}

// mayPause reports whether a running request may stay on its worker while that sleeps for work of the priority.
// A request of a capped key may not, since it would count against the cap for all that time.
func (s *Scheduler) mayPause(r *request, forPriority int) bool {
	if !r.model.Sleep.KeepsRequests || !r.preemptible || s.rank(r.demand) >= forPriority {
		return false
	}
	if r.interrupted || r.mustFinish || r.broke != nil || r.Measurement || r.key.limit > 0 {
		return false
	}
	return !r.held || s.neverInTheWay(r.worker)
}

// neverInTheWay reports whether all models would fit as they do now, were the worker asleep and impossible to stop.
func (s *Scheduler) neverInTheWay(w *worker) bool {
	if len(w.model.workers) > 1 {
		return false
	}
	room := s.capacity.clone()
	for _, other := range s.workers {
		if other.model.Pinned || other.mustWake() {
			room.subtract(other.keeps())
		}
	}
	beside := room.clone()
	beside.subtract(w.asleep)
	for _, m := range s.ordered {
		if m == w.model || m.Pinned || m.cannotFit != nil {
			continue
		}
		need := m.need
		if sleeper := m.sleeper(); sleeper != nil && sleeper.mustWake() {
			need = sleeper.toWake
		}
		if (need.fits(room) && !need.fits(beside)) || (!w.lendsLeases && shared(w.exclusive, m.exclusive) != "") {
			return false
		}
	}
	return w.toWake.fits(beside)
}

// setAsleep notes what the worker holds asleep, or is expected to.
func (w *worker) setAsleep(holds amount) {
	w.asleep, w.toWake, w.sleepFrees = holds, w.size.beyond(holds), w.size.clone()
	w.sleepFrees.subtract(holds)
}

// toFallAsleep is the room that the worker takes by sleeping, as when its weights move from a card to RAM.
func (w *worker) toFallAsleep() amount { return w.asleep.beyond(w.size) }

// sleep begins to put a worker to sleep. Until it is asleep it holds what it needs both awake and asleep.
func (s *Scheduler) sleep(w *worker, by *model, why *reason.Error) {
	if !w.frozen() {
		s.suspend(w)
	}
	w.state, w.calledAt, w.frozenFor, w.holds = fallingAsleep, s.now, by, w.size.max(w.asleep)
	w.model.wasStopped = false
	if w.toFallAsleep() != nil {
		s.takeMemory()
	}
	s.emit(Sleep{Worker: w.id, Paused: w.running, Why: why})
}

func (e Slept) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil || w.state != fallingAsleep {
		return
	}
	s.epoch++
	w.state = Asleep
	if e.Err != nil {
		s.sleepFailed(w, e.Err)
		return
	}
	// One that has freed too little is now in the way of the same claim, which will stop it.
	w.holds = amountOf(e.Holds)
	w.setAsleep(w.holds)
	if m := w.model; w.version == m.Version {
		m.Sleep.Holds, m.Sleep.Takes = e.Holds, s.now.Sub(w.calledAt)
	}
	if next := w.frozenFor; e.Free != nil && next.sleeper() != nil && !next.check.pending && s.coversLack(next, e.Free) {
		next.check = checkState{passed: true, forWake: true, ample: true, at: s.now, epoch: s.epoch}
	}
}

// sleepFailed retires a worker that has not fallen asleep or woken. It may hold all that it had reserved.
func (s *Scheduler) sleepFailed(w *worker, cause *reason.Error) {
	w.setAsleep(w.holds)
	w.retire, w.lendsLeases = cause, false
	s.disableSleep(w, cause)
}

// disableSleep keeps the model from sleeping for a while. That is no fault of the model: it can still be started.
func (s *Scheduler) disableSleep(w *worker, cause *reason.Error) {
	m := w.model
	if w.version == m.Version {
		m.nextSleep, m.wasStopped = s.now.Add(sleepRetry), true
	}
	s.emit(Report{Model: m.Name, Why: reason.New(reason.SleepFailed,
		"%s. For the next %s it is stopped and started instead of sleeping", cause.Message, sleepRetry)})
}

// wake begins to wake a sleeper whose room is free. Its requests go on as soon as it is awake, so it needs their leases.
func (p *planner) wake(w *worker, c *claim) wait {
	units := p.leaseUnits(w)
	lease := p.missingLease(units)
	if lease != "" && c.request != nil && !p.reserved[lease] {
		p.takeLease(c.request, lease, units[lease], w.model)
		lease = p.missingLease(units)
	}
	if lease != "" {
		p.reserve(lease)
		return wait{code: reason.LeaseBusy, lease: lease}
	}
	p.resume(w)
	w.state, w.calledAt, w.holds = Waking, p.now, w.size.max(w.asleep)
	w.used, w.optional, w.shortSince = false, !c.required(), 0
	p.tookRoom(w.model)
	p.emit(Wake{Worker: w.id})
	return wait{code: reason.Waking, workers: []*worker{w}}
}

func (e Woke) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil || w.state != Waking {
		return
	}
	s.epoch++
	took := s.now.Sub(w.calledAt)
	for r := range w.requests() {
		r.began = r.began.Add(took)
	}
	if e.Err != nil {
		s.suspend(w)
		w.state, w.cannotWake = Asleep, true
		s.sleepFailed(w, e.Err)
		return
	}
	w.state, w.holds, w.readyAt, w.idleSince, w.thawedAt = Serving, w.size, s.now, s.now, s.now
	for r := range w.requests() {
		s.noteServed(r, r.lostAttempts > 0)
	}
}

func (e WakeTimed) apply(s *Scheduler) {
	if w := s.worker(e.Worker); w != nil && w.version == w.model.Version {
		w.model.Sleep.Wake, w.model.Sleep.Guess = e.Took, false
	}
}

// sleepLeft is how long until the worker has fallen asleep. An overdue sleep is treated like an overdue load.
func (s *Scheduler) sleepLeft(w *worker) time.Duration {
	if w.state != fallingAsleep {
		return 0
	}
	return s.leftOf(w.model.Sleep.Takes, w.calledAt)
}

// updateSleeper looks after the requests of a sleeper, and gets them off one that has been retired.
func (s *Scheduler) updateSleeper(w *worker) {
	yielding := false
	for r := range w.requests() {
		if r.interrupted && s.reachedOrTickAt(r.interruptedAt.Add(yieldTimeout)) {
			r.held, r.interrupted = true, false
		}
		if w.retire != nil && !r.held && r.broke == nil {
			s.interrupt(r, true)
			s.tickAt(r.interruptedAt.Add(yieldTimeout))
		}
		yielding = yielding || r.interrupted
	}
	if w.cannotWake && !yielding {
		w.blameless = true
		s.stop(w, w.retire)
	}
}

// addPausedLanes adds a lane to the next serve for each sleeper whose first request has the rank.
func (p *planner) addPausedLanes(rank int) {
	for _, w := range p.workers {
		if w.running == 0 || !w.dormant() || w.retire != nil {
			continue
		}
		var first *request
		for r := range w.requests() {
			if first == nil || p.goesBefore(r, first) {
				first = r
			}
		}
		if p.rank(first.demand) == rank {
			w.paused = lane{model: w.model, class: first.class, demand: first.demand, first: first}
			w.paused.order = p.orderOf(&w.paused)
			p.lanes = append(p.lanes, &w.paused)
		}
	}
}

// retireBlockingSleeper returns another model's sleeper that blocks the claim and may not be stopped, or nil. If
// that sleeper has a request that cannot be interrupted, it is retired, so that it wakes, finishes and leaves.
func (p *planner) retireBlockingSleeper(c *claim) *worker {
	m := c.model
	if !p.fitsWithout(m, func(w *worker) bool { return w.leaving() || (w.model != m && !w.model.Pinned) }) {
		return nil
	}
	for _, w := range p.workers {
		if !w.dormant() || w.leaving() || w.model == m || w.model.Pinned || p.movable(w, c) ||
			(!w.asleep.overlaps(m.roomNeeded()) && !w.blocksByLease(m)) {
			continue
		}
		if w.mustWake() && w.retire == nil {
			w.retire = p.eviction(w, c)
			p.tickNow()
		}
		return w
	}
	return nil
}

// giveUpWaking ends a sleeper for which no eviction would make room. Its model is then started, or refused, as usual.
// If that would lose a request, other programs first get some time to give the memory back.
func (p *planner) giveUpWaking(w *worker) {
	if w.changing() {
		return
	}
	if w.mustWake() && p.limitedByOthers(w.model) {
		w.shortSince = cmp.Or(w.shortSince, p.now)
		if !p.reachedOrTickAt(w.shortSince.Add(restoreRetry)) {
			p.tickAt(max(w.model.check.at.Add(checkTTL), p.now.Add(settlePoll)))
			return
		}
	}
	w.cannotWake = true
	p.tickNow()
	w.retire = reason.New(reason.MemoryTaken, "model %q was asleep, and the %s that it needs to wake are no longer to be had; "+
		"stop the programs that hold the memory, or raise `memory`", w.model.Name, w.toWake)
}
