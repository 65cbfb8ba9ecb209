package config

import (
	"maps"
	"slices"
	"strings"
)

// The values of `pulled_models`.
const (
	PulledListed   = "listed"
	PulledUnlisted = "unlisted"
	PulledOff      = "off"
)

// Pulled is a model of the data folder.
type Pulled struct {
	Source string
	Engine string
	// Names has its own name, and then those of its copies.
	Names []string
	// Configured is the model of the file that has the same source, if there is one.
	Configured string
}

// WithPulled returns a copy of c that also serves the pulled models. copies gives second names to the file's
// models: each key is a new name, and its value a name that the file has. The file's own names always win.
func (c *Config) WithPulled(pulled []Pulled, copies map[string]string) *Config {
	out, exact := c.extensible()
	out.withoutPulled = c
	taken := map[string]bool{}
	for name := range exact {
		taken[Fold(name)] = true
	}
	for _, name := range slices.Sorted(maps.Keys(copies)) {
		original, found := c.Spelling(copies[name])
		if !found || taken[Fold(name)] {
			continue
		}
		owner, _, _ := c.Resolve(original)
		m := out.Models[owner.Name]
		m.Aliases = append(slices.Clip(m.Aliases), name)
		if params, isVariant := m.Variants[original]; isVariant {
			m.Variants = maps.Clone(m.Variants)
			m.Variants[name] = params
		}
		out.Models[m.Name], taken[Fold(name)] = m, true
	}
	unlisted := c.PulledModels == PulledUnlisted || c.PulledModels == "" && len(c.Models) > 0
	if unlisted {
		for _, name := range c.Elsewhere {
			taken[Fold(name)] = true
		}
	}
	if c.PulledModels != PulledOff {
		out.addPulled(pulled, taken, unlisted)
	}
	out.aliases = indexAliases(out.Models)
	return out
}

func (c *Config) addPulled(pulled []Pulled, taken map[string]bool, unlisted bool) {
	// A model whose name the file has taken gets another, which must not be a later model's.
	reserved := maps.Clone(taken)
	for _, p := range pulled {
		for _, name := range p.Names {
			reserved[Fold(name)] = true
		}
	}
	for _, p := range pulled {
		names := slices.DeleteFunc(slices.Clone(p.Names), func(name string) bool { return taken[Fold(name)] })
		spellings := []string{p.Source}
		if rest, onHub := cutHub(p.Source); onHub {
			spellings = append(spellings, rest)
		}
		if m, ok := c.Models[p.Configured]; ok {
			m.Spellings = slices.Concat(m.Spellings, names, spellings)
			c.Models[m.Name] = m
			continue
		}
		if len(names) == 0 {
			names = []string{FreeName(p.Source, reserved)}
			reserved[names[0]] = true
		}
		m := newModel(names[0], c.DataDir)
		m.Source, m.Engine, m.Aliases, m.Spellings = p.Source, p.Engine, names[1:], spellings
		m.Pulled, m.Unlisted = true, unlisted
		c.Models[m.Name] = m
	}
}

// WithoutPulled undoes WithPulled.
func (c *Config) WithoutPulled() *Config {
	if c.withoutPulled != nil {
		return c.withoutPulled
	}
	return c
}

// Incidental reports whether the model is served only because it lies in the data folder of a server that names
// its own models. It answers to its name, but appears nowhere until it has been used.
func (m Model) Incidental() bool { return m.Pulled && m.Unlisted }

// Offered returns the sorted names of the models that are not Incidental.
func (c *Config) Offered() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Models)), func(name string) bool { return c.Models[name].Incidental() })
}

// ToPull finds the model that a pull of this name refers to. A name with a slash may be a source, so it is not matched
// against patterns. Otherwise an alias such as "*" would keep anything from being pulled.
func (c *Config) ToPull(name string) (Model, bool) {
	base, _ := c.SplitClass(name)
	if strings.Contains(name, "/") {
		return c.Named(base)
	}
	m, _, ok := c.Resolve(name)
	return m, ok
}
