package campaign

import (
	"context"
	"time"
)

// Step does one thing in a lane. If nothing could be done, it returns when the lane would wake, if ever.
type Step func(context.Context) (rested bool, until time.Time, err error)

// Steps lets a test drive the lanes from one goroutine.
func (a *Agent) Steps() (steps []Step) {
	for _, l := range a.dispatchers() {
		steps = append(steps, func(ctx context.Context) (bool, time.Time, error) {
			p, err := l.step(ctx)
			if p == nil {
				return false, time.Time{}, err
			}
			return true, p.until, nil
		})
	}
	return steps
}

func (a *Agent) Discover(ctx context.Context) error { return a.discover(ctx) }
