package sched

import "time"

// The functions here answer two questions for the rest of the package: what a worker holds, and how soon a
// model can serve. Decisions and forecasts go through them, and need not know whether a worker sleeps.

// settlesAt is what the worker holds once it has finished falling asleep or waking.
func (w *worker) settlesAt() amount {
	switch {
	case w.dormant():
		return w.asleep
	case w.state == Stopping:
		return w.holds
	}
	return w.size
}

// keeps is what the worker will hold once all changes that are under way have ended.
func (w *worker) keeps() amount {
	if w.leaving() {
		return nil
	}
	return w.settlesAt()
}

// usable reports whether the worker takes work now, or will once it has started.
func (w *worker) usable() bool { return w.retire == nil && (w.starting() || w.state == Serving) }

// starting reports whether the worker has its room, and is not ready yet.
func (w *worker) starting() bool { return w.state == Loading || w.state == Waking }

// dormant reports whether the worker sleeps, or is falling asleep.
func (w *worker) dormant() bool { return w.state == Asleep || w.state == fallingAsleep }

// changing reports whether the worker is falling asleep or waking. Neither can be cut short.
func (w *worker) changing() bool { return w.state == fallingAsleep || w.state == Waking }

// staying reports whether the worker has been neither retired nor stopped.
func (w *worker) staying() bool { return w.retire == nil && w.state != Stopping }

// leaving reports whether the worker's room will come free without anyone asking.
func (w *worker) leaving() bool { return !w.staying() && !w.mustWake() }

// blocksByLease reports whether the worker has an exclusive lease that the model needs.
func (w *worker) blocksByLease(m *model) bool {
	lent := w.state == Asleep && w.lendsLeases
	return w.model != m && !lent && shared(w.exclusive, m.leasesNeeded()) != ""
}

// keepsLeaseOf reports whether it still will once the changes that are under way have ended.
func (w *worker) keepsLeaseOf(m *model) bool {
	lending := w.dormant() && w.lendsLeases
	return w.blocksByLease(m) && !w.leaving() && !lending
}

// loadTook is how long the worker's load took, or is expected to take.
func (w *worker) loadTook() time.Duration {
	if w.state == Loading {
		return w.model.Load
	}
	return w.loadedAt.Sub(w.startedAt)
}

// swapCost is the time that it costs to displace the worker and to bring it back.
func (w *worker) swapCost() time.Duration {
	if w.claim != nil && w.toSleep || w.claim == nil && w.expectsSleep() {
		return w.model.Sleep.roundTrip()
	}
	return w.loadTook()
}

// swapCost is the same for whichever worker the model has then.
func (m *model) swapCost() time.Duration {
	if m.expectsSleep() {
		return m.Sleep.roundTrip()
	}
	return m.Load
}

// sleeper returns the worker that is woken when the model needs one more, or nil if one has to be started.
// Only a model's oldest worker ever sleeps.
func (m *model) sleeper() *worker {
	if len(m.workers) > 0 && m.workers[0].dormant() && !m.workers[0].leaving() {
		return m.workers[0]
	}
	return nil
}

// readyIn is how long the model takes to have one more worker ready, once it has the room.
func (m *model) readyIn() time.Duration {
	if w := m.sleeper(); w != nil && (w.claim == nil || w.toSleep) {
		return m.Sleep.Wake
	}
	return m.Load
}

// readyIsGuess reports whether readyIn has never been timed.
func (m *model) readyIsGuess() bool {
	if m.sleeper() != nil || len(m.workers) > 0 && m.workers[0].state == Waking {
		return m.Sleep.Guess
	}
	return m.LoadGuess || m.need == nil
}

// roomNeeded is the room that the model needs for one more ready worker, beyond what that holds already.
func (m *model) roomNeeded() amount {
	if w := m.sleeper(); w != nil {
		return w.toWake
	}
	return m.need
}

// leasesNeeded is the exclusive leases that such a worker needs.
func (m *model) leasesNeeded() []string {
	if w := m.sleeper(); w != nil {
		return w.exclusive
	}
	return m.exclusive
}

// freeNow is the capacity that no worker holds.
func (s *Scheduler) freeNow() amount {
	room := s.capacity.clone()
	for _, w := range s.workers {
		room.subtract(w.holds)
	}
	return room
}
