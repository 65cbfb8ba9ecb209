package screen

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/text/suggest"
)

const (
	maxGPUs    = 64
	engineVLLM = "vllm"
)

// Tables says what cards and frameworks there are, and which formats they load. It does not change once loaded.
type Tables struct {
	// Both are keyed by the name as fold returns it.
	frameworks map[string]framework
	cards      map[string]card
}

// framework and card are entries of the tables. A zero field is inherited from
// the entry that like names.
type framework struct {
	name, like, engine string
	share              float64
	overhead           *int64
	ownCode            Answer
	formats            formats
}

type card struct {
	name, like string
	memory     int64
	formats    map[string]formats // by framework
}

// formats has the best answer that each format allows: Plausible for yes.
type formats map[string]Answer

// fold normalizes a name's letter case and separators.
func fold(name string) string {
	return strings.ToLower(strings.NewReplacer("_", "-", " ", "-").Replace(strings.TrimSpace(name)))
}

func (f formats) with(top formats) formats {
	out := formats{}
	maps.Copy(out, f)
	maps.Copy(out, top)
	return out
}

func (f framework) with(top framework) framework {
	return framework{
		cmp.Or(f.name, top.name), cmp.Or(top.like, f.like), cmp.Or(top.engine, f.engine), cmp.Or(top.share, f.share),
		cmp.Or(top.overhead, f.overhead), cmp.Or(top.ownCode, f.ownCode), f.formats.with(top.formats),
	}
}

func (c card) with(top card) card {
	out := card{cmp.Or(c.name, top.name), cmp.Or(top.like, c.like), cmp.Or(top.memory, c.memory), map[string]formats{}}
	maps.Copy(out.formats, c.formats)
	for framework, list := range top.formats {
		out.formats[framework] = out.formats[framework].with(list)
	}
	return out
}

// lineage returns an entry's key, followed by the keys along its chain of
// `like`. It stops before a cycle.
func lineage[T any](all map[string]T, name string, like func(T) string) (keys []string) {
	keys = []string{fold(name)}
	for key := like(all[keys[0]]); key != "" && !slices.Contains(keys, key); key = like(all[key]) {
		keys = append(keys, key)
	}
	return keys
}

// framework returns an entry with all that it inherits, and its lineage.
func (t *Tables) framework(name string) (framework, []string) {
	keys := lineage(t.frameworks, name, func(f framework) string { return f.like })
	whole := framework{name: t.frameworks[fold(name)].name, overhead: new(int64)}
	for _, key := range slices.Backward(keys) {
		whole = whole.with(t.frameworks[key])
	}
	return whole, keys
}

func (t *Tables) card(name string) (card, []string) {
	keys := lineage(t.cards, name, func(c card) string { return c.like })
	whole := card{name: t.cards[fold(name)].name}
	for _, key := range slices.Backward(keys) {
		whole = whole.with(t.cards[key])
	}
	return whole, keys
}

// Cards returns the names of the cards.
func (t *Tables) Cards() (names []string) {
	for _, c := range t.cards {
		names = append(names, c.name)
	}
	slices.Sort(names)
	return names
}

// Frameworks returns the names of the frameworks.
func (t *Tables) Frameworks() (names []string) {
	for _, f := range t.frameworks {
		names = append(names, f.name)
	}
	slices.Sort(names)
	return names
}

// Spelled returns the names of a card and a framework as the tables have them.
func (t *Tables) Spelled(card, framework string) (string, string) {
	return cmp.Or(t.cards[fold(card)].name, card), cmp.Or(t.frameworks[fold(framework)].name, framework)
}

// Check says what is wrong with a target, such as a card that the tables lack.
func (t *Tables) Check(target Target) error {
	_, carded := t.cards[fold(target.Card)]
	_, framed := t.frameworks[fold(target.Framework)]
	missing := func(what, name string, known []string) error {
		return fmt.Errorf("the tables have no %s %q%s; choose one of %s, or add it in a file of tables", what, name, suggest.Hint(name, known), strings.Join(known, ", "))
	}
	switch {
	case target.GPUs < 0 || target.GPUs > maxGPUs:
		return fmt.Errorf("a target cannot have %d cards; name 1 to %d", target.GPUs, maxGPUs)
	case dtypeBits(target.Dtype) == 0:
		return fmt.Errorf("there is no dtype %q; choose auto, float16, bfloat16 or float32", target.Dtype)
	case target.Machine != nil && target.GPUs > len(target.Machine.GPUs):
		return fmt.Errorf("the target asks for %d cards, and the engine can use %d on this machine; ask for fewer, or leave the number out", target.GPUs, len(target.Machine.GPUs))
	case target.Machine != nil:
		return plan.Check(plan.Input{Context: target.Context, Args: target.Machine.Args})
	case !carded:
		return missing("card", target.Card, t.Cards())
	case !framed:
		return missing("framework", target.Framework, t.Frameworks())
	}
	return plan.Check(plan.Input{Context: target.Context})
}

// dtypeBits returns the width at which floats are loaded, or 0 for no dtype. vLLM's auto narrows 32 bits to 16.
func dtypeBits(dtype string) int {
	switch fold(dtype) {
	case "", "-", "auto", "half", "float16", "fp16", "f16", "bfloat16", "bf16":
		return 16
	case "float", "float32", "fp32", "f32":
		return 32
	}
	return 0
}
