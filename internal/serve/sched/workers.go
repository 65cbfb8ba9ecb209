package sched

import (
	"maps"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

const (
	// checkTTL is how long a check of files and free memory can be acted on.
	checkTTL = time.Second
	// checkTimeout is how long a model keeps its place while it is checked. Past that it is probably
	// being downloaded, and others go on.
	checkTimeout = 2 * time.Second
	// settleTime is how long memory may take to come back after an exit; a GPU's does not at once.
	settleTime = 2 * time.Second
	settlePoll = 100 * time.Millisecond
	// restoreRetry spaces out unasked loads of a model whose files or memory were not there.
	restoreRetry = 30 * time.Second
)

// checkState is the last look at a model's files and at free memory.
type checkState struct {
	pending bool
	passed  bool // since the model was last started or last without waiters
	forWake bool // it left the files out
	ample   bool // what the model lacks was free even before any eviction
	at      instant
	epoch   uint64
}

// ensureChecked asks for a Check unless the model passed one within the given age, and reports whether it did pass.
// Once the room is known to be there, the exit or sleep of a victim does not call for another Check.
func (s *Scheduler) ensureChecked(m *model, age time.Duration) bool {
	c, sleeper := &m.check, m.sleeper()
	if sleeper != nil && sleeper.retire != nil {
		return true // it only finishes its requests, and its model may be gone from the configuration
	}
	current := c.epoch == s.epoch || (c.ample && c.epoch >= s.takenAt)
	if c.passed && !c.pending && current && c.forWake == (sleeper != nil) && s.now.Sub(c.at) < age {
		return true
	}
	if !c.pending {
		c.pending, c.at = true, s.now
		s.emit(Check{Model: m.Name, Version: m.Version, Epoch: s.epoch, ForWake: sleeper != nil})
	}
	return false
}

// takeMemory begins an epoch in which less may be free than any earlier reading says.
func (s *Scheduler) takeMemory() {
	s.epoch++
	s.takenAt = s.epoch
}

func (e Checked) apply(s *Scheduler) {
	m := s.models[e.Model]
	if m == nil || m.Version != e.Version {
		return
	}
	m.check = checkState{passed: e.Err == nil, forWake: e.ForWake, at: s.now, epoch: e.Epoch}
	if e.Err != nil {
		s.giveUp(m, e.Err)
		return
	}
	if !e.ForWake {
		s.learnLaunch(m, e)
	}
	m.check.ample = s.coversLack(m, e.Free)
	if e.Epoch == s.epoch {
		s.setCapacity(e.Free)
	}
}

func (s *Scheduler) learnLaunch(m *model, e Checked) {
	same, peak := maps.Equal(m.Size, e.Size), m.peak
	if !same {
		m.peak = nil // the files have changed
	}
	m.Size, m.peak = e.Size.Max(nil), m.peak.Max(e.Peak)
	m.Load, m.LoadGuess, m.Sleep = e.Load, e.LoadGuess, e.Sleep
	if e.Slots > 0 {
		m.Slots, m.Shared = e.Slots, e.Shared
	}
	if m.need == nil || !same || !maps.Equal(m.peak, peak) {
		s.resize()
	}
}

// coversLack reports whether what is free is enough for the model and for all workers that are starting.
func (s *Scheduler) coversLack(m *model, free size.Pools) bool {
	for _, need := range m.roomNeeded() {
		left, known := free[need.pool]
		for _, w := range s.workers {
			if w.starting() {
				left -= w.holds.in(need.pool)
			}
		}
		if known && left < need.bytes {
			return false
		}
	}
	return true
}

// giveUp fails a load before it began. Nothing was harmed, so the next request may try again at once.
func (s *Scheduler) giveUp(m *model, why *reason.Error) {
	m.nextRestore, m.health.cause = s.now.Add(restoreRetry), why
	s.emit(Report{Model: m.Name, Why: why})
	if m.usable() == 0 {
		s.refuseWaiters(m, why)
	}
}

// setCapacity works out what all workers together can really have: what is free, and what they hold.
// What starting workers have taken so far is in free.
func (s *Scheduler) setCapacity(free size.Pools) {
	s.capacity = s.budget.clone()
	for i, budget := range s.budget {
		pool := budget.pool
		total, known := free[pool]
		if !known {
			continue
		}
		for _, w := range s.workers {
			if !w.starting() {
				total += w.holds.in(pool)
			}
		}
		s.capacity[i].bytes = min(budget.bytes, total)
	}
}

func (s *Scheduler) worker(id WorkerID) *worker {
	for _, w := range s.workers {
		if w.id == id {
			return w
		}
	}
	return nil
}

func (s *Scheduler) start(m *model) *worker {
	s.lastWorker++
	m.loads++
	w := &worker{
		id: s.lastWorker, model: m, version: m.Version, exclusive: m.exclusive, planned: m.Size, size: m.need, holds: m.need,
		state: Loading, startedAt: s.now, calledAt: s.now, slots: make([]slot, m.Slots), cache: m.Shared.Tokens, lendsLeases: m.Sleep.LendsLeases,
	}
	w.setAsleep(amountOf(m.Sleep.Holds))
	s.workers, m.workers = append(s.workers, w), append(m.workers, w)
	m.health.crowded = false
	s.tookRoom(m)
	s.emit(Start{Worker: w.id, Model: m.Name, Size: w.size.pools()})
	return w
}

// tookRoom notes that the model's claim has been met.
func (s *Scheduler) tookRoom(m *model) {
	s.takeMemory()
	s.settled = 0
	m.check.passed = false
	m.dropClaim()
}

// dropClaim forgets what was done for a claim that has been met or given up.
func (m *model) dropClaim() { m.roomCleared, m.prefetched = false, false }

func (e Ready) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil || w.state != Loading {
		return
	}
	s.epoch++
	w.state, w.loadedAt, w.readyAt, w.idleSince = Serving, s.now, s.now, s.now
	if w.version == w.model.Version {
		w.model.Load, w.model.LoadGuess = w.loadTook(), false
	}
}

