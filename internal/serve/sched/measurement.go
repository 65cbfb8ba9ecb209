package sched

import (
	"math"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// A measurement needs the machine to itself. It waits in the usual order. Once its model is ready, later work waits
// behind it, lower work is frozen or interrupted, and the rest finishes. If higher work runs during a preemptible
// measurement, the measurement is interrupted and starts again.

// sameMachine reports whether work on one model could change the timing of the other's.
func sameMachine(a, b *model) bool { return a == b || (!a.Remote && !b.Remote) }

// holdsMachine reports whether a measurement has the machine now.
func (r *request) holdsMachine() bool { return r.worker != nil && !r.worker.frozen() }

// goesBefore reports whether a comes before b in the order.
func (s *Scheduler) goesBefore(a, b *request) bool {
	if rankA, rankB := s.rank(a.demand), s.rank(b.demand); rankA != rankB {
		return rankA > rankB
	}
	return a != b && sooner(a, b) < 0
}

// asksForMachine reports whether a measurement waits only for running work. Until then it shuts out
// none of its own class, since those ahead of it may be waiting for later work.
func (s *Scheduler) asksForMachine(r *request) bool { return s.hasWorker(r) && !s.waitsAhead(r) }

func (s *Scheduler) hasWorker(r *request) bool {
	return r.queue != nil && r.queue.front == r && !r.key.full() &&
		slices.ContainsFunc(r.model.workers, func(w *worker) bool { return s.open(w, r) })
}

// blockingMeasurement returns the measurement for which work on a model has to wait, or nil. The waiter is nil for
// an unasked load, which would otherwise never come between two measurements.
func (s *Scheduler) blockingMeasurement(m *model, waiter *request) *request {
	for _, measurement := range s.measurements {
		switch {
		case !sameMachine(measurement.model, m):
		case measurement.holdsMachine():
			if waiter == nil || !s.mayInterrupt(measurement, waiter) {
				return measurement
			}
		case waiter == nil || !s.goesBefore(measurement, waiter) || !s.hasWorker(measurement):
		case waiter.class.Preemptible && s.rank(waiter.demand) < s.rank(measurement.demand):
			return measurement // nobody ahead waits for this work, and it would only be interrupted
		case !s.waitsAhead(measurement):
			return measurement
		}
	}
	return nil
}

// frozenByMeasurement returns another model whose measurement keeps m's workers frozen, or nil.
func (s *Scheduler) frozenByMeasurement(m *model, rank int) *model {
	for _, measurement := range s.measurements {
		// A protected turn gives no right to disturb it.
		outranks := measurement.mayYield() && rank > s.rank(measurement.demand) && rank != math.MaxInt
		if measurement.holdsMachine() && measurement.model != m && sameMachine(measurement.model, m) && !outranks {
			return measurement.model
		}
	}
	return nil
}

// clearMachineFor reports whether a measurement can start now, and otherwise interrupts the lower work in its way.
func (p *planner) clearMachineFor(measurement *request) bool {
	if !p.asksForMachine(measurement) {
		return false
	}
	alone := true
	for _, w := range p.workers {
		own := w.model == measurement.model
		switch {
		case !sameMachine(w.model, measurement.model), w.state == Asleep:
		case w.state != Serving:
			alone = false
		case w.running == 0, !own && p.mayFreeze(w, measurement.class.Priority):
		default:
			alone = false
			for r := range w.requests() {
				if p.mayInterrupt(r, measurement) {
					p.interrupt(r, false)
				}
			}
		}
	}
	return alone
}

// waitsAhead reports whether a waiter comes before the measurement and can be served soon. Otherwise a
// run of measurements would keep a model from ever being loaded.
func (s *Scheduler) waitsAhead(measurement *request) bool {
	for _, c := range s.classes {
		for _, l := range c.lanes {
			// One whose key is at its cap counts too: clearing the machine would free the key.
			m, first := l.model, l.soonest
			if !sameMachine(m, measurement.model) || !s.goesBefore(first, measurement) {
				continue
			}
			if m.usable() > 0 || (!s.checkIsSlow(m) && s.reached(m.health.retryAt)) {
				return true
			}
		}
	}
	return false
}

// restartInvalidMeasurements interrupts the measurements during which other work has run, since their figures are
// invalid. A frozen one stays frozen until the higher work is done, because its worker would otherwise go on
// computing for a while.
func (s *Scheduler) restartInvalidMeasurements() {
	for _, measurement := range s.measurements {
		if measurement.worker == nil {
			continue
		}
		measurement.invalidated = measurement.invalidated || measurement.worker.frozen() || s.disturbed(measurement)
		if measurement.invalidated && measurement.holdsMachine() && measurement.mayYield() {
			s.interrupt(measurement, false)
		}
	}
}

func (s *Scheduler) disturbed(measurement *request) bool {
	return slices.ContainsFunc(s.workers, func(w *worker) bool {
		others := w.running
		if w == measurement.worker {
			others--
		}
		return sameMachine(w.model, measurement.model) && (w.starting() || (others > 0 && !w.frozen()))
	})
}

// measurementDelay is how long r waits for measurements, or, if r is one itself, for other work to end.
func (s *Scheduler) measurementDelay(r *request) (wait time.Duration) {
	measurement := s.blockingMeasurement(r.model, r)
	if measurement == nil && !r.Measurement {
		return 0
	}
	first := r
	if measurement != nil {
		first = measurement
	}
	if first.worker != nil {
		wait = s.remaining(first)
	} else {
		for _, w := range s.workers {
			if sameMachine(w.model, first.model) && !w.dormant() {
				wait = max(wait, s.loadLeft(w)+s.drainTime(w, first))
			}
		}
		if measurement != nil {
			wait += measurement.runTime()
		}
	}
	if width := r.model.width(); measurement != nil && measurement.model == r.model && (measurement.worker == nil || width == 1) {
		wait -= wait / time.Duration(width) // that share is in the wait for a slot
	} else if r.model.usable() == 0 {
		wait += r.model.readyIn()
	}
	return wait
}

// explainMeasurement says why a waiter is shut out, or why a measurement has not begun. Otherwise it is nil.
func (s *Scheduler) explainMeasurement(r *request) (why *reason.Error) {
	if measurement := s.blockingMeasurement(r.model, r); measurement != nil {
		why = reason.New(reason.Measuring, "request %d measures %s, and needs the machine to itself for about %s",
			measurement.ID, measurement.model.label(), rounded(s.measurementLeft(measurement)))
	} else if r.Measurement && (s.hasWorker(r) || s.waitsAhead(r)) {
		why = reason.New(reason.Measuring, "it needs the machine to itself, and other work goes on for about %s", rounded(s.measurementDelay(r)))
	}
	return why
}

func (s *Scheduler) measurementLeft(measurement *request) time.Duration {
	if measurement.worker != nil {
		return s.remaining(measurement)
	}
	return measurement.runTime()
}
