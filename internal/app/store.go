package app

import (
	"context"
	"fmt"
	"sync"

	"drayman/internal/config"
	"drayman/internal/serve/recipe"
	"drayman/internal/store"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/move"
)

// openStores opens what durable work is kept in, and returns how to close it.
func (s *server) openStores(ctx context.Context, cfg *config.Config) (closeAll func(), err error) {
	if cfg.Store.URL == "" {
		return func() {}, nil
	}
	s.shared, err = store.Connect(cfg.Store.URL, cfg.Store.Password())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.At("store"), err)
	}
	ctx, stop := context.WithCancel(ctx)
	var following sync.WaitGroup
	closeAll = func() { stop(); following.Wait(); s.shared.Close() }
	renew := recipe.Mirror(cfg.StateDir).Updater(s.shared)
	switch err := renew(ctx); {
	case store.Refused(err):
		closeAll()
		return nil, fmt.Errorf("%s: %w", cfg.At("store"), err)
	case store.Down(err):
		s.log.Warn("live requests are served, and durable work waits for the database", "error", err)
	default:
		s.log.Info("durable work is kept in " + store.Name(s.shared))
	}
	following.Go(func() { s.warnOfUnmovedWork(ctx, cfg.StateDir) })
	following.Go(func() { s.followRecipes(ctx, renew) })
	return closeAll, nil
}

// followRecipes keeps the mirror of the recipes up to date. It does not log that the database is down, since other parts
// do.
func (s *server) followRecipes(ctx context.Context, renew func(context.Context) error) {
	for logged := ""; sleep.For(ctx, recheckEvery); {
		if err := renew(ctx); err != nil && ctx.Err() == nil && (!store.Down(err) || store.Refused(err)) && err.Error() != logged {
			logged = err.Error()
			s.log.Warn("the recipes that were last read stay in force", "error", err)
		}
	}
}

// warnOfUnmovedWork warns of work that the node had before `store` was set, as soon as the database can say.
func (s *server) warnOfUnmovedWork(ctx context.Context, stateDir string) {
	if s.local.Fault() != nil {
		return
	}
	found, err := move.Unmoved(ctx, stateDir, s.reader, s.shared)
	for store.Down(err) && sleep.For(ctx, recheckEvery) {
		err = s.shared.PingContext(ctx)
		if err == nil {
			found, err = move.Unmoved(ctx, stateDir, s.reader, s.shared)
		}
	}
	if found != "" {
		s.log.Warn("the state folder holds work that is neither run nor shown while `store` is set; stop this node and run `drayman store move`", "found", found)
	} else if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot tell whether the state folder holds work for `drayman store move`", "error", err)
	}
}
