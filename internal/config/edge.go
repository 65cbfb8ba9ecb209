package config

import (
	"fmt"
	"strings"
)

// Edge is the `edge` and `tasks` sections.
type Edge struct {
	LoadableIsReady bool     // list a model that can be loaded as ready
	FileRoots       []string // folders in which a request may name a file
	Tasks           map[string]Task
}

// Task changes one of the edge API's tasks, or adds one. A zero field keeps the task's value. The package that
// implements the tasks does the rest of the validation.
type Task struct {
	Like            string // the task that a new one starts from
	Model, Class    string
	System, Prompt  string
	AsyncOnly       *bool
	ContextTokens   int
	MaxOutputTokens int
}

func (d *decoder) edge(c *Config, f field) {
	d.read(d.entries(f.node, f.name), fields{
		"loadable_is_ready": func(f field) { c.Edge.LoadableIsReady = d.boolean(f) },
		"file_roots":        func(f field) { c.Edge.FileRoots = each(f, d.path) },
	}, "in edge")
}

func (d *decoder) tasks(c *Config, entries []entry) {
	const allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"
	for _, e := range entries {
		name := e.key.text
		if strings.Trim(name, allowed) != "" {
			d.fail(e.key.position, "a task's name may have only letters, digits, _ . and -")
		}
		var t Task
		d.read(d.entries(e.value, "a task"), fields{
			"like":              func(f field) { t.Like = d.text(f) },
			"model":             func(f field) { t.Model = d.text(f) },
			"class":             func(f field) { t.Class = d.text(f) },
			"system":            func(f field) { t.System = d.word(f) },
			"prompt":            func(f field) { t.Prompt = d.word(f) },
			"async_only":        func(f field) { t.AsyncOnly = new(d.boolean(f)) },
			"context_tokens":    func(f field) { t.ContextTokens = d.number(f, 16, 1<<27) },
			"max_output_tokens": func(f field) { t.MaxOutputTokens = d.number(f, 1, 1<<27) },
		}, fmt.Sprintf("in task %q", name))
		if c.Edge.Tasks == nil {
			c.Edge.Tasks = map[string]Task{}
		}
		c.Edge.Tasks[name] = t
	}
}
