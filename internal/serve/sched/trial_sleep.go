package sched

import (
	"slices"
	"time"
)

// The functions here are a trial's handling of sleep. A trial counts on the wake of a worker that is asleep already.
// Of one that it displaces itself, it cannot know whether plan will stop it, so it allows for the slower way back.

func (t *trial) addSleeper(w *worker, leaving bool) {
	s := t.s
	own := &resident{
		model: w.model, first: w, workers: 1, leaving: leaving, size: w.asleep.clone(), asleep: true,
		paused: slices.Collect(w.requests()), pausesAt: s.now.Add(s.sleepLeft(w)), wakesIn: w.model.Sleep.Wake,
	}
	if !w.lendsLeases {
		own.exclusive = w.exclusive
	}
	t.residents = append(t.residents, own)
	t.room.subtract(own.size)
	t.roomAt = max(t.roomAt, own.pausesAt)
	if w.retire != nil && w.mustWake() { // it goes before all else
		t.roomAt = max(t.roomAt, own.pausesAt.Add(own.wakesIn+s.drainTime(w, nil)+swapTime))
		own.leaving, own.paused = true, nil
	}
}

// sleeper returns the resident that would be woken for the model, or nil.
func (t *trial) sleeper(m *model) *resident {
	for _, r := range t.residents {
		if r.model == m && r.asleep && !r.leaving {
			return r
		}
	}
	return nil
}

func (r *resident) mustWake() bool {
	return r.asleep && !r.leaving && slices.ContainsFunc(r.paused, func(p *request) bool { return p.held })
}

func (t *trial) maySleep(r *resident) bool {
	return !r.asleep && r.workers == 1 && t.s.maySleep(r.first) && r.first.toFallAsleep().fits(t.room)
}

// movableAt is when a resident can be put to sleep or stopped.
func (t *trial) movableAt(r *resident) instant {
	if t.maySleep(r) {
		return max(r.pausesAt, t.s.now)
	}
	return t.stoppableAt(r)
}

// displace puts a resident to sleep if it can, and otherwise evicts it.
func (t *trial) displace(r *resident) {
	if !slices.Contains(t.residents, r) || !t.maySleep(r) {
		t.evict(r)
		return
	}
	t.sleep(r, max(r.model.Load, r.model.Sleep.Wake))
}

func (t *trial) sleep(r *resident, wakesIn time.Duration) {
	w := r.first
	begins := max(r.pausesAt, t.s.now)
	if len(r.paused) > 0 {
		begins = begins.Add(r.model.yieldTime()) // plan may rather stop it
	}
	if w.toFallAsleep() != nil {
		begins = max(begins, t.roomAt)
	}
	t.room.add(r.size)
	t.room.subtract(w.asleep)
	r.size, r.asleep, r.leaving, r.wakesIn = w.asleep.clone(), true, false, wakesIn
	r.pausesAt = begins.Add(max(r.model.Sleep.Takes, swapTime))
	if w.lendsLeases {
		r.exclusive = nil
	}
	t.roomAt = max(t.roomAt, r.pausesAt)
}

// wake makes a sleeper take work again. Its paused requests have their slots and leases first.
func (t *trial) wake(r *resident, begins instant) {
	w := r.first
	for _, p := range r.paused {
		for name, count := range p.leases {
			begins = max(begins, t.lease(name).freeAt(count))
		}
	}
	ready := max(begins, r.pausesAt).Add(r.wakesIn)
	t.room.add(r.size)
	t.room.subtract(w.size)
	if w.toFallAsleep() != nil {
		t.roomAt = max(t.roomAt, ready)
	}
	r.size, r.exclusive, r.asleep, r.busy, r.pausesAt = w.size.clone(), w.exclusive, false, true, ready
	r.slots = units{free: len(w.slots)}
	r.slots.hold(len(w.slots)-len(r.paused), ready)
	for _, p := range r.paused {
		end := ready.Add(t.s.remaining(p))
		if t.interrupts(p) {
			end = min(end, ready.Add(p.model.yieldTime()))
		}
		r.slots.hold(1, end)
		r.pausesAt = max(r.pausesAt, end)
		for name, count := range p.leases {
			t.lease(name).take(count, end)
		}
	}
	r.paused = nil
	r.startBatch(w.cache)
}
