package llamaswap

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/tools/importer"
)

// maxHeld bounds the leases of all models together, which can grow with the square of their number.
const maxHeld = 4000

// routing is the three places in which a file can say which models run together.
type routing struct{ groups, matrix, block item }

type group struct {
	at                          item
	swap, exclusive, persistent bool
	members                     []*model
}

func (g *group) evicts(other *group) bool { return g.exclusive && !other.persistent }

func (c *conversion) readRouting(r routing) {
	var use, groups, matrix item
	c.read(r.block, c.dropping(readers{"router": func(it item) {
		c.read(it, readers{"use": into(&use), "settings": func(it item) { c.read(it, readers{"groups": into(&groups), "matrix": into(&matrix)}) }})
	}}, map[string]string{"scheduler": "drayman orders requests by class; give a model `class: batch` to make it wait for the others"}))
	chosen := cmp.Or(r.matrix, r.groups, groups)
	switch name := c.text(c.global, use); {
	case name == "matrix" && matrix.set():
		chosen = matrix
	case name != "" && name != "group":
		use.Fail("use must be group, or matrix with a `settings.matrix`")
	}
	for _, it := range []item{r.groups, r.matrix, groups, matrix} {
		if it.set() && it.path != chosen.path {
			c.note(importer.Dropped, it, "it is not the router in use")
		}
	}
	local := slices.DeleteFunc(slices.Clone(c.models), func(m *model) bool { return !m.local })
	if strings.HasSuffix(chosen.path, "matrix") {
		c.lease(chosen, local, c.readMatrix(chosen), nil)
	} else {
		of := c.readGroups(chosen, local)
		c.lease(chosen, local, func(a, b *model) bool {
			if of[a] == of[b] {
				return of[a].swap
			}
			return of[a].evicts(of[b]) && of[b].evicts(of[a])
		}, of)
	}
	for _, m := range local {
		if m.preload.set() && !m.pinned && (len(m.leases) > 0 || m.ttl > 0) {
			c.note(importer.Changed, m.preload, "%q is hot: it is loaded at start, and also comes back once a model that displaced it is idle", m.name)
		}
	}
}

// readGroups returns each model's group. The models without one form a default
// group that swaps.
func (c *conversion) readGroups(block item, local []*model) map[*model]*group {
	of := map[*model]*group{}
	var all []*group
	for _, it := range c.entries(block) {
		var swap, exclusive, persistent, members item
		c.read(it, readers{"swap": into(&swap), "exclusive": into(&exclusive), "persistent": into(&persistent), "members": into(&members)})
		g := &group{it, c.boolean(c.global, swap, true), c.boolean(c.global, exclusive, true), c.boolean(c.global, persistent, false), nil}
		for _, member := range c.items(members) {
			if m := c.named(member); of[m] != nil {
				member.Fail("model %q is already in group %q: a model can be in only one", m.name, of[m].at.Name())
			} else if m != nil && m.local {
				of[m], g.members = g, append(g.members, m)
			}
		}
		all = append(all, g)
	}
	rest := &group{swap: true, exclusive: true}
	for _, m := range local {
		if of[m] == nil {
			of[m], rest.members = rest, append(rest.members, m)
		}
	}
	all = slices.DeleteFunc(append(all, rest), func(g *group) bool { return len(g.members) == 0 })
	for _, g := range all {
		if slices.ContainsFunc(all, func(o *group) bool { return o != g && o.evicts(g) && !g.evicts(o) }) {
			c.note(importer.Changed, cmp.Or(g.at, block), "llama-swap lets %s load beside another group, but unloads it when that group loads; drayman unloads it only for memory",
				g.members[0].name+strings.Repeat(" and the rest of its group", min(len(g.members)-1, 1)))
		}
		if g.persistent {
			c.pin(g)
		}
	}
	return of
}

// pin keeps the members of a persistent group loaded, where nothing else is meant to unload them.
func (c *conversion) pin(g *group) {
	for _, m := range g.members {
		m.pinned = m.ttl == 0 && (!g.swap || len(g.members) == 1)
		switch {
		case !m.pinned:
			c.note(importer.Changed, g.at, "%q has a ttl or swaps within its group, so it is not pinned: it may be unloaded when memory is short", m.name)
		case !m.preload.set():
			c.note(importer.Changed, g.at, "%q is pinned, so it is loaded at start rather than at its first request", m.name)
		}
	}
}

// lease adds exclusive leases until every pair of models that must not run
// together shares one. Each lease covers a set of models of which no two may
// run together.
func (c *conversion) lease(at item, models []*model, apart func(a, b *model) bool, of map[*model]*group) {
	covered := make([]bool, len(models)*len(models))
	held := 0
	for a := range models {
		for b := a + 1; b < len(models); b++ {
			if covered[a*len(models)+b] || !apart(models[a], models[b]) {
				continue
			}
			set := []int{a, b}
			for i, m := range models {
				if !slices.ContainsFunc(set, func(j int) bool { return i == j || !apart(m, models[j]) }) {
					set = append(set, i)
				}
			}
			held += len(set)
			if held > maxHeld {
				c.note(importer.Dropped, at, "it takes too many leases to keep all these models apart; give them their `memory`, and let that decide")
				return
			}
			name := c.leaseName(models, set, of)
			c.leases.Add(name, "exclusive")
			for _, i := range set {
				models[i].leases = append(models[i].leases, name)
				for _, j := range set {
					covered[i*len(models)+j] = true
				}
			}
		}
	}
}

// leaseName names a lease after its models' group, if they are all in the same
// one.
func (c *conversion) leaseName(models []*model, set []int, of map[*model]*group) string {
	name := "swap"
	if g := of[models[set[0]]]; g != nil && g.at.set() && len(g.at.Name()) < 100 && !slices.ContainsFunc(set, func(i int) bool { return of[models[i]] != g }) {
		name = g.at.Name()
	}
	return c.freeLeaseName(name)
}

// freeLeaseName adds a number to a name that a lease already has.
func (c *conversion) freeLeaseName(name string) string {
	for n, base := len(c.leases)+1, name; slices.ContainsFunc(c.leases, func(e importer.Entry) bool { return e.Key == name }); n++ {
		name = fmt.Sprint(base, "-", n)
	}
	return name
}
