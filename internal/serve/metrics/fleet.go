package metrics

import (
	"maps"
	"slices"
)

// Fleet is how a node stands among the others.
type Fleet struct {
	Nodes               map[string]int // by state, with the empty ones
	Unreached           int
	StoreUp, Draining   bool
	Forwarded, Received int64
	Retried             int64
}

func (s *scrape) fleet() {
	f := s.Fleet
	if f == nil {
		return
	}
	s.family("fleet_nodes", "gauge", "Nodes of the fleet, as this one sees them.")
	for _, state := range slices.Sorted(maps.Keys(f.Nodes)) {
		s.sample(float64(f.Nodes[state]), "state", state)
	}
	s.single("fleet_unreached_nodes", "gauge", "Live nodes that this one cannot call.", float64(f.Unreached))
	s.single("fleet_store_up", "gauge", "Whether this node's last heartbeat reached the database.", float64(one(f.StoreUp)))
	s.single("fleet_draining", "gauge", "Whether this node takes no new work from the fleet.", float64(one(f.Draining)))
	s.single("fleet_forwarded_total", "counter", "Live requests that this node passed to another.", float64(f.Forwarded))
	s.single("fleet_received_total", "counter", "Live requests that another node passed to this one.", float64(f.Received))
	s.single("fleet_retries_total", "counter", "Times that a request was tried on a further node, after one refused it or was lost.", float64(f.Retried))
}
