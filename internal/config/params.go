package config

import (
	"cmp"
	"slices"
	"strings"
)

// Params is how a model's requests are changed on their way: Remove first, then Defaults, then Overrides.
type Params struct {
	Remove    [][]string // paths into the body
	Defaults  []Param    // set unless the caller did
	Overrides []Param    // always set
	System    string     // the system prompt of a conversation that has none

	UpstreamName string // of a variant: the name that the worker gets, in place of the model's
}

// Param is one field of a request's body.
type Param struct {
	Key   string
	Value string  // JSON text; empty if Inner is set
	Inner []Param // the fields of an object, which is merged with the caller's
}

// TokenLimits are the spellings of one field: the most tokens that a reply may have.
var TokenLimits = [...]string{"max_completion_tokens", "max_tokens", "max_output_tokens", "n_predict"}

// SameField reports whether two keys of a request's body say the same thing.
func SameField(a, b string) bool {
	return a == b || (slices.Contains(TokenLimits[:], a) && slices.Contains(TokenLimits[:], b))
}

// Steers reports whether a key of a request's body chooses the model or the form of the reply. Only the caller may set
// such a key.
func Steers(key string) bool {
	return slices.Contains([]string{"model", "stream", "stream_format"}, strings.ToLower(key))
}

// ParamsFor returns the changes to a request that calls the model by the given name, or nil.
func (c *Config) ParamsFor(m *Model, name string) *Params {
	if m.Variants == nil {
		return m.Params
	}
	name, _ = c.SplitClass(cmp.Or(name, m.Name))
	meant, known := c.Spelling(name)
	if !known {
		name, _, _ = strings.Cut(name, "@") // a class in another letter case
		meant, _ = c.Spelling(name)
	}
	if p, ok := m.Variants[cmp.Or(meant, name)]; ok {
		return p
	}
	return m.Params
}

func (d *decoder) paramFields(p *Params) fields {
	return fields{
		"defaults":  func(f field) { p.Defaults = d.params(f) },
		"overrides": func(f field) { p.Overrides = d.params(f) },
		"remove":    func(f field) { p.Remove = each(f, d.fieldPath) },
		"system":    func(f field) { p.System = d.word(f) },
	}
}

func (d *decoder) notSteering(at position, in, key string) {
	if Steers(key) {
		d.fail(at, "%s cannot have %q, which only the caller sets (to send the worker another name, set upstream_name)", in, key)
	}
}

func (d *decoder) fieldPath(f field) []string {
	text := d.text(f)
	path := strings.Split(text, ".")
	if text != "" && (slices.Contains(path, "") || strings.ContainsAny(text, ", ")) {
		d.fail(f.position, "remove takes a list of fields, such as [top_k, chat_template_kwargs.enable_thinking]")
	}
	d.notSteering(f.position, f.name, path[0])
	return path
}

func (d *decoder) params(f field) []Param {
	entries := d.entries(f.node, f.name)
	limit := ""
	for _, e := range entries {
		key := e.key.text
		d.notSteering(e.key.position, f.name, key)
		if e.value.shape == null && e.value.text == "" {
			d.fail(e.key.position, "%.60q has no value: give it one, or list it in `remove`", key)
		}
		if !slices.Contains(TokenLimits[:], key) {
			continue
		} else if limit != "" {
			d.fail(e.key.position, "%s and %s are the same limit: keep one, and each route gets its own spelling", limit, key)
		}
		limit = key
	}
	return toParams(entries)
}

func toParams(entries []entry) []Param {
	var out []Param
	for _, e := range entries {
		p := Param{Key: e.key.text}
		// A schema, or a typed object such as response_format, is kept whole. Merging it with the caller's would make
		// no sense.
		if len(e.value.entries) > 0 && e.value.find("type").key == nil && p.Key != "json_schema" {
			p.Inner = toParams(e.value.entries)
		} else {
			p.Value = string(appendJSON(nil, e.value))
		}
		out = append(out, p)
	}
	return out
}

// variants reads more names for a model, each with its own params on top of the model's.
func (d *decoder) variants(c *Config, m *Model, base Params, entries []entry, owners map[string]string) {
	for _, e := range entries {
		name := e.key.text
		if strings.Contains(name, "*") {
			d.fail(e.key.position, "a variant's name cannot have *")
		}
		m.Aliases = append(m.Aliases, d.aliases(c, field{e.key, "a variant's name"}, m.Name, owners)...)
		var own Params
		readers := d.paramFields(&own)
		readers["upstream_name"] = func(f field) { own.UpstreamName = d.text(f) }
		d.read(d.entries(e.value, "a variant"), readers, "in a variant")
		if m.Variants == nil {
			m.Variants = map[string]*Params{}
		}
		if e.value.find("system").key == nil {
			own.System = base.System
		}
		own.Defaults = merge(without(base.Defaults, own.Remove), own.Defaults)
		own.Overrides = merge(without(base.Overrides, own.Remove), own.Overrides)
		own.Remove = slices.Concat(base.Remove, own.Remove)
		m.Variants[name] = own.orNil()
	}
}

func (p Params) orNil() *Params {
	if len(p.Remove)+len(p.Defaults)+len(p.Overrides)+len(p.System)+len(p.UpstreamName) == 0 {
		return nil
	}
	return &p
}

func merge(base, top []Param) []Param {
	out := slices.Clone(base)
	for _, p := range top {
		i := slices.IndexFunc(out, func(q Param) bool { return SameField(p.Key, q.Key) })
		switch {
		case i < 0:
			out = append(out, p)
		case p.Inner != nil:
			out[i] = Param{Key: p.Key, Inner: merge(out[i].Inner, p.Inner)}
		default:
			out[i] = p
		}
	}
	return out
}

func without(params []Param, paths [][]string) []Param {
	for _, path := range paths {
		var kept []Param
		for _, p := range params {
			if SameField(p.Key, path[0]) && len(path) == 1 {
				continue
			} else if p.Key == path[0] && p.Inner != nil {
				p.Inner = without(p.Inner, [][]string{path[1:]})
				if p.Inner == nil {
					continue
				}
			}
			kept = append(kept, p)
		}
		params = kept
	}
	return params
}
