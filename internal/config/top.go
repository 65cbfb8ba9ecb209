package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/text/size"
)

const (
	version  = 1
	maxCount = 1_000_000
)

func defaults() *Config {
	return &Config{
		Listen: "127.0.0.1:8090",
		Models: map[string]Model{},
		Leases: map[string]Lease{},
		Keys:   map[string]Key{},
		Classes: map[string]Class{
			Interactive: {Priority: 96, MaxWait: 10 * time.Second},
			Batch:       {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
			Background:  {Priority: 20, MaxWait: 10 * time.Minute, Preemptible: true},
		},
		CheckpointLimit:  8 * size.GiB,
		KeepPromptCaches: 7 * 24 * time.Hour,
		MaxBody:          64 * size.MiB,
		MaxQueue:         1024,
		Heartbeat:        5 * time.Second,
		Jobs:             defaultJobs(),
		Responses:        defaultResponses(),
		Fleet:            Fleet{Lease: defaultLease},
		Operation:        defaultOperation(),
	}
}

func (d *decoder) config(root *node) *Config {
	c := defaults()
	if v := root.find("version").value; v != nil {
		// The other keys may be valid in that version, so they are not checked.
		if n, _ := strconv.Atoi(v.text); n > version {
			d.fail(v.position, "this file is version %d, and this drayman reads version %d: upgrade drayman", n, version)
			return c
		}
	}
	entries := slices.DeleteFunc(slices.Clone(d.entries(root, "the file")), func(e entry) bool {
		return strings.HasPrefix(e.key.text, "x-")
	})
	var models, keys, tasks []entry // read last: they refer to classes, leases and models
	known := fields{
		"version":   func(f field) { d.number(f, 1, version) },
		"listen":    func(f field) { c.Listen = d.listen(f) },
		"state_dir": func(f field) { c.StateDir = d.path(f) },
		"data_dir":  func(f field) { c.DataDir = d.path(f) },
		"memory":    func(f field) { c.Memory = d.pools(f, size.MiB) },
		"leases":    func(f field) { d.leases(c, f) },
		"classes":   func(f field) { d.classes(c, f) },
		"models":    func(f field) { models = d.named(f) },
		"pulled_models": func(f field) {
			c.PulledModels = d.oneOf(f, "pulled_models", []string{PulledListed, PulledUnlisted, PulledOff})
		},
		"keys":               func(f field) { keys = d.named(f) },
		"jobs":               func(f field) { d.jobs(c, f) },
		"responses":          func(f field) { d.responses(c, f) },
		"edge":               func(f field) { d.edge(c, f) },
		"tasks":              func(f field) { tasks = d.named(f) },
		"trusted_networks":   func(f field) { c.TrustedNetworks = each(f, d.network) },
		"allowed_hosts":      func(f field) { c.AllowedHosts = each(f, d.host) },
		"allowed_origins":    func(f field) { c.AllowedOrigins = each(f, d.origin) },
		"max_body":           func(f field) { c.MaxBody = d.bytes(f, 1) },
		"checkpoint_limit":   func(f field) { c.CheckpointLimit = d.bytes(f, 0) },
		"keep_prompt_caches": func(f field) { c.KeepPromptCaches = d.duration(f, "never, which saves none") },
		"max_queue":          func(f field) { c.MaxQueue = d.number(f, 1, maxCount) },
		"heartbeat":          func(f field) { c.Heartbeat = d.duration(f, "off") },
	}
	for _, more := range []fields{d.operation(c), d.store(c), d.fleet(c)} {
		maps.Copy(known, more)
	}
	d.read(entries, known, "at the top level")
	d.keys(c, keys)
	d.models(c, models)
	d.tasks(c, tasks)
	if err := c.CheckListen(c.Listen); err != nil {
		d.fail(root.place("listen"), "%v", err)
	}
	return c
}

func each[T any](f field, read func(field) T) []T {
	out := []T{}
	for _, item := range items(f) {
		out = append(out, read(item))
	}
	return out
}

// named returns the entries of a mapping whose keys the user chooses.
func (d *decoder) named(f field) []entry {
	var out []entry
	for _, e := range d.entries(f.node, f.name) {
		if name := e.key.text; name == "" || len(name) > 200 || hasControl(name) || name != strings.TrimSpace(name) {
			d.fail(e.key.position, "a name in %s must be 1 to 200 characters, without control characters or outer spaces", f.name)
			continue
		}
		out = append(out, e)
	}
	return out
}

func (d *decoder) leases(c *Config, f field) {
	for _, e := range d.named(f) {
		lease := Lease{Exclusive: alike(e.value.text, "exclusive")}
		if !lease.Exclusive {
			lease.Count, _ = strconv.Atoi(e.value.text)
			if lease.Count < 1 || lease.Count > maxCount {
				d.fail(e.value.position, "lease %q must be `exclusive` or a count from 1 to %d", e.key.text, maxCount)
				lease.Count = maxCount
			}
		}
		c.Leases[e.key.text] = lease
	}
}

func (d *decoder) classes(c *Config, f field) {
	for _, e := range d.named(f) {
		name := e.key.text
		if strings.ContainsAny(name, "@, ") {
			d.fail(e.key.position, "a class's name cannot have @, a comma or a space: it goes into headers and model names")
		}
		class, builtIn := c.Classes[name]
		if !builtIn {
			class.MaxWait = 2 * time.Minute
			if p := e.value.find("priority").value; p == nil || p.shape == null {
				d.fail(e.key.position, "the new class %q needs a priority (interactive is 96, batch 55, background 20)", name)
			}
		}
		d.read(d.entries(e.value, "a class"), fields{
			"priority":    func(f field) { class.Priority = d.number(f, 0, 1000) },
			"max_wait":    func(f field) { class.MaxWait = d.duration(f, "never") },
			"preemptible": func(f field) { class.Preemptible = d.boolean(f) },
		}, "in a class")
		c.Classes[name] = class
	}
}

func (d *decoder) keys(c *Config, entries []entry) {
	owners := map[string]string{}
	for _, e := range entries {
		key := Key{Name: e.key.text}
		if v := e.value.find("env").value; v == nil || v.shape == null {
			d.fail(e.key.position, "a key needs `env:` with the name of the environment variable that holds it")
		}
		d.read(e.value.entries, fields{
			"env":         func(f field) { key.Secret = d.secret(f) },
			"class":       func(f field) { key.Class = d.oneOf(f, "class", names(c.Classes)) },
			"scope":       func(f field) { key.Admin = d.oneOf(f, "scope", []string{"inference", "admin"}) == "admin" },
			"max_running": func(f field) { key.MaxRunning = d.number(f, 1, maxCount) },
		}, "in an API key")
		if other, taken := owners[key.Secret]; taken && key.Secret != "" {
			d.fail(e.value.place("env"), "keys %q and %q have the same value: give each its own", other, key.Name)
		}
		owners[key.Secret], c.Keys[key.Name] = key.Name, key
	}
}
