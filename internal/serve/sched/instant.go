package sched

import (
	"cmp"
	"math"
	"time"
)

// instant is a time in nanoseconds. A pass compares thousands of them, and time.Time is several times
// slower at that. The zero instant is long before the first step.
type instant int64

// firstStep leaves room on both sides for `never`.
const firstStep = instant(never)

// endOfTime is never reached.
const endOfTime = instant(math.MaxInt64)

// setClock takes the caller's time as the present.
func (s *Scheduler) setClock(now time.Time) {
	if s.now.IsZero() {
		s.origin = now
	}
	before := s.now
	s.now = firstStep.Add(now.Sub(s.origin))
	for _, w := range s.workers {
		w.meterBatch(s.now.Sub(before))
	}
}

// Add stops at the end of time, which a caller's deadline could pass.
func (t instant) Add(d time.Duration) instant {
	if sum := t + instant(d); d < 0 || sum >= t {
		return sum
	}
	return endOfTime
}

func (t instant) Sub(u instant) time.Duration { return time.Duration(t - u) }
func (t instant) Before(u instant) bool       { return t < u }
func (t instant) After(u instant) bool        { return t > u }
func (t instant) Compare(u instant) int       { return cmp.Compare(t, u) }
func (t instant) IsZero() bool                { return t == 0 }
