package fleet

import (
	"maps"
	"slices"

	"drayman/internal/config"
)

// merged is a configuration with the other nodes' models.
type merged struct{ own, all *config.Config }

// Config returns the configuration with every node's models in it. Those of stopped nodes are among them,
// so that a job can wait for a node's return.
func (m *Member) Config(own *config.Config) *config.Config {
	if c := m.merged.Load(); c != nil && c.own == own {
		return c.all
	}
	m.mu.RLock()
	defer m.mu.RUnlock() // until it is stored, so that a change cannot slip between
	var others []config.Model
	variants := map[string][]variantsOn{}
	for name, model := range own.Models {
		variants[name] = []variantsOn{{m.Name, slices.Collect(maps.Keys(model.Variants))}}
	}
	for _, p := range m.sorted() {
		for _, model := range p.report.Models {
			others = append(others, config.Model{Name: model.Name, Aliases: model.Aliases, Class: model.Class, Kind: model.Kind, Engine: model.Engine, Unlisted: model.Unlisted})
			variants[model.Name] = append(variants[model.Name], variantsOn{p.name, model.Variants})
		}
	}
	c := &merged{own, own.WithModels(others)}
	for name, model := range c.all.Models {
		model.Lacking = lacking(variants[name])
		c.all.Models[name] = model
	}
	m.merged.Store(c)
	return c.all
}

// variantsOn is the variants that one node has of a model.
type variantsOn struct {
	node  string
	names []string
}

// lacking names, for each variant that only some of a model's nodes have, one of the others.
func lacking(nodes []variantsOn) map[string]string {
	found := map[string]string{}
	for _, with := range nodes {
		for _, name := range with.names {
			if i := slices.IndexFunc(nodes, func(n variantsOn) bool { return !slices.Contains(n.names, name) }); i >= 0 {
				found[name] = nodes[i].node
			}
		}
	}
	return found
}

// configured is the part of a model that its node's file decides, and that Config goes by.
func (m Model) configured() Model {
	return Model{Name: m.Name, Aliases: m.Aliases, Unlisted: m.Unlisted, Variants: m.Variants, Class: m.Class, Engine: m.Engine, Kind: m.Kind}
}

// unavailable returns the models of a node that does not run.
func unavailable(models []Model) []Model {
	all := make([]Model, len(models))
	for i, model := range models {
		all[i] = model.configured()
		all[i].State = "unavailable"
	}
	return all
}
