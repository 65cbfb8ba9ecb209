package sched

import (
	"cmp"
	"time"
)

// ProgressInterval is how old the last Progress may be when a request without a deadline arrives.
const ProgressInterval = 250 * time.Millisecond

// The functions here say how long work will go on. Each has two answers. The expected time is for ETAs and
// for ordinary decisions. The cautious time, given inside cautiously, is what a deadline has to allow for.

const (
	// overrunFactor is for work that has no forecast, or has outrun it. A cautious estimate assumes that it goes on for
	// this many times as long again.
	overrunFactor = 10
	// shortestUnknown is the least time that work without a forecast is taken to need, once it has a slot.
	shortestUnknown = time.Second
	// slowest bounds how many times slower than usual a request is taken to go on. A delay below hiccup says too
	// little to discredit its forecast.
	slowest         = 20
	negligibleDelay = 250 * time.Millisecond
	// An ETA is a guess if the cautious wait would make it so many times longer, or if the request itself
	// may run so many times longer than expected.
	guessWait, guessRun = 2, 4
)

// cautiously answers a question with cautious times.
func (s *Scheduler) cautiously(question func() time.Duration) time.Duration {
	defer func(before bool) { s.cautious = before }(s.cautious)
	s.cautious = true
	return question()
}

// runTime is how long a request that has not begun should take on the worker. Without a forecast it is optimistic,
// so that no request is refused for its own length without evidence.
func (r *request) runTime() time.Duration {
	if r.Run > 0 {
		return r.Run
	}
	return r.model.meanRun
}

// elapsed is how long a running request has been computed since it got its slot, at the speed that it has alone.
func (r *request) elapsed(now instant) time.Duration {
	if r.worker.frozen() {
		now = r.worker.frozenAt
	} else if r.worker.state == Waking {
		now = r.worker.calledAt
	}
	return now.Sub(r.began) - r.lag
}

// length is how long the request's present or next attempt takes in all, as others must reckon with it.
// Work that has outrun its forecast, or has none, is taken to go on in proportion to what has been seen of it.
func (s *Scheduler) length(r *request) time.Duration {
	seen := r.longestLostAttempt
	if r.worker != nil {
		seen = max(seen, r.elapsed(s.now))
	}
	if r.Run == 0 {
		return seen + s.withOverrun(max(seen, r.model.meanRun, shortestUnknown))
	}
	expected := r.Run
	if seen > r.Run {
		expected = seen + r.Run/4 + (seen - r.Run)
	}
	if !s.cautious {
		return expected
	}
	longest := max(r.Run, r.Longest)
	if seen > longest {
		longest = seen + r.Run/4 + s.withOverrun(seen-longest)
	}
	return max(expected, longest)
}

// revise replaces a running request's forecast. One that has been slower than usual is taken to stay so. If it has
// been far slower, its forecast says little, and it is also treated like work without one.
func (r *request) revise(elapsed time.Duration, left Left) {
	slowness := min(max(float64(elapsed)/float64(max(left.Done, 1)), 1), slowest)
	var leastExpected, leastLongest time.Duration
	if slowness > guessRun && elapsed-left.Done > negligibleDelay {
		leastExpected, leastLongest = elapsed, overrunFactor*elapsed
	}
	total := func(left, least time.Duration) time.Duration {
		return elapsed + max(time.Duration(slowness*float64(left)), least)
	}
	r.Run, r.Longest = total(left.Expected, leastExpected), total(left.Longest, leastLongest)
	r.Median, r.High = total(cmp.Or(left.Median, left.Expected), leastExpected), total(cmp.Or(left.High, left.Longest), leastLongest)
	r.Hopeful = left.Hopeful
}

func (s *Scheduler) withOverrun(d time.Duration) time.Duration {
	if s.cautious {
		return overrunFactor * d
	}
	return d
}

// remaining is how much longer a running request takes.
func (s *Scheduler) remaining(r *request) time.Duration { return s.timeInBatch(r, s.leftAlone(r)) }

func (s *Scheduler) leftAlone(r *request) time.Duration { return s.length(r) - r.elapsed(s.now) }

// loadLeft is how long until a starting worker is ready.
func (s *Scheduler) loadLeft(w *worker) time.Duration {
	switch w.state {
	case Loading:
		return s.leftOf(w.model.Load, w.calledAt)
	case Waking:
		return s.leftOf(w.model.Sleep.Wake, w.calledAt)
	}
	return 0
}

// leftOf is the rest of a load, a sleep or a wake. One that is overdue is treated like an overdue request.
func (s *Scheduler) leftOf(usual time.Duration, began instant) time.Duration {
	left := usual - s.now.Sub(began)
	if left < 0 {
		return usual/4 + s.withOverrun(-left)
	}
	return max(left, usual/10)
}

// runIsGuess reports whether the request's own time on the worker is only a guess.
func (s *Scheduler) runIsGuess(r *request) bool {
	if r.worker != nil && r.elapsed(s.now) > r.Run {
		return true
	}
	return r.Run == 0 || r.Hopeful > 0 || r.Longest > guessRun*r.Run
}

// hasUncertainWork reports whether any cautious time may differ from the expected one. If not, an ETA need not be worked out twice.
func (s *Scheduler) hasUncertainWork() bool {
	for _, w := range s.workers {
		if w.changing() || (w.state == Loading && s.now.Sub(w.startedAt) > w.model.Load) {
			return true
		}
		for r := range w.requests() {
			if r.Run == 0 || max(r.Longest, r.longestLostAttempt, r.elapsed(s.now)) > r.Run {
				return true
			}
		}
	}
	return s.protectedTurn != nil
}

// waitIsGuess reports whether the wait for a slot rests on a load or on other work whose length is not known.
func (s *Scheduler) waitIsGuess(r *request) bool {
	m := r.model
	if !s.Serves(m.Name) && m.readyIsGuess() {
		return true
	}
	for _, l := range m.lanes {
		for _, q := range l.queues {
			if q.unknown+q.guessed > 0 && l.class.Priority >= r.class.Priority {
				return true
			}
		}
	}
	if s.protectedTurnDelay(r) > 0 {
		if running := s.finishing(s.protectedTurn); running != nil && s.runIsGuess(running) {
			return true
		}
	}
	if !s.hasUncertainWork() {
		return false
	}
	eta := func() time.Duration { return s.untilRun(r, 0) + r.runTime() }
	expected := eta()
	return expected > r.runTime() && s.cautiously(eta) > guessWait*expected
}
