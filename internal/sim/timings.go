package sim

import (
	"context"
	"time"

	"drayman/internal/sched"
)

// Timing is what one request was promised, and how its time was spent.
type Timing struct {
	Answered bool
	ETA      time.Duration // at admission
	// Took is from its arrival to its end. Of that, Prompt is from getting a slot to the first token, and Reply
	// from there to the last. The rest was spent waiting.
	Took, Prompt, Reply time.Duration
}

// Timings plays the scenario through drayman's scheduler, and returns a Timing for each request, in their order.
// It fails only if ctx ends.
func Timings(ctx context.Context, s Scenario) ([]Timing, error) {
	m := newMachine(s, sched.New())
	if _, err := m.play(ctx, func(int) {}); err != nil {
		return nil, err
	}
	timings := make([]Timing, len(m.calls))
	for i, c := range m.calls {
		timings[i] = Timing{Answered: c.answered, ETA: c.eta, Took: c.ended - c.arrived, Prompt: c.ran - c.decoded, Reply: c.decoded}
	}
	return timings, nil
}
