package node

import (
	"time"

	"drayman/internal/text/size"
)

// Lane names the waiting requests of one model and class.
type Lane struct{ Model, Class string }

// Queue is the length of a lane, and the wait of its oldest request.
type Queue struct {
	Length int
	Oldest time.Duration
}

// Census has the figures for metrics that Inventory lacks. It looks at each request, but computes no ETAs.
type Census struct {
	Queues map[Lane]Queue
	Used   map[string]size.Pools // by model, at its workers' last measurements
}

// Census neither loads a model nor keeps one loaded.
func (n *Node) Census() (Census, error) {
	c := Census{Queues: map[Lane]Queue{}, Used: map[string]size.Pools{}}
	err := n.call(func() {
		now := time.Now()
		for _, p := range n.tickets {
			if lane := (Lane{p.ask.Model, p.ask.Class}); p.replica == nil {
				q := c.Queues[lane]
				c.Queues[lane] = Queue{q.Length + 1, max(q.Oldest, now.Sub(p.arrived))}
			}
		}
		for _, r := range n.replicas {
			if c.Used[r.model.name] == nil {
				c.Used[r.model.name] = size.Pools{}
			}
			for pool, bytes := range r.holds {
				c.Used[r.model.name][pool] += bytes
			}
		}
	})
	if err != nil {
		return Census{}, err
	}
	return c, nil
}
