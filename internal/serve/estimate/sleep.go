package estimate

import (
	"cmp"
	"maps"
	"time"

	"drayman/internal/text/size"
)

// Until they have been timed, falling asleep and waking are each assumed to take the load time divided by sleepShare.
const sleepShare = 20

// Sleep is what is known of a launch's sleep.
type Sleep struct {
	// Method names how the worker slept. It is not part of the fingerprint, so it can change for the same launch.
	Method string `json:"method"`
	// Falls and Wakes are the times to fall asleep and to wake, in seconds.
	Falls Mean       `json:"falls"`
	Wakes Mean       `json:"wakes"`
	Holds size.Pools `json:"holds"` // the memory in use while asleep, as last measured; nil before that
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

// Fade is called when a worker ends without having slept. It lowers the times and sizes that make sleep look useless,
// so that sleep is eventually tried again after one bad measurement. A pool in which the worker holds more asleep than
// awake keeps its figure.
func (s *Sleep) Fade(load time.Duration, awake size.Pools) {
	if fall, wake := s.Times(load); fall+wake > load {
		s.Falls.Sum *= decay
		s.Wakes.Sum *= decay
	}
	s.Holds = maps.Clone(s.Holds)
	for pool, n := range s.Holds {
		if n > awake[pool]/2 && n <= awake[pool] {
			s.Holds[pool] = int64(float64(n) * decay)
		}
	}
}
