package sched

import (
	"slices"
	"time"
)

const (
	shortestLinger = 250 * time.Millisecond
	longestLinger  = 3 * time.Second
	// lullsKept is how many recent lulls predict the next.
	lullsKept = 32
	// lullMargin is how many times the round trip a lull must be expected to last.
	lullMargin = 1.5
	// fruitlessLimit is how many attempts in a row may be lost before that is taken for a pattern. It leaves
	// the engine one attempt in smaller steps.
	fruitlessLimit = 4
)

// demand is one class's use of one model: its present work, and the rhythm of its callers.
type demand struct {
	model *model
	class *class

	open, running int // requests admitted and not ended, and those of them on a slot
	lastDone      instant
	asideUntil    instant // see bridge
	// progressAt is when its work last got somewhere, or began to wait.
	progressAt instant
	// longPauses counts how many pauses in a row outlasted the linger, which is then not worth its cost.
	longPauses int
	lulls      []time.Duration // recent pauses that did
	// streak is when the first and the latest request came, of those with no lull between them.
	streak struct{ first, latest instant }
	// slowdown is how much longer than forecast its requests have lately taken, giving way to higher classes.
	slowdown float64
}

func (m *model) demand(c *class) *demand {
	for _, d := range m.demands {
		if d.class == c {
			return d
		}
	}
	d := &demand{model: m, class: c, slowdown: 1}
	m.demands = append(m.demands, d)
	return d
}

func (d *demand) arrive(now instant) {
	d.streak.latest = now
	d.open++
	if d.open > 1 {
		return
	}
	d.progressAt = now
	switch pause := now.Sub(d.lastDone); {
	case d.lastDone.IsZero():
		d.streak.first = now
	case pause > d.model.linger():
		d.streak.first = now
		d.longPauses++
		d.lulls = append(d.lulls, pause)
		d.lulls = slices.Delete(d.lulls, 0, max(len(d.lulls)-lullsKept, 0))
	default:
		d.longPauses = 0
	}
}

// linger is how long an idle model is kept in the hope that its caller is only pausing.
func (m *model) linger() time.Duration {
	return min(max(m.backIn()/2, shortestLinger), longestLinger)
}

// lingersUntil is when the model stops hoping for work that ranks with r's. It is zero if it has no such hope.
func (s *Scheduler) lingersUntil(m *model, r *request) instant {
	var until instant
	for _, d := range m.demands {
		if s.rank(d) >= s.rank(r.demand) && d.longPauses < 2 && !d.lastDone.IsZero() {
			until = max(until, d.lastDone.Add(m.linger()))
		}
	}
	return until
}

// nextLull is the earliest time at which displacing the worker for r could pay: now or before, if the
// higher classes that use it are expected to stay away for well over the round trip.
func (s *Scheduler) nextLull(w *worker, r *request) instant {
	var at instant
	if !r.class.Preemptible {
		return at
	}
	need := lullNeeded(w, r)
	for _, d := range w.model.demands {
		if s.rank(d) > s.rank(r.demand) && !d.lastDone.IsZero() {
			at = max(at, d.lastDone.Add(d.quietEnough(s.now.Sub(d.lastDone), need)))
		}
	}
	return at
}

// lullNeeded is how long a lull has to last for it to be worth displacing the worker.
func lullNeeded(w *worker, r *request) time.Duration {
	roundTrip := r.model.readyIn() + w.backIn()
	if r.model.expectsSleep() {
		roundTrip += r.model.Sleep.Takes
	}
	need := time.Duration(lullMargin * float64(roundTrip))
	// A backlog that one protected turn would not clear takes any lull that breaks even. Otherwise it
	// lives on such turns, which are worse for both sides.
	if l := r.model.lane(r.class); l != nil && r.model.timeFor(l.work()) > roundTrip {
		need = roundTrip
	}
	if r.fruitless >= fruitlessLimit {
		need = max(need, roundTrip+r.longestFruitless)
	}
	return need
}

// untilLull is the expected wait for nextLull, which moves away whenever a pause ends too soon: it
// counts in the pauses that have lately come for each one that was long enough.
func (s *Scheduler) untilLull(w *worker, r *request) time.Duration {
	wait := s.nextLull(w, r).Sub(s.now)
	if wait <= 0 {
		return 0
	}
	var falseStarts time.Duration
	for _, d := range w.model.demands {
		if s.rank(d) <= s.rank(r.demand) {
			continue
		}
		quiet := d.quietEnough(0, lullNeeded(w, r))
		short, long := time.Duration(0), time.Duration(1)
		for _, lull := range d.lulls {
			if lull < quiet {
				short += lull
			} else {
				long++
			}
		}
		falseStarts = max(falseStarts, short/long)
	}
	return wait + falseStarts
}

// quietEnough returns the least idleness, from the present one on, at which the rest of the lull is
// expected to last for need. The evidence is the recent lulls that got as far, and one that goes on
// for as long again as this one has. Between two lulls' lengths the expectation only falls.
func (d *demand) quietEnough(idle, need time.Duration) time.Duration {
	for {
		sum, count, shortest := idle, time.Duration(1), never
		for _, lull := range d.lulls {
			if lull > idle {
				sum, count, shortest = sum+lull-idle, count+1, min(shortest, lull)
			}
		}
		switch {
		case sum/count >= need:
			return idle
		case count == 1:
			return need
		}
		idle = shortest
	}
}

// contested reports whether a class above the priority has had work since the given time.
func (s *Scheduler) contested(priority int, since instant) bool {
	for _, higher := range s.classes {
		if higher.Priority > priority && (higher.open > 0 || higher.lastDone.After(since)) {
			return true
		}
	}
	return false
}
