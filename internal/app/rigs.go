package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/rig"
	"drayman/internal/tools/rig/lend"
)

// stepPatience is how long a tool may keep the machine without calling the model.
const stepPatience = time.Minute

func (s *server) rigService() *lend.Service {
	return &lend.Service{Options: lend.Options{
		Open: s.openRig, Admitter: s.node, Learn: s.node.Seed, Patience: stepPatience,
		Log: func(model string, lines int) ([]string, error) {
			log, err := s.node.Logs(model)
			if err != nil {
				return nil, err
			}
			var texts []string
			for _, line := range log.Tail(lines) {
				texts = append(texts, line.Text)
			}
			return texts, nil
		},
		Receipt: func(ctx context.Context, model string) (any, error) { return s.receipt(ctx, model, false) },
	}}
}

// configure gives the node the configuration's models and the guests. The caller holds s.applying.
func (s *server) configure(ctx context.Context) error {
	settings, sources := s.setup.settings, maps.Clone(s.setup.sources)
	for _, guest := range s.guests {
		settings.Models = slices.Concat(settings.Models, guest.settings.Models)
		maps.Copy(sources, guest.sources)
	}
	return s.node.Configure(ctx, settings, sources)
}

// openRig makes a launch ready to be measured, and returns a function that ends it if it is a guest.
func (s *server) openRig(ctx context.Context, spec rig.Spec) (rig.About, func(), error) {
	cfg := s.config.Load()
	base, _, found := cfg.Resolve(spec.Model)
	if !found && (spec.Model != "" || spec.Guest == nil) {
		names := slices.Sorted(maps.Keys(cfg.Models))
		return rig.About{}, nil, reason.New(reason.UnknownModel, "no model is named %.100q%s; `drayman check` lists the configured ones", spec.Model, suggest.Hint(spec.Model, names))
	}
	if spec.Guest == nil {
		s.applying.Lock()
		r := s.setup.resolvers[base.Name]
		s.applying.Unlock()
		if r == nil {
			return rig.About{}, nil, reason.New(reason.UnknownModel, "model %q was removed from the configuration", base.Name)
		}
		about, err := r.about(ctx)
		return about, func() {}, err
	}
	m, err := guestModel(base, *spec.Guest)
	if err != nil {
		return rig.About{}, nil, reason.Of(err, reason.BadRequest)
	}
	m.Name = fmt.Sprintf("%s#%d", m.Name, s.guestCount.Add(1))
	alone := *cfg
	alone.Models = map[string]config.Model{m.Name: m}
	guest := s.newSetup(ctx, &alone, nil)
	source := guest.sources[m.Name]
	source.Fitter = nil // what is measured must be the launch that the tool is told of
	guest.sources[m.Name] = source
	about, err := guest.resolvers[m.Name].about(ctx)
	if err != nil {
		return rig.About{}, nil, err
	}
	if err := s.seat(ctx, m.Name, &guest); err != nil {
		return rig.About{}, nil, err
	}
	return about, func() {
		// These fail only once the node has stopped, and with it every worker.
		ctx := context.WithoutCancel(ctx)
		_ = s.node.Unload(ctx, m.Name)
		_ = s.seat(ctx, m.Name, nil)
	}, nil
}

// seat adds a guest, or with nil removes it.
func (s *server) seat(ctx context.Context, name string, guest *setup) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.guests[name] = guest
	if guest == nil {
		delete(s.guests, name)
	}
	return s.configure(ctx)
}

// guestModel is the configuration of a guest. The base is zero if it varies no model.
func guestModel(base config.Model, g rig.Guest) (config.Model, error) {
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

// about fetches and hashes the model's files, so that its fingerprint is final and no hashing runs beside a measurement.
func (r *resolver) about(ctx context.Context) (rig.About, error) {
	if _, err := r.resolve(ctx, true); err != nil {
		return rig.About{}, err
	}
	if err := r.hashNow(ctx); err != nil {
		return rig.About{}, err
	}
	plan, err := r.resolve(ctx, false)
	if err != nil {
		return rig.About{}, err
	}
	l := plan.Launch
	about := rig.About{
		Model: r.model.Name, Fingerprint: plan.Fingerprint, WeightsID: r.weightsID(), Engine: l.Engine, Kind: l.Kind,
		Slots: l.Slots, Context: l.Context, Memory: l.Memory, Command: l.Command, Weights: l.Weights, PredictionHeads: l.About.PredictionHeads,
	}
	about.HardwareID, about.Hardware = r.machine.ids()
	if u, err := url.Parse(r.model.URL); err == nil && remote(r.model.URL) {
		about.HardwareID, about.Hardware = u.Hostname(), u.Hostname() // nothing else is known of that machine
	}
	return about, nil
}
