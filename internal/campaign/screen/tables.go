package screen

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/launch"
	"drayman/internal/size"
	"drayman/internal/suggest"
	"drayman/internal/textfile"

	"github.com/goccy/go-yaml"
)

//go:embed tables.yaml
var builtin []byte

const (
	tablesVersion = 1
	maxTables     = 256 * size.KiB
	maxGPUs       = 64
	engineVLLM    = "vllm"
)

// Tables says what cards and frameworks there are, and which formats they load. It does not change once loaded.
type Tables struct {
	// Both are by folded name.
	frameworks map[string]framework
	cards      map[string]card
}

type framework struct {
	Like     *word   `yaml:"like"`
	Engine   *word   `yaml:"engine"`
	Share    share   `yaml:"memory_share"`
	Overhead *amount `yaml:"overhead"`
	OwnCode  support `yaml:"own_code"`
	Formats  formats `yaml:"formats"`
	name     string
}

type card struct {
	Like    *word              `yaml:"like"`
	Memory  *amount            `yaml:"memory"`
	Formats map[string]formats `yaml:"formats"` // by framework
	name    string
}

type formats map[string]support

// fold makes one of the ways in which people write a name.
func fold(name string) string {
	return strings.ToLower(strings.NewReplacer("_", "-", " ", "-").Replace(strings.TrimSpace(name)))
}

// LoadTables returns the built-in tables, extended by each of the files in turn.
func LoadTables(paths ...string) (*Tables, error) {
	t := &Tables{frameworks: map[string]framework{}, cards: map[string]card{}}
	if err := t.extend(builtin); err != nil {
		return nil, fmt.Errorf("the built-in tables:%w", err)
	}
	for _, path := range paths {
		text, err := textfile.Read(path, maxTables)
		if err != nil {
			return nil, err
		}
		if err := t.extend(text); err != nil {
			return nil, fmt.Errorf("%s:%w", path, err)
		}
	}
	return t, nil
}

// extend's error follows a file's name and a colon.
func (t *Tables) extend(text []byte) error {
	var file struct {
		Version    int                  `yaml:"version"`
		Frameworks map[string]framework `yaml:"frameworks"`
		Cards      map[string]card      `yaml:"cards"`
	}
	if err := shallow(text); err != nil {
		return err
	}
	err := yaml.UnmarshalWithOptions(text, &file, yaml.Strict())
	if bad, ok := errors.AsType[yaml.Error](err); ok && bad.GetToken() != nil {
		at := bad.GetToken().Position
		return fmt.Errorf("%d:%d: %s; see docs/screening.md for the keys", at.Line, at.Column, OneLine(bad.GetMessage()))
	} else if err != nil {
		return err
	}
	if file.Version > tablesVersion {
		return fmt.Errorf(" it has version %d, and this drayman reads %d; upgrade drayman", file.Version, tablesVersion)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Frameworks)) {
		t.frameworks[fold(name)] = t.frameworks[fold(name)].with(file.Frameworks[name], name)
	}
	for _, name := range slices.Sorted(maps.Keys(file.Cards)) {
		t.cards[fold(name)] = t.cards[fold(name)].with(file.Cards[name], name)
	}
	return t.check()
}

func (f formats) with(top formats) formats {
	out := formats{}
	maps.Copy(out, f)
	for name, s := range top {
		out[fold(name)] = s
	}
	return out
}

func (f framework) with(top framework, name string) framework {
	return framework{
		cmp.Or(top.Like, f.Like), cmp.Or(top.Engine, f.Engine), cmp.Or(top.Share, f.Share), cmp.Or(top.Overhead, f.Overhead),
		cmp.Or(top.OwnCode, f.OwnCode), f.Formats.with(top.Formats), cmp.Or(f.name, name),
	}
}

func (c card) with(top card, name string) card {
	out := card{cmp.Or(top.Like, c.Like), cmp.Or(top.Memory, c.Memory), map[string]formats{}, cmp.Or(c.name, name)}
	maps.Copy(out.Formats, c.Formats)
	for framework, list := range top.Formats {
		out.Formats[fold(framework)] = out.Formats[fold(framework)].with(list)
	}
	return out
}

// lineage returns an entry's name and then those of the entries that it is like. Its error is at the `like` that fails.
func lineage[T any](all map[string]T, name string, like func(T) *word) ([]string, error) {
	names := []string{fold(name)}
	for next := like(all[names[0]]); next != nil; next = like(all[fold(next.text)]) {
		if _, ok := all[fold(next.text)]; !ok {
			return names, next.fail("there is no %q for it to be like%s", next.text, suggest.Hint(fold(next.text), slices.Sorted(maps.Keys(all))))
		} else if slices.Contains(names, fold(next.text)) {
			return names, next.fail("`like` leads in a circle; remove one")
		}
		names = append(names, fold(next.text))
	}
	return names, nil
}

func (t *Tables) check() error {
	for _, name := range slices.Sorted(maps.Keys(t.frameworks)) {
		switch f, _, err := t.framework(name); {
		case err != nil:
			return err
		case f.Engine == nil:
			return fmt.Errorf(" the framework %q needs `like`, or an `engine`: %s or %s", f.name, engineVLLM, launch.LlamaCpp)
		case f.engine() != engineVLLM && f.engine() != launch.LlamaCpp:
			return f.Engine.fail("the engine must be %s or %s, whichever is nearer in its use of memory", engineVLLM, launch.LlamaCpp)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.cards)) {
		c, err := t.card(name)
		if err != nil {
			return err
		} else if c.Memory.bytes() == 0 {
			return fmt.Errorf(" the card %q needs its `memory`, such as 64GiB", c.name)
		}
		for _, framework := range slices.Sorted(maps.Keys(c.Formats)) {
			if _, ok := t.frameworks[framework]; !ok {
				return fmt.Errorf(" the card %q has formats for %q, which is not a framework%s; add it under `frameworks`",
					c.name, framework, suggest.Hint(framework, t.Frameworks()))
			}
		}
	}
	return nil
}

// framework returns an entry with all that it inherits, and its lineage.
func (t *Tables) framework(name string) (framework, []string, error) {
	names, err := lineage(t.frameworks, name, func(f framework) *word { return f.Like })
	whole := framework{name: t.frameworks[names[0]].name}
	for _, name := range slices.Backward(names) {
		whole = whole.with(t.frameworks[name], "")
	}
	return whole, names, err
}

func (t *Tables) card(name string) (card, error) {
	names, err := lineage(t.cards, name, func(c card) *word { return c.Like })
	whole := card{name: t.cards[names[0]].name}
	for _, name := range slices.Backward(names) {
		whole = whole.with(t.cards[name], "")
	}
	return whole, err
}

func (f framework) engine() string { return fold(f.Engine.text) }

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
