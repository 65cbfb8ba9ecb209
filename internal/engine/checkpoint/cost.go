package checkpoint

import (
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

const (
	// saveHistory is how many of a launch's latest saves its costs are learned from.
	saveHistory = 5
	// usualSpeed is the assumed speed of a save until one is timed, in bytes per nanosecond. It is about that of the
	// page cache.
	usualSpeed = 1.0
	// minTimedBytes is the smallest save whose time says something about larger ones.
	minTimedBytes = 4 * size.MiB
)

// cost is what a save of a launch's slot takes: a fixed part, and a part for each token.
//
// The fixed part is a recurrent state or a sliding window, once for the slot and once for each of llama-server's
// context checkpoints. Their number changes from save to save, so a line fitted through the sizes of files
// could have any slope. The slope therefore comes from the model's shape, and the fixed part from the files.
type cost struct {
	state      *launch.FixedState // nil if the size is in proportion to the tokens
	tokenBytes int64              // zero until the first save
	fixedBytes [saveHistory]int64
	speeds     [saveHistory]float64
}

func newCost(state *launch.FixedState) cost {
	c := cost{state: state}
	for i := range c.speeds {
		c.speeds[i] = usualSpeed
	}
	return c
}

// learn takes the figures of a save.
func (c *cost) learn(tokens int, bytes int64, took time.Duration) {
	c.tokenBytes = bytes/int64(tokens) + 1
	if c.state != nil {
		c.tokenBytes = min(c.tokenBytes, c.state.TokenBytes)
	}
	push(&c.fixedBytes, max(bytes-int64(tokens)*c.tokenBytes, 0))
	if bytes >= minTimedBytes && took > 0 {
		push(&c.speeds, float64(bytes)/float64(took))
	}
}

func push[T any](latest *[saveHistory]T, value T) {
	copy(latest[:], latest[1:])
	latest[saveHistory-1] = value
}

func (c cost) bytes(tokens int) int64 {
	return slices.Max(c.fixedBytes[:]) + int64(tokens)*c.tokenBytes
}

// time estimates how long a save takes. It uses the median speed, so that one disk stall does not turn saving off.
func (c cost) time(tokens int) time.Duration {
	slices.Sort(c.speeds[:])
	return time.Duration(float64(c.bytes(tokens)) / c.speeds[saveHistory/2])
}
