package config

import (
	"time"

	"drayman/internal/text/size"
)

// Jobs is the `jobs` section.
type Jobs struct {
	MaxQueued   int
	Attempts    int           // tries of a job whose worker fails
	ExpireAfter time.Duration // how long a job may wait to start; zero is no limit
	Keep        time.Duration // after its end
	MinFree     int64         // disk space that new jobs and files must leave for the results of accepted ones
}

func defaultJobs() Jobs {
	return Jobs{MaxQueued: maxCount, Attempts: 3, Keep: 7 * 24 * time.Hour, MinFree: 64 * size.MiB}
}

func (d *decoder) jobs(c *Config, f field) {
	j := &c.Jobs
	d.read(d.entries(f.node, f.name), fields{
		"max_queued":   func(f field) { j.MaxQueued = d.number(f, 1, 100*maxCount) },
		"attempts":     func(f field) { j.Attempts = d.number(f, 1, 100) },
		"expire_after": func(f field) { j.ExpireAfter = d.duration(f, "never") },
		"keep":         func(f field) { j.Keep = d.duration(f, "") },
		"min_free":     func(f field) { j.MinFree = d.bytes(f, 0) },
	}, "in jobs")
}

// AllBodies is the limit on the total size of the large request bodies in memory.
func (c *Config) AllBodies() int64 { return max(256*size.MiB, 16*c.MaxBody) }
