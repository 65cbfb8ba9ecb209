package config

import (
	"cmp"
	"slices"
	"strings"
)

type aliases struct {
	exact    map[string]string
	patterns []pattern // most specific first
}

type pattern struct {
	text  string
	parts []string // what lies between the stars
	model string
}

func indexAliases(models map[string]Model) *aliases {
	index := &aliases{exact: map[string]string{}}
	for name, m := range models {
		for _, alias := range m.Aliases {
			if strings.Contains(alias, "*") {
				index.patterns = append(index.patterns, pattern{alias, strings.Split(alias, "*"), name})
			} else {
				index.exact[alias] = name
			}
		}
	}
	fixed := func(p pattern) int { return len(p.text) - len(p.parts) }
	slices.SortFunc(index.patterns, func(a, b pattern) int {
		return cmp.Or(fixed(b)-fixed(a), len(b.parts[0])-len(a.parts[0]), strings.Compare(a.text, b.text))
	})
	return index
}

func (p pattern) matches(name string) bool {
	last := len(p.parts) - 1
	name, ok := strings.CutPrefix(name, p.parts[0])
	for i := 1; ok && i < last; i++ {
		_, name, ok = strings.Cut(name, p.parts[i])
	}
	return ok && strings.HasSuffix(name, p.parts[last])
}

// Resolve finds the model that a request names: by its name, by an alias, or by the pattern with the
// most fixed characters. class is what a "@class" suffix asked for, and empty without one.
func (c *Config) Resolve(name string) (m Model, class string, ok bool) {
	name, class = c.splitClass(name)
	if m, ok = c.Models[name]; ok {
		return m, class, true
	}
	index := c.aliases
	if index == nil { // not made by this package
		index = indexAliases(c.Models)
	}
	if model, ok := index.exact[name]; ok {
		return c.Models[model], class, true
	}
	for _, p := range index.patterns {
		if p.matches(name) {
			return c.Models[p.model], class, true
		}
	}
	return Model{}, class, false
}

func (c *Config) splitClass(name string) (base, class string) {
	if at := strings.LastIndexByte(name, '@'); at >= 0 {
		if _, ok := c.Classes[name[at+1:]]; ok {
			return name[:at], name[at+1:]
		}
	}
	return name, ""
}

// extensible returns a copy to which models can be added, and the names and aliases that are taken.
// The caller indexes the aliases anew.
func (c *Config) extensible() (*Config, map[string]bool) {
	out, taken := *c, map[string]bool{}
	out.Models = map[string]Model{}
	for name, m := range c.Models {
		out.Models[name], taken[name] = m, true
		for _, alias := range m.Aliases {
			taken[alias] = true
		}
	}
	return &out, taken
}