// stop ends a worker that runs nothing. A load has nothing to finish, and may not heed a signal. Nor may a
// worker that has failed to wake.
func (s *Scheduler) stop(w *worker, why *reason.Error) {
	s.emit(Stop{Worker: w.id, Kill: w.state == Loading || w.cannotWake, Why: why})
	w.state, w.ended = Stopping, why
}

func (e Exited) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil {
		return
	}
	s.epoch++
	if len(w.model.cards) > 0 || !w.model.Freezable { // a plain process's RAM is back at once
		s.settled = s.now.Add(settleTime)
	}
	s.workers, w.model.workers = without(s.workers, w), without(w.model.workers, w)
	was := w.state
	w.state = gone
	if was != Stopping {
		w.ended = markShared(e.Cause, w.running > 1)
		s.died(w, was, e.CanShrink)
	}
}

// stopUnneeded stops the workers that have been retired or idle for too long.
func (s *Scheduler) stopUnneeded() {
	for _, w := range s.workers {
		m := w.model
		switch {
		case w.state == Asleep && w.running > 0:
			s.updateSleeper(w)
		case w.state == Stopping || w.changing() || w.running > 0:
		case w.retire != nil:
			s.stop(w, w.retire)
		case w.state != Loading && len(m.lanes) == 0 && w.idleLimit() > 0 && s.reachedOrTickAt(w.idleSince.Add(w.idleLimit())):
			m.keepUnloaded = true
			s.stop(w, reason.New(reason.Idle, "it was idle for its `%s` of %s", w.idleSetting(), w.idleLimit()))
		}
	}
}

// shed retires a worker while the reservations exceed a budget, because a worker has outgrown its
// estimate or the budget was lowered. The last worker in a pool, and a pinned one, go only for a smaller launch.
func (s *Scheduler) shed() {
	for pool := s.overBudget(); pool != ""; pool = s.overBudget() {
		var cheapest *worker
		for _, w := range s.workers {
			if !w.sheddable(pool) {
				continue
			}
			if cheapest == nil || s.shedCost(w) < s.shedCost(cheapest) {
				cheapest = w
			}
		}
		// A measured size is capped at the room that there is, so it may seem to fit again at once.
		cheapest.model.nextRestore = s.now.Add(restoreRetry)
		cheapest.retire = s.whyOverBudget(pool)
	}
	for _, budget := range s.budget {
		for _, w := range s.workers {
			if w.canShrink(budget.pool) && s.keptIn(budget.pool) > budget.bytes {
				w.retire = s.whyOverBudget(budget.pool)
			}
		}
	}
}

// shedCost is the cost of stopping a worker to get within the budget. One that has just loaded for requests that
// still wait goes last: it would be loaded again at once, and outgrow its room again.
func (s *Scheduler) shedCost(w *worker) time.Duration {
	cost := s.priced(stopping(w), nil).cost
	if w.state == Serving && !w.used && w.model.waiting() > 0 {
		cost += lastResortCost
	}
	return cost
}

// canShrink reports whether the model's next launch takes less of the pool than this worker's was planned to.
func (w *worker) canShrink(pool string) bool {
	return w.staying() && w.model.Size != nil && w.model.Size[pool] < w.planned[pool]
}

func (s *Scheduler) keptIn(pool string) (bytes int64) {
	for _, w := range s.workers {
		bytes += w.keeps().in(pool)
	}
	return bytes
}

func (s *Scheduler) whyOverBudget(pool string) *reason.Error {
	var used int64
	for _, w := range s.workers {
		used += w.holds.in(pool)
	}
	return reason.New(reason.OverBudget, "the models hold %s of %s, more than the budget of %s",
		size.Format(used), pool, size.Format(s.budget.in(pool)))
}

func (w *worker) sheddable(pool string) bool {
	return w.staying() && !w.model.Pinned && w.keeps().in(pool) > 0
}

// overBudget returns the first pool that is over its budget and has a sleeper or two workers that could go, or "".
func (s *Scheduler) overBudget() string {
	for _, budget := range s.budget {
		pool := budget.pool
		var used int64
		movable, sleeper := 0, false
		for _, w := range s.workers {
			used += w.keeps().in(pool)
			if w.sheddable(pool) {
				movable, sleeper = movable+1, sleeper || w.dormant()
			}
		}
		if used > budget.bytes && (movable > 1 || sleeper) {
			return pool
		}
	}
	return ""
}
