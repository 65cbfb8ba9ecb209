package config

import (
	"log/slog"
	"slices"
	"strings"
	"time"
)

// Operation is how the server is run.
type Operation struct {
	DrainLimit time.Duration // for running requests, after a signal to stop; zero is no limit
	Log        Log
	TLS        TLS
}

// Log is the `log` section.
type Log struct {
	JSON     bool
	Level    slog.Level
	Requests bool // each request's last line is at the level info, rather than debug
}

// RequestLevel is the level of the line that ends a request.
func (l Log) RequestLevel() slog.Level {
	if l.Requests {
		return slog.LevelInfo
	}
	return slog.LevelDebug
}

// TLS is the `tls` section: paths of PEM files.
type TLS struct {
	Cert, Key string // both or neither
	CA        string // trusted, beside the system's, when drayman calls other servers
}

func defaultOperation() Operation { return Operation{DrainLimit: 20 * time.Second} }

func (d *decoder) operation(c *Config) fields {
	return fields{
		"drain_limit": func(f field) { c.DrainLimit = d.duration(f, "off") },
		"log":         func(f field) { d.log(&c.Log, f) },
		"tls":         func(f field) { d.tls(&c.TLS, f) },
	}
}

func (d *decoder) log(l *Log, f field) {
	choice := func(f field, what string, choices ...string) string {
		if lower := strings.ToLower(f.text); slices.Contains(choices, lower) {
			return lower
		}
		return d.oneOf(f, what, choices)
	}
	d.read(d.entries(f.node, f.name), fields{
		"format": func(f field) { l.JSON = choice(f, "log format", "text", "json") == "json" },
		"level": func(f field) {
			_ = l.Level.UnmarshalText([]byte(choice(f, "log level", "debug", "info", "warn", "error"))) // any other has been reported
		},
		"requests": func(f field) { l.Requests = d.boolean(f) },
	}, "in log")
}

func (d *decoder) tls(t *TLS, f field) {
	d.read(d.entries(f.node, f.name), fields{
		"cert": func(f field) { t.Cert = d.path(f) },
		"key":  func(f field) { t.Key = d.path(f) },
		"ca":   func(f field) { t.CA = d.path(f) },
	}, "in tls")
	if (t.Cert == "") != (t.Key == "") {
		d.fail(f.position, "tls needs both `cert` and `key`; if one file holds both, name it twice")
	}
}
