package llamaswap

import (
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/tools/importer"
)

// This file handles the names by which clients call a model: its own, aliases,
// selectors and the pins of a profile.

// claim gives a model a name. It adds a note and reports false if the name is
// taken, or has a special meaning in drayman.
func (c *conversion) claim(m *model, at item, name string) bool {
	_, class, _ := strings.Cut(name[max(strings.LastIndexByte(name, '@'), 0):], "@")
	switch owner := c.names[name]; {
	case !c.settled(at, name):
	case name == "" || len(name) > 200 || strings.Contains(name, "*") || slices.Contains([]string{config.Interactive, config.Batch, config.Background}, class):
		c.note(importer.ToDo, at, "%.200q cannot be a name: it takes 1 to 200 characters, without * or a final @ and class; give its clients another", name)
	case owner != nil && owner != m:
		c.note(importer.ToDo, at, "%q already names model %q", name, owner.name)
	default:
		c.names[name] = m
		return true
	}
	return false
}

func (c *conversion) alias(m *model, at item, name string) bool {
	known := c.names[name] == m
	ok := c.claim(m, at, name)
	if ok && !known {
		m.aliases = append(m.aliases, name)
	}
	return ok
}

// variant returns the settings of one of the model's names, or nil.
func (m *model) variant(name string) importer.Map {
	for _, e := range m.variants {
		if e.Key == name {
			settings, _ := e.Value.(importer.Map)
			return settings
		}
	}
	return nil
}

// setVariant replaces the settings of one of the model's names. Nil removes them.
func (m *model) setVariant(name string, settings importer.Map) {
	m.variants = slices.DeleteFunc(m.variants, func(e importer.Entry) bool { return e.Key == name })
	if settings != nil {
		m.variants.Add(name, settings)
	}
}

// passNames makes the worker receive the name that the client asked for, as it
// does from llama-swap. A server with several models or adapters chooses among
// them by that name.
func (m *model) passNames() {
	names := slices.Clone(m.aliases)
	for _, e := range m.variants {
		if e.Key != m.name && !slices.Contains(names, e.Key) {
			names = append(names, e.Key)
		}
	}
	for _, name := range names {
		if name != m.name {
			m.setVariant(name, append(m.variant(name), importer.Entry{Key: "upstream_name", Value: name}))
		}
	}
}

// destination is what a name leads to: a model, and the settings of the variant of that name, if there is one.
type destination struct {
	model    *model
	settings importer.Map
}

// destination resolves the name in an item. If there is no such model, it adds
// a note and returns the zero value.
func (c *conversion) destination(target item) destination {
	m := c.named(target)
	if m == nil {
		return destination{}
	}
	return destination{m, m.variant(strings.TrimSpace(c.text(c.global, target)))}
}

// redirect makes the key of an item one more name for a destination.
func (c *conversion) redirect(name item, to destination) bool {
	if to.model == nil {
		c.note(importer.ToDo, name, "the name is lost with its target; add it to a model's `aliases`")
		return false
	}
	if !c.alias(to.model, name, name.Name()) {
		return false
	}
	to.model.setVariant(name.Name(), to.settings)
	return true
}

// readSelectors makes each selector an alias of its first target.
func (c *conversion) readSelectors(selectors item) {
	for _, selector := range c.entries(selectors) {
		var targets, strategy item
		const why = "a selector becomes a plain alias"
		c.read(selector, c.dropping(readers{"targets": into(&targets), "strategy": into(&strategy)},
			map[string]string{"name": why, "description": why, "metadata": why, "settings": why, "unlisted": why}))
		all := c.items(targets)
		if len(all) == 0 {
			c.note(importer.Dropped, selector, "it has no targets")
			continue
		}
		if c.redirect(selector, c.destination(all[0])) && len(all) > 1 && c.text(c.global, strategy) != "pin" {
			c.note(importer.Changed, selector, "it always leads to its first target, %.200q; `replicas` spreads one model's load", c.text(c.global, all[0]))
		}
	}
}

// readProfiles makes aliases of the pins of the profile that is active at start.
func (c *conversion) readProfiles(profiles, active item) {
	name := strings.TrimSpace(c.text(c.global, active))
	found := name == ""
	for _, profile := range c.entries(profiles) {
		if profile.Name() != name {
			c.note(importer.Dropped, profile, "only the profile of hooks.on_startup becomes aliases; to switch, move `aliases` in the file, which is reloaded when saved")
			continue
		}
		found = true
		var pins item
		c.read(profile, c.dropping(readers{"pins": into(&pins)}, map[string]string{"description": "a profile becomes plain aliases"}))
		c.readPins(c.entries(pins))
	}
	if !found {
		c.note(importer.ToDo, active, "there is no profile %.200q; add the names that it should give to the models' `aliases`", name)
	}
}

// readPins gives each pin's name to its target. A pin wins over any other meaning of its name, and one without a target
// takes the name out of use. One pin never leads through another, so all targets are looked up first.
func (c *conversion) readPins(pins []item) {
	targets := map[string]destination{}
	for _, pin := range pins {
		if !pin.IsEmpty() && pin.Block() != "" {
			targets[pin.Name()] = c.destination(pin)
		}
	}
	for _, pin := range pins {
		name := pin.Name()
		to, hasTarget := targets[name]
		owner := c.names[name]
		if owner != nil && owner.name == name && owner != to.model {
			c.note(importer.ToDo, pin, "the pin hides the model of the same name, which drayman still serves under it; rename that model, and put the name in the `aliases` of the pin's target, if it has one")
			continue
		}
		if owner != nil && owner.name != name {
			owner.aliases = slices.DeleteFunc(owner.aliases, func(alias string) bool { return alias == name })
			owner.setVariant(name, nil)
			delete(c.names, name)
		}
		if hasTarget {
			c.redirect(pin, to)
		}
	}
}
