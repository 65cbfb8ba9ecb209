package llamaswap

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/tools/importer"
)

// plainPath is keys joined by dots. llama-swap also takes indexes, escapes and patterns.
var plainPath = regexp.MustCompile(`^[a-zA-Z_][\w-]*(\.[a-zA-Z_][\w-]*)*$`)

func (c *conversion) filters(m *model, s scope, block item) {
	var strip, older, set, byID item
	c.read(block, readers{"stripParams": into(&strip), "strip_params": into(&older), "setParams": into(&set), "setParamsByID": into(&byID)})
	if strip.set() && older.set() {
		c.note(importer.Dropped, older, "stripParams takes its place")
	}
	strip = cmp.Or(strip, older)
	var remove []string
	for path := range strings.SplitSeq(c.text(s, strip), ",") {
		path = strings.TrimSpace(path)
		if path != "" && !slices.Contains(remove, path) && c.editable(strip, path) {
			remove = append(remove, path)
		}
	}
	m.params = c.params(s, c.entries(set), remove)
	if byID.set() && !m.local {
		c.note(importer.Dropped, byID, "the importer makes no variants of a peer's models; add `variants` to the model")
		return
	}
	for _, it := range c.entries(byID) {
		name, _ := c.expand(s, it, it.Name())
		name = withEnv(name)
		if c.claim(m, it, name) {
			// llama-swap applies setParams first, so a "key?" default has no effect
			// on a field that it sets.
			params := slices.DeleteFunc(c.entries(it), func(param item) bool {
				path, ifMissing := strings.CutSuffix(param.Name(), "?")
				return ifMissing && set.set() && (set.Has(path) || set.Has(path+"?"))
			})
			m.setVariant(name, c.params(s, params, nil))
		}
	}
}

func (c *conversion) editable(at item, path string) bool {
	first, _, _ := strings.Cut(path, ".")
	switch {
	case config.Steers(first):
		c.note(importer.Dropped, at, "only the caller sets %q", first)
	case !plainPath.MatchString(path):
		c.note(importer.Dropped, at, "%.60q is not a field's name, or names joined by dots", path)
	default:
		return true
	}
	return false
}

// params converts the fields to set: to overrides, or to defaults where the key
// ends in "?". llama-swap replaces an object where drayman merges it, so the
// caller's object is also listed under `remove`.
func (c *conversion) params(s scope, set []item, remove []string) importer.Map {
	// llama-swap sets an object before the fields inside it, wherever they stand in the file.
	slices.SortStableFunc(set, func(a, b item) int { return strings.Count(a.Name(), ".") - strings.Count(b.Name(), ".") })
	var defaults, overrides importer.Map
	for _, it := range set {
		path, ifMissing := strings.CutSuffix(it.Name(), "?")
		value, ok := c.value(s, it)
		if !ok || !c.editable(it, path) {
			continue
		}
		fields := &overrides
		if ifMissing {
			fields = &defaults
		}
		if i := slices.IndexFunc(*fields, func(e importer.Entry) bool { return e.Key != path && config.SameField(e.Key, path) }); i >= 0 {
			c.note(importer.Changed, it, "%s sets the same limit, in the spelling of each route", (*fields)[i].Key)
			continue
		}
		if it.IsMapping() && ifMissing {
			c.note(importer.Changed, it, "a caller that sends this object also gets those of these fields that it lacks")
		} else if it.IsMapping() && !slices.Contains(remove, path) {
			remove = append(remove, path)
		}
		*fields = put(*fields, strings.Split(path, "."), value)
	}
	out := importer.Map{}
	if len(remove) > 0 {
		out.Add("remove", remove)
	}
	if len(defaults) > 0 {
		out.Add("defaults", defaults)
	}
	if len(overrides) > 0 {
		out.Add("overrides", overrides)
	}
	return out
}

func put(m importer.Map, path []string, value any) importer.Map {
	i := slices.IndexFunc(m, func(e importer.Entry) bool { return e.Key == path[0] })
	if i < 0 {
		m, i = append(m, importer.Entry{Key: path[0]}), len(m)
	}
	if len(path) > 1 {
		inner, _ := m[i].Value.(importer.Map)
		value = put(inner, path[1:], value)
	}
	m[i].Value = value
	return m
}
