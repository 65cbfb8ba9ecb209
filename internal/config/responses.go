package config

import (
	"time"

	"drayman/internal/text/size"
)

// Responses is the `responses` section: what is kept of /v1/responses.
type Responses struct {
	Store   bool
	Keep    time.Duration // after a response, or one that continues it, was stored
	MaxSize int64         // of all keys together
}

func defaultResponses() Responses {
	return Responses{Store: true, Keep: 30 * 24 * time.Hour, MaxSize: 256 * size.MiB}
}

func (d *decoder) responses(c *Config, f field) {
	r := &c.Responses
	d.read(d.entries(f.node, f.name), fields{
		"store":    func(f field) { r.Store = d.boolean(f) },
		"keep":     func(f field) { r.Keep = d.duration(f, "") },
		"max_size": func(f field) { r.MaxSize = d.bytes(f, 64*size.KiB) },
	}, "in responses")
}
