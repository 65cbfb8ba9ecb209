package sched

import (
	"maps"
	"time"

	"drayman/internal/reason"
	"drayman/internal/size"
)

const (
	// checkLife is how long a check of files and free memory can be acted on.
	checkLife = time.Second
	// checkPatience is how long a model keeps its place while it is checked. Past that it is probably
	// being downloaded, and others go on.
	checkPatience = 2 * time.Second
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
	at      instant
	epoch   uint64
}

// checkedWithin reports whether the model passed a check no longer than age ago, and otherwise asks for one.
func (s *Scheduler) checkedWithin(m *model, age time.Duration) bool {
	c := &m.check
	if c.passed && !c.pending && c.epoch == s.epoch && s.now.Sub(c.at) < age {
		return true
	}
	if !c.pending {
		c.pending, c.at = true, s.now
		s.emit(Check{Model: m.Name, Version: m.Version, Epoch: s.epoch})
	}
	return false
}

func (e Checked) apply(s *Scheduler) {
	m := s.models[e.Model]
	if m == nil || m.Version != e.Version {
		return
	}
	m.check = checkState{passed: e.Err == nil, at: s.now, epoch: e.Epoch}
	if e.Err != nil {
		s.giveUp(m, e.Err)
		return
	}
	same, peak := maps.Equal(m.Size, e.Size), m.peak
	if !same {
		m.peak = nil // the files have changed
	}
	m.Size, m.peak, m.Load = e.Size.Max(nil), m.peak.Max(e.Peak), e.Load
	m.LoadGuess = e.LoadGuess
	if m.need == nil || !same || !maps.Equal(m.peak, peak) {
		s.resize()
	}
	if e.Epoch == s.epoch {
		s.setCapacity(e.Free)
	}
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
// What loading workers have taken so far is in free.
func (s *Scheduler) setCapacity(free size.Pools) {
	s.capacity = s.budget.clone()
	for i, budget := range s.budget {
		pool := budget.pool
		total, known := free[pool]
		if !known {
			continue
		}
		for _, w := range s.workers {
			if w.state != Loading {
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
	s.epoch++
	s.settled = 0
	w := &worker{
		id: s.lastWorker, model: m, version: m.Version, exclusive: m.exclusive, size: m.need, holds: m.need,
		state: Loading, startedAt: s.now, slots: make([]slot, m.Slots),
	}
	s.workers, m.workers = append(s.workers, w), append(m.workers, w)
	m.check.passed, m.health.crowded, m.promised = false, false, false
	s.emit(Start{Worker: w.id, Model: m.Name, Size: w.size.pools()})
	return w
}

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

// stop ends a worker that runs nothing. A load has nothing to finish, and may not heed a signal.
func (s *Scheduler) stop(w *worker, why *reason.Error) {
	s.emit(Stop{Worker: w.id, Kill: w.state == Loading, Why: why})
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

// tidy stops the workers that have been retired or idle for too long.
func (s *Scheduler) tidy() {
	for _, w := range s.workers {
		m := w.model
		switch {
		case w.state == Stopping || w.running > 0:
		case w.retire != nil:
			s.stop(w, w.retire)
		case w.state == Serving && m.UnloadAfter > 0 && !m.Pinned && len(m.lanes) == 0 &&
			s.reached(w.idleSince.Add(m.UnloadAfter)):
			m.resting = true
			s.stop(w, reason.New(reason.Idle, "it was idle for its `unload_after` of %s", m.UnloadAfter))
		}
	}
}

// shed retires a worker while the reservations exceed a budget, because a worker has outgrown its
// estimate or the budget was lowered. The last worker in a pool stays: nothing is gained by its going.
func (s *Scheduler) shed() {
	for pool := s.overBudget(); pool != ""; pool = s.overBudget() {
		var cheapest *worker
		var used int64
		for _, w := range s.workers {
			if !w.sheddable(pool) {
				continue
			}
			if cheapest == nil || s.evictionCost(w, nil) < s.evictionCost(cheapest, nil) {
				cheapest = w
			}
		}
		for _, w := range s.workers {
			used += w.holds.in(pool)
		}
		// A measured size is capped at the room that there is, so it may seem to fit again at once.
		cheapest.model.nextRestore = s.now.Add(restoreRetry)
		cheapest.retire = reason.New(reason.OverBudget, "the models hold %s of %s, more than the budget of %s",
			size.Format(used), pool, size.Format(s.budget.in(pool)))
	}
}

func (w *worker) sheddable(pool string) bool {
	return !w.model.Pinned && w.keeps().in(pool) > 0
}

// overBudget returns the first pool that is over its budget and has two workers that could go, or "".
func (s *Scheduler) overBudget() string {
	for _, budget := range s.budget {
		pool := budget.pool
		var used int64
		movable := 0
		for _, w := range s.workers {
			used += w.keeps().in(pool)
			if w.sheddable(pool) {
				movable++
			}
		}
		if used > budget.bytes && movable > 1 {
			return pool
		}
	}
	return ""
}
