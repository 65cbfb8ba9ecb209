package estimate

import (
	"cmp"
	"maps"
	"time"

	"drayman/internal/text/size"
)

// sleepShare is the inverse of the share of a load that a sleep or a wake is taken to need, until one has been timed.
const sleepShare = 20

// Sleep is what is known of a launch's sleep.
type Sleep struct {
	// Method names the way in which it slept. That is no part of a launch's fingerprint, and may change.
	Method string `json:"method"`
	// Falls and Wakes are in seconds.
	Falls Mean       `json:"falls"`
	Wakes Mean       `json:"wakes"`
	Holds size.Pools `json:"holds"` // as last measured; nil before that
}

// SleepBy returns what is known of sleeping by the method. What was learned of another method is dropped.
func (r *Record) SleepBy(method string) *Sleep {
	if r.Sleep.Method != method {
		r.Sleep = Sleep{Method: method}
	}
	return &r.Sleep
}

// LearnFall records that a worker fell asleep, and what it then held.
func (s *Sleep) LearnFall(took time.Duration, holds size.Pools) {
	s.Falls.Add(took.Seconds(), 1)
	s.Holds = holds
}

// LearnWake records one wake.
func (s *Sleep) LearnWake(took time.Duration) { s.Wakes.Add(took.Seconds(), 1) }

// Times returns how long falling asleep and waking are expected to take, for a launch that loads in the given time.
func (s *Sleep) Times(load time.Duration) (fall, wake time.Duration) {
	return cmp.Or(seconds(s.Falls.Value()), load/sleepShare), cmp.Or(seconds(s.Wakes.Value()), load/sleepShare)
}

// KnowsWake reports whether a wake has ever been timed.
func (s *Sleep) KnowsWake() bool { return s.Wakes.Weight > 0 }

// Fade is for the end of a worker that never slept. It improves the figures that make sleep look useless, so that
// one bad sleep is not held against the launch for good. Memory that sleep takes in addition never fades.
func (s *Sleep) Fade(load time.Duration, awake size.Pools) {
	if fall, wake := s.Times(load); fall+wake > load {
		s.Falls.Sum *= memory
		s.Wakes.Sum *= memory
	}
	s.Holds = maps.Clone(s.Holds)
	for pool, n := range s.Holds {
		if n > awake[pool]/2 && n <= awake[pool] {
			s.Holds[pool] = int64(float64(n) * memory)
		}
	}
}
