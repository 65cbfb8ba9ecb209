package tune

import (
	"maps"
	"slices"
	"strings"
)

// Own holds the settings in a model's configuration. They override a recipe's,
// so tuning them would gain nothing.
type Own struct {
	Args          []string
	Slots         bool
	Context       int
	NoSpeculation bool
}

// key returns the configuration key or flag that sets a knob, or "".
func (o Own) key(k Knob) string {
	if k.Name == slots && o.Slots {
		return "`slots`"
	}
	for _, arg := range o.Args {
		if slices.Contains(slices.Concat(k.flags...), strings.ReplaceAll(arg, "_", "-")) {
			return "`" + arg + "`"
		}
	}
	return ""
}

// keep returns the given values, plus Keep for every other knob that the
// model's configuration sets. kept names those knobs.
func (o Own) keep(given map[string][]string) (values map[string][]string, kept []string) {
	values = map[string][]string{}
	if o.NoSpeculation {
		values[speculation] = []string{Keep}
	}
	for _, k := range Knobs {
		if o.key(k) != "" && given[k.Name] == nil {
			values[k.Name], kept = []string{Keep}, append(kept, k.Name)
		}
	}
	// A limit on threads is meant for prompt processing too.
	if values[threads] != nil || given[threads] != nil {
		values[threadsBatch] = []string{Keep}
	}
	maps.Copy(values, given)
	return values, kept
}

func (o Own) overrule(s Setting, context int) (keys []string) {
	for _, k := range Knobs {
		if o.key(k) != "" && s[k.Name] != "" {
			keys = append(keys, o.key(k))
		}
	}
	if context > 0 && o.Context > 0 && context != o.Context {
		keys = append(keys, "`context`")
	}
	return keys
}
