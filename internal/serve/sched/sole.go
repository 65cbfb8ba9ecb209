package sched

import (
	"math"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// A sole request is a measurement, which needs the machine to itself. It takes its turn in the usual
// order. Once its model is ready, later work waits behind it, lower work is frozen or interrupted, and
// the rest drains. If higher work disturbs a preemptible one, it is interrupted, and starts again.

// sameMachine reports whether work on one model could change the timing of the other's.
func sameMachine(a, b *model) bool { return a == b || (!a.Remote && !b.Remote) }

// holdsMachine reports whether a sole request has the machine now.
func (r *request) holdsMachine() bool { return r.worker != nil && !r.worker.frozen() }

// goesBefore reports whether a comes before b in the order.
func (s *Scheduler) goesBefore(a, b *request) bool {
	if rankA, rankB := s.rank(a.demand), s.rank(b.demand); rankA != rankB {
		return rankA > rankB
	}
	return a != b && sooner(a, b) < 0
}

// asksForMachine reports whether a sole request waits only for running work. Until then it shuts out
// none of its own class, since those ahead of it may be waiting for later work.
func (s *Scheduler) asksForMachine(r *request) bool { return s.hasWorker(r) && !s.waitsAhead(r) }

func (s *Scheduler) hasWorker(r *request) bool {
	return r.queue != nil && r.queue.front == r && !r.key.full() &&
		slices.ContainsFunc(r.model.workers, func(w *worker) bool { return s.open(w, r) })
}

// shutOut returns the sole request for which work on a model has to wait, or nil. The waiter is nil for
// an unasked load, which would otherwise never come between two measurements.
func (s *Scheduler) shutOut(m *model, waiter *request) *request {
	for _, sole := range s.soles {
		switch {
		case !sameMachine(sole.model, m):
		case sole.holdsMachine():
			if waiter == nil || !s.mayInterrupt(sole, waiter) {
				return sole
			}
		case waiter == nil || !s.goesBefore(sole, waiter) || !s.hasWorker(sole):
		case waiter.class.Preemptible && s.rank(waiter.demand) < s.rank(sole.demand):
			return sole // nobody ahead waits for this work, and it would only be interrupted
		case !s.waitsAhead(sole):
			return sole
		}
	}
	return nil
}

// heldBy returns another model whose sole request keeps m's workers frozen, or nil.
func (s *Scheduler) heldBy(m *model, rank int) *model {
	for _, sole := range s.soles {
		// A protected turn gives no right to disturb it.
		outranks := sole.mayYield() && rank > s.rank(sole.demand) && rank != math.MaxInt
		if sole.holdsMachine() && sole.model != m && sameMachine(sole.model, m) && !outranks {
			return sole.model
		}
	}
	return nil
}

// clearFor reports whether a sole request can start now, and otherwise interrupts the lower work in its way.
func (p *planner) clearFor(sole *request) bool {
	if !p.asksForMachine(sole) {
		return false
	}
	alone := true
	for _, w := range p.workers {
		own := w.model == sole.model
		switch {
		case !sameMachine(w.model, sole.model), w.state == Asleep:
		case w.state != Serving:
			alone = false
		case w.running == 0, !own && p.mayFreeze(w, sole.class.Priority):
		default:
			alone = false
			for r := range w.requests() {
				if p.mayInterrupt(r, sole) {
					p.interrupt(r, false)
				}
			}
		}
	}
	return alone
}

// waitsAhead reports whether a waiter comes before the sole request and can be served soon. Otherwise a
// run of measurements would keep a model from ever being loaded.
func (s *Scheduler) waitsAhead(sole *request) bool {
	for _, c := range s.classes {
		for _, l := range c.lanes {
			// One whose key is at its cap counts too: clearing the machine would free the key.
			m, first := l.model, l.soonest
			if !sameMachine(m, sole.model) || !s.goesBefore(first, sole) {
				continue
			}
			if m.usable() > 0 || (!s.downloads(m) && s.reached(m.health.retryAt)) {
				return true
			}
		}
	}
	return false
}

// dropSpoiled interrupts the sole requests that have not had the machine to themselves. A frozen one
// is left so until the higher work is done, since its worker would go on computing for a while.
func (s *Scheduler) dropSpoiled() {
	for _, sole := range s.soles {
		if sole.worker == nil {
			continue
		}
		sole.spoiled = sole.spoiled || sole.worker.frozen() || s.disturbed(sole)
		if sole.spoiled && sole.holdsMachine() && sole.mayYield() {
			s.interrupt(sole, false)
		}
	}
}

func (s *Scheduler) disturbed(sole *request) bool {
	return slices.ContainsFunc(s.workers, func(w *worker) bool {
		others := w.running
		if w == sole.worker {
			others--
		}
		return sameMachine(w.model, sole.model) && (w.starting() || (others > 0 && !w.frozen()))
	})
}

// soleDelay is how long sole requests keep r from the machine, or other work keeps a sole r from it.
func (s *Scheduler) soleDelay(r *request) (wait time.Duration) {
	sole := s.shutOut(r.model, r)
	if sole == nil && !r.Sole {
		return 0
	}
	first := r
	if sole != nil {
		first = sole
	}
	if first.worker != nil {
		wait = s.remaining(first)
	} else {
		for _, w := range s.workers {
			if sameMachine(w.model, first.model) && !w.dormant() {
				wait = max(wait, s.loadLeft(w)+s.drainTime(w, first))
			}
		}
		if sole != nil {
			wait += sole.runTime()
		}
	}
	if width := r.model.width(); sole != nil && sole.model == r.model && (sole.worker == nil || width == 1) {
		wait -= wait / time.Duration(width) // that share is in the wait for a slot
	} else if r.model.usable() == 0 {
		wait += r.model.readyIn()
	}
	return wait
}

// explainSole says why a waiter is shut out, or why a sole one has not begun. Otherwise it is nil.
func (s *Scheduler) explainSole(r *request) (why *reason.Error) {
	if sole := s.shutOut(r.model, r); sole != nil {
		why = reason.New(reason.Measuring, "request %d measures %s, and needs the machine to itself for about %s",
			sole.ID, sole.model.label(), rounded(s.soleLeft(sole)))
	} else if r.Sole && (s.hasWorker(r) || s.waitsAhead(r)) {
		why = reason.New(reason.Measuring, "it needs the machine to itself, and other work goes on for about %s", rounded(s.soleDelay(r)))
	}
	return why
}

func (s *Scheduler) soleLeft(sole *request) time.Duration {
	if sole.worker != nil {
		return s.remaining(sole)
	}
	return sole.runTime()
}
