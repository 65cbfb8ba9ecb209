package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
)

// Apply returns the model with the recipe's launch, and any warnings. The model's own settings override the recipe's.
func (f Files) Apply(m config.Model, r Recipe) (config.Model, []string, error) {
	if err := suits(m, r); err != nil {
		return m, nil, err
	}
	r, err := f.Complete(r)
	if err != nil {
		return m, nil, err
	}
	if r.LacksConfig() {
		return m, nil, errors.New(r.lack())
	}
	r, replaced := r.under(m)
	warnings := r.Warnings()
	if r.Measured() && len(replaced) > 0 {
		warnings = append(warnings, fmt.Sprintf("the model's own %s wins over the recipe's, so this is not the launch that was measured", strings.Join(replaced, ", ")))
	}
	if r.Engine == LlamaCpp {
		m.Context, m.Slots, m.GPUs, m.Args, m.Env = r.Context, max(r.Slots, 1), r.Cards, r.Args, r.Env
		m.SlotsSet = r.Slots > 0
		return m, warnings, nil
	}
	if err := r.checkArgs(); err != nil {
		return m, nil, err
	}
	configFile, err := f.writeConfig(r)
	return r.asServer(m, configFile), warnings, err
}

func suits(m config.Model, r Recipe) error {
	switch {
	case m.RecipeEngine != "" && m.RecipeEngine != r.Engine:
		return fmt.Errorf("it is for %s, not for %s: remove `engine`, or name another recipe", r.Engine, m.RecipeEngine)
	case r.Engine == LlamaCpp && m.Source == "":
		return errors.New("it is for llama.cpp: give the model a `source:` with the weights")
	case r.Engine != LlamaCpp && m.Source != "":
		return fmt.Errorf("it is for %s: remove `source` to serve %s, or add `engine: %[1]s` to serve the source with it", r.Engine, r.Model)
	}
	return nil
}

// under overrides the recipe's settings with the model's own, and names the settings that this changed.
func (r Recipe) under(m config.Model) (_ Recipe, replaced []string) {
	note := func(key string, differs bool) {
		if differs {
			replaced = append(replaced, "`"+key+"`")
		}
	}
	d := dialects[r.Engine]
	own, beaten := map[string][]string{}, map[string]bool{}
	for _, f := range flags(m.Args) {
		own[d.canonical(f[0])] = f
	}
	if m.Context > 0 {
		note("context", r.Context > 0 && r.Context != m.Context)
		r.Context, beaten[d.canonical(d.context)] = m.Context, true
	}
	if m.SlotsSet {
		note("slots", r.Slots > 0 && r.Slots != m.Slots)
		r.Slots, beaten[d.canonical(d.slots)] = m.Slots, true
	}
	if m.GPUs != nil {
		note("gpus", r.Cards != nil && !slices.Equal(r.Cards, m.GPUs))
		r.Cards = m.GPUs
	}
	var kept []string
	for _, f := range flags(r.Args) {
		name := d.canonical(f[0])
		mine, set := own[name]
		// A measured recipe may repeat a flag of the model's, and its command line is to stay the same.
		if repeats := r.Measured() && set && (slices.Equal(mine, f) || len(f) > 1 && slices.Equal(mine[1:], f[1:])); repeats || !set && !beaten[name] {
			kept = append(kept, f...)
		} else {
			note(f[0], true)
		}
	}
	// The model's flags go last, so that they win even under a synonym that is not known here. A measured recipe keeps
	// the order in which it was measured, with its own flags last.
	r.Args = slices.Concat(kept, m.Args)
	if r.Measured() {
		r.Args = slices.Concat(m.Args, kept)
	}
	r.Model, r.Env = cmp.Or(m.RecipeModel, r.Model), overlay(r.Env, m.Env)
	return r, replaced
}

func overlay(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return top
	}
	out := maps.Clone(base)
	maps.Copy(out, top)
	return out
}

// asServer gives the model a command, as if its user had written one.
func (r Recipe) asServer(m config.Model, configFile string) config.Model {
	m.Cmd = append(r.command(configFile), "--port", launch.PortVar)
	m.Cmd[0] = cmp.Or(m.EnginePath, m.Cmd[0])
	if r.Engine != TRTLLM {
		m.Engine = r.Engine
	}
	m.Env, m.Args, m.GPUs = r.Env, nil, r.Cards
	m.Context, m.UpstreamName = r.Limit(), cmp.Or(m.UpstreamName, r.servedName())
	typed, _ := r.flag(dialects[r.Engine].slots)
	m.Slots = min(cmp.Or(r.Slots, engineCount(typed), r.Concurrency, 1), maxSlots)
	if r.Cards != nil {
		cards := make([]string, len(r.Cards))
		for i, card := range r.Cards {
			cards[i] = strconv.Itoa(card)
		}
		m.Env = overlay(map[string]string{"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": strings.Join(cards, ",")}, m.Env)
	}
	return m
}
