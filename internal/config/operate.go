package config

import "time"

// Operation is how the server is run.
type Operation struct {
	DrainLimit time.Duration // for running requests, after a signal to stop
}

func defaultOperation() Operation { return Operation{DrainLimit: 20 * time.Second} }

func (d *decoder) operation(c *Config) fields {
	return fields{
		"drain_limit": func(f field) { c.DrainLimit = d.duration(f, "off") },
	}
}
