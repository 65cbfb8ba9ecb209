package app

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/resolve"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/rig"
	"drayman/internal/tools/rig/lend"
)

// stepTimeout is how long a tool may keep the machine without calling the model.
const stepTimeout = time.Minute

func (s *server) rigService() *lend.Service {
	return &lend.Service{Options: lend.Options{
		Open: s.openRig, Admitter: s.node, Learn: s.node.Seed, Patience: stepTimeout,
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
	settings, sources := s.setup.Settings, maps.Clone(s.setup.Sources)
	for _, guest := range s.guests {
		settings.Models = slices.Concat(settings.Models, guest.Settings.Models)
		maps.Copy(sources, guest.Sources)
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
		r, err := s.resolverOf(base.Name)
		if err != nil {
			return rig.About{}, nil, err
		}
		about, err := lend.Describe(ctx, r)
		return about, func() {}, err
	}
	m, err := lend.GuestModel(base, *spec.Guest)
	if err != nil {
		return rig.About{}, nil, reason.Of(err, reason.BadRequest)
	}
	m.Name = fmt.Sprintf("%s#%d", m.Name, s.guestCount.Add(1))
	alone := *cfg
	alone.Models = map[string]config.Model{m.Name: m}
	guest := s.resolveEnv().Update(ctx, &alone, resolve.Setup{})
	source := guest.Sources[m.Name]
	source.Fitter = nil // what is measured must be the launch that the tool is told of
	guest.Sources[m.Name] = source
	about, err := lend.Describe(ctx, guest.Resolvers[m.Name])
	if err != nil {
		return rig.About{}, nil, err
	}
	if err := s.setGuest(ctx, m.Name, &guest); err != nil {
		return rig.About{}, nil, err
	}
	return about, func() {
		// These fail only once the node has stopped, and with it every worker.
		ctx := context.WithoutCancel(ctx)
		_ = s.node.Unload(ctx, m.Name)
		_ = s.setGuest(ctx, m.Name, nil)
	}, nil
}

// setGuest adds a guest, or with nil removes it.
func (s *server) setGuest(ctx context.Context, name string, guest *resolve.Setup) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.guests[name] = guest
	if guest == nil {
		delete(s.guests, name)
	}
	return s.configure(ctx)
}
