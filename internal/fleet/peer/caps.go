package peer

import (
	"context"
	"sync"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/relay"
)

// caps enforces the `max_running` that a key has on the node that forwarded its request. It is used when this node's
// own configuration sets no limit for the key.
type caps struct {
	mu     sync.Mutex
	places map[keyCap]chan struct{}
}

type keyCap struct {
	key  string
	most int
}

func (c *caps) of(k keyCap) chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.places[k] == nil {
		if c.places == nil {
			c.places = map[keyCap]chan struct{}{}
		}
		c.places[k] = make(chan struct{}, k.most)
	}
	return c.places[k]
}

// await waits until the key has fewer than most requests here, and keeps a stream alive meanwhile.
func (c *caps) await(ctx context.Context, req *relay.Request, most int, out relay.Writer) (release func(), err error) {
	places, arrived := c.of(keyCap{req.Ask.Key, most}), time.Now()
	var beat, late <-chan time.Time
	if req.Stream && req.Heartbeat > 0 {
		beat = time.Tick(req.Heartbeat)
	}
	if req.Ask.Deadline > 0 {
		late = time.After(req.Ask.Deadline)
	}
	for {
		select {
		case places <- struct{}{}:
			if late != nil {
				req.Ask.Deadline = max(req.Ask.Deadline-time.Since(arrived), time.Nanosecond)
			}
			return func() { <-places }, nil
		case <-beat:
			out.Begin(nil, relay.Timing{Queued: time.Since(arrived)}) // the other node keeps only the first
			if out.Heartbeat() != nil {
				return nil, relay.ErrGone
			}
		case <-late:
			return nil, reason.New(reason.DeadlineTooSoon, "key %q stayed at its `max_running` of %d until the deadline; allow more time or try later", req.Ask.Key, most)
		case <-ctx.Done():
			return nil, relay.Cause(ctx)
		}
	}
}
