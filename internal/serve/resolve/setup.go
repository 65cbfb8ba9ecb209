package resolve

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
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/statedir"
)

// resolve defers the pulled models that it has not examined by the deadline, unless that is zero.
func (e Env) resolve(ctx context.Context, cfg *config.Config, earlier map[string]*Resolver, deadline time.Time) Setup {
	machine := e.Machine
	s := Setup{
		Settings: policy(cfg), Sources: map[string]node.Source{}, Errors: map[string]error{}, Resolvers: map[string]*Resolver{},
		recipes: recipeUse{from: statedir.StorageOf(cfg), mirrored: e.MirroredRecipes, trust: cfg.Fleet.Trust},
	}
	machine.FindDevices(ctx, cfg)
	s.Settings.Budget = machine.Budget(cfg)
	left := maps.Clone(s.Settings.Budget)
	for _, name := range pinnedFirst(cfg.Models) {
		r := &Resolver{
			model: cfg.Models[name], dataDir: cfg.DataDir, stateDir: cfg.StateDir,
			budget: maps.Clone(left), needs: placement.NewNeeds(cfg.StateDir),
			machine: machine, library: e.Library, digests: e.Digests, engines: e.Engines, verify: e.Verify, private: cfg.SeveralCallers(),
		}
		if r.model.Recipe != "" {
			s.recipes.apply(ctx, r)
		}
		m := r.model
		if before := earlier[name]; before != nil && version(before.model) == version(m) && r.canRefit() {
			r.needs = before.needs
		}
		if reusable(earlier[name], r) {
			r = earlier[name]
		}
		var plan *node.Plan
		err := errNotPulled
		skipped := m.Pulled && !r.examined.Load() && !deadline.IsZero() && time.Now().After(deadline)
		if !skipped {
			plan, err = r.Plan(ctx)
			r.examined.Store(!lacksEngine(err))
		}
		if skipped || m.Pulled && lacksEngine(err) {
			s.deferred = append(s.deferred, r)
		}
		spec := sched.Spec{
			Name: name, Version: version(m), Slots: m.Slots, Replicas: m.Replicas, Hot: m.Hot, Pinned: m.Pinned, Unlisted: m.Unlisted,
			External: m.URL != "", UnloadAfter: m.UnloadAfter, Leases: m.Leases,
			Remote: IsRemote(m.URL), Freezable: m.Source != "" || m.OwnWorker() || worker.CanFreeze(m.Cmd, m.Stop),
			Refitted:    r.canRefit(),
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
			s.Errors[name] = err
		default:
			s.Errors[name], s.failed = err, append(s.failed, r)
		}
		s.Settings.Models, s.Resolvers[name] = append(s.Settings.Models, spec), r
		source := node.Source{Plan: plan, Problem: s.Errors[name], Prepare: r.prepare, Preparing: r.awaitedEngine, Loaded: r.hashAfterLoad}
		if r.canRefit() {
			source.Fitter = r.needs
		}
		s.Sources[name] = source
		if m.Pinned {
			reserve(left, spec)
		}
	}
	slices.SortFunc(s.Settings.Models, func(a, b sched.Spec) int { return strings.Compare(a.Name, b.Name) })
	s.capPinned(ctx, left)
	for name, why := range sched.Misfits(s.Settings) {
		s.Errors[name] = why
	}
	return s
}

// IsRemote reports whether a model's URL is on another machine.
func IsRemote(address string) bool {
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

// version is a hash that changes when a model's workers have to be restarted. Settings that can change while a worker
// runs are cleared first, so a new setting causes restarts unless it is added to that list.
func version(m config.Model) string {
	m.Aliases, m.Class, m.Memory, m.Leases, m.Expect = nil, "", nil, nil, ""
	m.Replicas, m.Hot, m.Pinned, m.UnloadAfter = 0, false, false, 0
	text, _ := json.Marshal(m) // strings and numbers always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

// reusable reports whether the earlier resolver of a pulled model, with its cached launch, can be used in place of a new
// one.
func reusable(earlier, fresh *Resolver) bool {
	return earlier != nil && earlier.model.Pulled && fresh.model.Pulled && version(earlier.model) == version(fresh.model) &&
		maps.Equal(earlier.budget, fresh.budget) && earlier.private == fresh.private
}
