// Package app wires drayman's parts together, and resolves each model's configuration to a launch.
package app

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"drayman/internal/config"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/engine/worker"
	"drayman/internal/model/library"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/statedir"
)

// setup is one version of the configuration, resolved as far as can be done without the network.
type setup struct {
	settings sched.Configure
	sources  map[string]node.Source
	// errors has the models that cannot be loaded as things stand.
	errors map[string]error
	// lacking has those of them for which only something on the disk has to change.
	lacking []*resolver
	// unplanned has the pulled models that were put off for lack of time, or whose engine is not installed yet.
	unplanned []*resolver
	resolvers map[string]*resolver
	recipes   recipeUse
}

func newSetup(ctx context.Context, cfg *config.Config, machine *machine, lib *library.Library, digests *digests) setup {
	return setupWith(ctx, cfg, machine, lib, digests, recipeUse{from: statedir.StorageOf(cfg)}, nil, time.Time{})
}

// newSetup never waits for PostgreSQL. A model that is unchanged keeps the needs that it has in earlier.
func (s *server) newSetup(ctx context.Context, cfg *config.Config, earlier map[string]*resolver) setup {
	made := setupWith(ctx, cfg, s.machine, s.library, s.digests, recipeUse{from: statedir.StorageOf(cfg), copied: s.shared != nil}, earlier, time.Now().Add(pulledPatience))
	for name, r := range made.resolvers {
		if r != earlier[name] { // one that was taken over may be in use
			r.engines = s.engines
		}
	}
	return made
}

// setupWith puts off the pulled models that it has not examined by the deadline, unless that is zero.
func setupWith(ctx context.Context, cfg *config.Config, machine *machine, lib *library.Library, digests *digests, recipes recipeUse, earlier map[string]*resolver, deadline time.Time) setup {
	s := setup{recipes: recipes, settings: policy(cfg), sources: map[string]node.Source{}, errors: map[string]error{}, resolvers: map[string]*resolver{}}
	s.recipes.trust = cfg.Fleet.Trust
	machine.findDevices(ctx, cfg)
	s.settings.Budget = machine.budget(cfg)
	left := maps.Clone(s.settings.Budget)
	for _, name := range pinnedFirst(cfg.Models) {
		r := &resolver{
			model: cfg.Models[name], configPath: cfg.Path, dataDir: cfg.DataDir, stateDir: cfg.StateDir,
			budget: maps.Clone(left), needs: placement.NewNeeds(cfg.StateDir),
			machine: machine, library: lib, digests: digests, private: cfg.SeveralCallers(),
		}
		if r.model.Recipe != "" {
			s.recipes.apply(ctx, r)
		}
		m := r.model
		if before := earlier[name]; before != nil && version(before.model) == version(m) && r.adapts() {
			r.needs = before.needs
		}
		if reusable(earlier[name], r) {
			r = earlier[name]
		}
		var plan *node.Plan
		err := errNotPulled
		putOff := m.Pulled && !r.examined.Load() && !deadline.IsZero() && time.Now().After(deadline)
		if !putOff {
			plan, err = r.resolve(ctx, false)
			r.examined.Store(!lacksEngine(err))
		}
		if putOff || m.Pulled && lacksEngine(err) {
			s.unplanned = append(s.unplanned, r)
		}
		spec := sched.Spec{
			Name: name, Version: version(m), Slots: m.Slots, Replicas: m.Replicas, Hot: m.Hot, Pinned: m.Pinned, Unlisted: m.Unlisted,
			External: m.URL != "", UnloadAfter: m.UnloadAfter, Leases: m.Leases,
			Remote: remote(m.URL), Freezable: m.Source != "" || m.OwnWorker() || worker.CanFreeze(m.Cmd, m.Stop),
			Refitted:    r.adapts(),
			Resumable:   catalog.For(m.Engine).Abilities().Continues,
			SlowBatches: !machine.HasGPU() || (m.GPUs != nil && len(m.GPUs) == 0),
		}
		switch {
		case err == nil:
			spec.Size, spec.Slots = plan.Launch.Memory, plan.Launch.Slots
			spec.SlowBatches = spec.SlowBatches || r.findsNoGPU()
		case errors.Is(err, errNotPulled):
			spec.Size = m.Memory
		case m.Pulled: // `drayman list` shows why, and a request tries again
			s.errors[name] = err
		default:
			s.errors[name], s.lacking = err, append(s.lacking, r)
		}
		s.settings.Models, s.resolvers[name] = append(s.settings.Models, spec), r
		source := node.Source{Plan: plan, Problem: s.errors[name], Prepare: r.prepare, Preparing: r.awaitedEngine, Loaded: r.hashFiles}
		if r.adapts() {
			source.Fitter = r.needs
		}
		s.sources[name] = source
		if m.Pinned {
			take(left, spec)
		}
	}
	slices.SortFunc(s.settings.Models, func(a, b sched.Spec) int { return strings.Compare(a.Name, b.Name) })
	s.leaveRoom(ctx, left)
	for name, why := range sched.Misfits(s.settings) {
		s.errors[name] = why
	}
	return s
}

// remote reports whether a model's URL is on another machine.
func remote(address string) bool {
	u, err := url.Parse(address)
	if err != nil || address == "" {
		return false
	}
	ip, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() != "localhost" && (err != nil || !ip.IsLoopback())
}

// policy is the scheduler's settings, less the budget and the models.
func policy(cfg *config.Config) sched.Configure {
	settings := sched.Configure{
		Classes: map[string]sched.Class{}, Leases: map[string]sched.Lease{}, KeyLimit: map[string]int{}, MaxQueue: cfg.MaxQueue,
	}
	for name, class := range cfg.Classes {
		settings.Classes[name] = sched.Class(class)
	}
	for name, lease := range cfg.Leases {
		settings.Leases[name] = sched.Lease(lease)
	}
	for name, key := range cfg.Keys {
		if key.MaxRunning > 0 {
			settings.KeyLimit[name] = key.MaxRunning
		}
	}
	return settings
}

// version changes when a model's workers have to be restarted. Settings that can change under a running
// worker are left out, so a new setting restarts it until it is listed here.
func version(m config.Model) string {
	m.Aliases, m.Class, m.Memory, m.Leases, m.Expect = nil, "", nil, nil, ""
	m.Replicas, m.Hot, m.Pinned, m.UnloadAfter = 0, false, false, 0
	text, _ := json.Marshal(m) // strings and numbers always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}
