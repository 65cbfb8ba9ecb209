package node

import (
	"time"

	"drayman/internal/text/size"
)

// Lane is the requests of one model and class.
type Lane struct{ Model, Class string }

// Queue is those of a lane that wait.
type Queue struct {
	Length int
	Oldest time.Duration
}

// Census is what Inventory lacks for metrics. It costs a look at each request, but no ETAs.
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
