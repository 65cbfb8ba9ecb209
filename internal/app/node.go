package app

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/builds"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/serve/node"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/trace"
)

// recordArrivals records requests for `drayman simulate`, until the returned function is called.
func recordArrivals(stateDir string, log *slog.Logger) (*trace.Recorder, func()) {
	recorder := trace.NewRecorder(stateDir, log)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { recorder.Run(ctx); close(done) }()
	return recorder, func() { cancel(); <-done }
}

// attach returns the function with which the node opens an engine session on each worker that becomes ready.
func attach(store *checkpoint.Store) func(context.Context, *node.Plan, launch.Endpoint, *bool) ticket.Session {
	return func(ctx context.Context, p *node.Plan, e launch.Endpoint, restores *bool) ticket.Session {
		w := engine.Worker{Launch: p.Launch, LaunchID: p.Provisional, WeightsID: p.WeightsID, Endpoint: e, Restores: restores}
		if p.Checkpoints {
			w.Checkpoints, w.LaunchID = store, p.SlotsID
		}
		return catalog.For(p.Launch.Engine).Attach(ctx, w)
	}
}

func cachePolicy(cfg *config.Config) checkpoint.Policy {
	owners := []string{cfg.CacheOwner("")}
	for name := range cfg.Keys {
		owners = append(owners, cfg.CacheOwner(name))
	}
	return checkpoint.Policy{Lifetime: cfg.KeepPromptCaches, Owners: owners}
}

// resolveEnv is what the server's models are resolved against.
func (s *server) resolveEnv() resolve.Env {
	return resolve.Env{
		Machine: s.machine, Library: s.library, Digests: s.digests, Engines: s.engines, MirroredRecipes: s.shared != nil,
		Verify: func(ctx context.Context, m config.Model, l *launch.Launch) error {
			return s.inspector().Verify(ctx, s.config.Load().Path, m, l)
		},
	}
}

// installEngines installs what the models need, without waiting for a request, and then warns of builds that are slow.
func (s *server) installEngines(ctx context.Context, cfg *config.Config) {
	for _, p := range []*install.Project{install.Llama, install.Whisper} {
		if !slices.ContainsFunc(slices.Collect(maps.Values(cfg.Models)), func(m config.Model) bool { return builds.AutoInstalled(m) == p && !m.Incidental() }) {
			continue
		}
		_, missing := p.Find(cfg.DataDir, "")
		err := s.engines.Ensure(ctx, p)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			s.log.Error("an engine is missing; the next request for one of its models tries again", "error", err)
		case missing != nil: // the models' kinds and sizes can be worked out now
			s.applying.Lock()
			s.apply(ctx, s.config.Load())
			s.applying.Unlock()
		}
	}
	for _, advice := range builds.Warnings(ctx, cfg) {
		if ctx.Err() == nil {
			s.log.Warn(advice)
		}
	}
}
