package app

import (
	"context"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"drayman/internal/admin/check"
	"drayman/internal/api/certs"
	"drayman/internal/config"
	"drayman/internal/serve/datadir"
	"drayman/internal/sys/sleep"
)

// recheckEvery is how often the stored recipes, and a model that lacks its engine or its files, are looked at again.
const recheckEvery = 2 * time.Second

// apply adds the pulled models to a configuration, and activates the result. The caller holds s.applying.
func (s *server) apply(ctx context.Context, cfg *config.Config) {
	s.activate(ctx, s.withPulled(cfg))
}

// activate resolves a configuration that withPulled has built, and gives it to the node. The caller holds s.applying.
func (s *server) activate(ctx context.Context, cfg *config.Config) {
	setup := s.resolveEnv().Update(ctx, cfg, s.setup)
	for _, name := range slices.Sorted(maps.Keys(setup.Errors)) {
		if m := cfg.Models[name]; m.Incidental() || m.Pulled && s.setup.Errors[name] != nil {
			continue
		}
		s.log.Warn("this model cannot be loaded", "model", name, "at", cfg.At("models", name), "error", setup.Errors[name])
	}
	for _, warning := range check.Warnings(cfg, s.machine, setup) {
		s.log.Warn(warning)
	}
	s.setup = setup
	// Tools' guests are not counted: each has a new name, and would leave its series in Prometheus.
	s.meters.Keep(slices.Collect(maps.Keys(cfg.Models)), slices.Collect(maps.Keys(cfg.Classes)))
	s.supervisor.Withhold(cfg.SecretVars())
	// It fails only once the node has stopped, when there is nothing left to configure.
	if s.configure(ctx) == nil {
		s.config.Store(cfg)
	}
	if err := datadir.Publish(cfg); err != nil {
		s.log.Debug("cannot record this server's models in the data folder", "error", err)
	}
	// Reading model headers leaves garbage that an idle server would otherwise hold for minutes.
	debug.FreeOSMemory()
}

// reload applies a changed file. If the file has an error, the last good configuration stays in use.
func (s *server) reload(ctx context.Context, next *config.Config, err error) {
	s.applying.Lock()
	defer s.applying.Unlock()
	s.notifyReloading()
	defer func() {
		if ctx.Err() == nil {
			s.notifyReady()
		}
	}()
	if err == nil {
		next, err = s.withFlags(next)
	}
	current := s.config.Load()
	if err == nil {
		// The port stays open as it is, so the new file has to protect that address.
		err = next.CheckListen(current.Listen)
	}
	if err == nil {
		if (next.TLS.Cert == "") != (current.TLS.Cert == "") || next.Log.JSON != current.Log.JSON {
			s.log.Warn("turning `tls` on or off, and a change to the log's `format`, take effect at the next start")
			next.Log.JSON = current.Log.JSON
			if next.TLS.Cert == "" || current.TLS.Cert == "" {
				next.TLS.Cert, next.TLS.Key = current.TLS.Cert, current.TLS.Key
			}
		}
		err = s.tls.Load(next.TLS, s.log)
	}
	if err != nil {
		s.configError.Store(new(err.Error()))
		s.log.Error("the configuration was not reloaded; the last good one stays in force", "error", err)
		return
	}
	if next.Listen != current.Listen || next.StateDir != current.StateDir || next.DataDir != current.DataDir ||
		next.CheckpointLimit != current.CheckpointLimit {
		s.log.Warn("changes to `listen`, `state_dir`, `data_dir` and `checkpoint_limit` take effect at the next start")
		next.Listen, next.StateDir, next.DataDir = current.Listen, current.StateDir, current.DataDir
		next.CheckpointLimit = current.CheckpointLimit
	}
	if next.Store != current.Store {
		s.log.Warn("the change to `store` needs a restart; until then work is kept where it was")
		next.Store = current.Store
	}
	s.checkpoints.SetPolicy(cachePolicy(next))
	s.apply(ctx, next)
	s.configError.Store(nil)
	s.meters.reloaded.Store(new(time.Now()))
	s.log.Info("configuration reloaded", "models", len(next.Models))
}

// recheck regularly applies what has changed on the disk: a pulled model, an installed engine, a file that was missing,
// or a stored recipe. It also removes the prompt caches that have expired.
func (s *server) recheck(ctx context.Context) {
	var estimated *config.Config
	for sleep.For(ctx, recheckEvery) {
		s.checkpoints.Expire()
		s.applying.Lock()
		if s.pulledChanged() {
			s.applyPulled(ctx)
		}
		setup := s.setup
		s.applying.Unlock()
		planned := setup.PlanDeferred(ctx)
		s.applying.Lock()
		if s.setup.RecipesChanged(ctx, s.db) {
			s.apply(ctx, s.config.Load())
			s.log.Info("recipes were read again", "served", s.setup.Recipes())
		} else if planned || s.setup.Recovered(ctx) {
			s.apply(ctx, s.config.Load())
		}
		s.applying.Unlock()
		if cfg := s.config.Load(); cfg != estimated {
			estimated = cfg
			s.prepareList(ctx, cfg)
		}
	}
}

// watchTLS loads renewed TLS files until ctx ends.
func (s *server) watchTLS(ctx context.Context) {
	files := func() config.TLS { return s.config.Load().TLS }
	certs.Watch(ctx, files, func() error {
		s.applying.Lock()
		defer s.applying.Unlock()
		return s.tls.Load(files(), s.log)
	}, s.log)
}
