package sim

import (
	"context"
	"time"

	"drayman/internal/serve/sched"
)

// Timing is what one request was promised, and how its time was spent.
type Timing struct {
	Answered   bool
	ETA, Bound time.Duration // at admission
	// Took is from its arrival to its end. Of that, Prompt is from getting a slot to the first token, and Reply
	// from there to the last. The rest was spent waiting.
	Took, Prompt, Reply time.Duration
	// Revisions are the live ETAs that a polling caller would have seen during
	// the reply.
	Revisions []Revision
}

// Revision is a live ETA. Its times count from when it was given, at the request's Age.
type Revision struct{ Age, ETA, Bound time.Duration }

// Timings plays the scenario through drayman's scheduler, and returns a Timing for each request, in their order.
// Live ETAs are taken once in each interval. It fails only if ctx ends.
func Timings(ctx context.Context, s Scenario, interval time.Duration) ([]Timing, error) {
	scheduler := sched.New()
	m := newMachine(s, scheduler)
	timings := make([]Timing, len(s.Requests))
	var poll func()
	poll = func() {
		m.reportProgress()
		for id := range scheduler.Running() {
			if c := m.calls[id-1]; c.made() > 0 {
				v := scheduler.Outlook(epoch.Add(m.now), id)
				timings[id-1].Revisions = append(timings[id-1].Revisions, Revision{Age: v.Age, ETA: v.ETA, Bound: v.Bound})
			}
		}
		if m.open > 0 || len(m.calls) < len(timings) {
			m.after(interval, poll)
		}
	}
	_, err := m.play(ctx, func(arrived int) {
		if arrived == 0 {
			m.after(interval, poll)
		}
	})
	for i, c := range m.calls {
		t := &timings[i]
		t.Answered, t.ETA, t.Bound = c.answered, c.eta, c.bound
		t.Took, t.Prompt, t.Reply = c.ended-c.arrived, c.ran-c.decoded, c.decoded
	}
	return timings, err
}
