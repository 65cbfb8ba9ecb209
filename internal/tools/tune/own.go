package tune

import (
	"maps"
	"slices"
	"strings"
)

// Own is what a model's configuration sets. It wins over a recipe, so that changing it would gain nothing.
type Own struct {
	Args          []string
	Slots         bool
	Context       int
	NoSpeculation bool
}

// key returns what sets a knob in the configuration, or "".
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

// keep returns the given values, with Keep for each other knob that the model sets, and those knobs.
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
	// Whoever limits the threads means those for prompts too.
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
