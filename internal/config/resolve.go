package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"drayman/internal/core/modelfile"
)

type aliases struct {
	exact    map[string]string
	folded   map[string]string // by Fold, the name or alias that is meant
	patterns []pattern         // most specific first
}

type pattern struct {
	text  string
	parts []string // what lies between the stars
	model string
}

func indexAliases(models map[string]Model) *aliases {
	index := &aliases{exact: map[string]string{}, folded: map[string]string{}}
	for name, m := range models {
		for _, alias := range m.Aliases {
			if strings.Contains(alias, "*") {
				index.patterns = append(index.patterns, pattern{alias, strings.Split(alias, "*"), name})
			} else {
				index.exact[alias] = name
			}
		}
	}
	// If two names have the same folded form, a model's name wins over an alias, and both win over a spelling.
	claim := func(name, meant string) {
		if key := Fold(name); index.folded[key] == "" {
			index.folded[key] = meant
		}
	}
	names := slices.Sorted(maps.Keys(models))
	for _, name := range slices.Concat(names, slices.Sorted(maps.Keys(index.exact))) {
		claim(name, name)
	}
	for _, name := range names {
		for _, spelling := range models[name].Spellings {
			claim(spelling, name)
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

// Fold returns what all spellings of a name have in common. It drops the letter case, the registry and the tag that
// Ollama's clients add, and the differences between the ways to write a hub.
func Fold(name string) string {
	name = modelfile.WithoutDefaultTag(modelfile.WithoutRegistry(strings.ToLower(name)))
	if !strings.ContainsAny(name, ":/") {
		return name
	}
	rest, onHub := cutHub(name)
	switch {
	case !onHub:
		return name
	case strings.Contains(strings.TrimSuffix(name, rest), "modelscope"):
		return "modelscope:" + rest
	}
	return "hf:" + rest
}

func (c *Config) index() *aliases {
	if c.aliases == nil { // not made by this package
		return indexAliases(c.Models)
	}
	return c.aliases
}

// Spelling returns the model's name or the alias that a name stands for, as the configuration writes it. Patterns
// and class suffixes do not count.
func (c *Config) Spelling(name string) (string, bool) {
	if _, ok := c.Models[name]; ok {
		return name, true
	}
	index := c.index()
	if _, ok := index.exact[name]; ok {
		return name, true
	}
	meant, ok := index.folded[Fold(name)]
	return meant, ok
}

// Named finds a model by any spelling of its name or of an alias. Patterns and class suffixes do not count.
func (c *Config) Named(name string) (Model, bool) {
	name, ok := c.Spelling(name)
	if !ok {
		return Model{}, false
	}
	if m, ok := c.Models[name]; ok {
		return m, true
	}
	return c.Models[c.index().exact[name]], true
}

// Resolve finds the model that a request names: as Named does, or else by the pattern with the most fixed
// characters. class is what a "@class" suffix asked for, and empty without one.
func (c *Config) Resolve(name string) (m Model, class string, ok bool) {
	name, class = c.SplitClass(name)
	m, ok = c.Named(name)
	if ok {
		return m, class, true
	}
	for _, p := range c.index().patterns {
		if p.matches(name) {
			return c.Models[p.model], class, true
		}
	}
	return Model{}, class, false
}

// SplitClass takes a "@class" suffix off a name, if that is one of the classes.
func (c *Config) SplitClass(name string) (base, class string) {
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
