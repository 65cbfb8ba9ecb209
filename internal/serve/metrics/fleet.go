package metrics

// Fleet holds a node's metrics about its fleet.
type Fleet struct {
	Nodes               map[string]int // by state, including states with no nodes
	Unreached           int
	StoreUp, Draining   bool
	Forwarded, Received int64
	Retried             int64
}

func (p *page) fleet() {
	f := p.Fleet
	if f == nil {
		return
	}
	for state, n := range f.Nodes {
		p.gauge("fleet_nodes", "Nodes of the fleet, as this one sees them.", float64(n), "state", state)
	}
	p.gauge("fleet_unreached_nodes", "Live nodes that this one cannot call.", float64(f.Unreached))
	p.gauge("fleet_store_up", "Whether this node's last heartbeat reached the database.", one(f.StoreUp))
	p.gauge("fleet_draining", "Whether this node takes no new work from the fleet.", one(f.Draining))
	p.counter("fleet_forwarded_total", "Live requests that this node passed to another.", float64(f.Forwarded))
	p.counter("fleet_received_total", "Live requests that another node passed to this one.", float64(f.Received))
	p.counter("fleet_retries_total", "Times that a request was tried on a further node, after one refused it or was lost.", float64(f.Retried))
}
