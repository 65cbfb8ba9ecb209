package app

import (
	"context"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/serve/node"
)

// attach returns the function by which the node introduces each ready worker to its engine.
func attach(store *checkpoint.Store) func(context.Context, *node.Plan, launch.Endpoint, *bool) ticket.Session {
	return func(ctx context.Context, p *node.Plan, e launch.Endpoint, restores *bool) ticket.Session {
		w := engine.Worker{Launch: p.Launch, LaunchID: p.Provisional, WeightsID: p.WeightsID, Endpoint: e, Restores: restores}
		if p.Checkpoints {
			w.Checkpoints, w.LaunchID = store, p.SlotsID
		}
		return catalog.For(p.Launch.Engine).Attach(ctx, w)
	}
}
