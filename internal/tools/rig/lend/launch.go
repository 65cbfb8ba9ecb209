package lend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"

	"drayman/internal/config"
	"drayman/internal/serve/resolve"
	"drayman/internal/tools/rig"
)

// GuestModel returns the configuration of a guest, which is base with the guest's changes. base is zero if the guest has
// only a source.
func GuestModel(base config.Model, g rig.Guest) (config.Model, error) {
	m := base
	if g.Source != "" {
		plain, err := config.FromSources([]string{g.Source})
		if err != nil {
			return m, err
		}
		for _, fresh := range plain.Models {
			if base.Name == "" {
				m = fresh
			}
			m.Source = fresh.Source
		}
	}
	if m.Name == "" {
		return m, errors.New("a guest needs a source, or a model to vary")
	} else if !m.UsesLlamaServer() {
		return m, fmt.Errorf("model %q is not one that drayman starts llama.cpp for, so its launch cannot be varied; give it a `source:`", m.Name)
	}
	m.Aliases, m.Hot, m.Pinned, m.Replicas, m.UnloadAfter, m.Expect, m.Recipe = nil, false, false, 1, 0, "", ""
	m.Kind, m.Context, m.Slots = cmp.Or(g.Kind, m.Kind), cmp.Or(g.Context, m.Context), cmp.Or(g.Slots, m.Slots)
	m.SlotsSet = m.SlotsSet || g.Slots > 0
	m.EnginePath, m.Args = cmp.Or(g.EnginePath, m.EnginePath), slices.Concat(m.Args, g.Args)
	if g.GPUs != nil {
		m.GPUs = g.GPUs
	}
	return m, nil
}

// Describe tells a tool what it will measure. It fetches and hashes the model's files first, so that the fingerprint is
// final and no hashing runs during a measurement.
func Describe(ctx context.Context, r *resolve.Resolver) (rig.About, error) {
	if _, err := r.Fetch(ctx); err != nil {
		return rig.About{}, err
	}
	if err := r.HashNow(ctx); err != nil {
		return rig.About{}, err
	}
	plan, err := r.Plan(ctx)
	if err != nil {
		return rig.About{}, err
	}
	l := plan.Launch
	about := rig.About{
		Model: r.Model().Name, Fingerprint: plan.Fingerprint, WeightsID: r.WeightsID(), Engine: l.Engine, Kind: l.Kind,
		Slots: l.Slots, Context: l.Context, Memory: l.Memory, Command: l.Command, Weights: l.Weights, PredictionHeads: l.About.PredictionHeads,
	}
	about.HardwareID, about.Hardware = r.Machine().ID(), r.Machine().Name()
	if u, err := url.Parse(r.Model().URL); err == nil && resolve.IsRemote(r.Model().URL) {
		about.HardwareID, about.Hardware = u.Hostname(), u.Hostname() // nothing else is known about that machine
	}
	return about, nil
}
