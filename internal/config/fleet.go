package config

import "time"

// Fleet is this node's place among those that share a store.
type Fleet struct {
	Node  string        // its name, which no other node has
	Lease time.Duration // how long a silent node keeps its claims
}

func (d *decoder) fleet(*Config) fields { return fields{} }
