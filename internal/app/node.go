package app

import (
	"context"
	"log/slog"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/serve/node"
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
