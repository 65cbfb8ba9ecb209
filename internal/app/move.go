package app

import (
	"context"
	"errors"
	"fmt"

	"drayman/internal/store"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
	"drayman/internal/tools/move"
)

// Move brings the state folder's work into the database that `store` names.
func (k Keeping) Move(ctx context.Context, dryRun bool, p progress.Reporter) (move.Report, error) {
	if k.Store.URL == "" {
		return move.Report{}, errors.New("the configuration names no database to move to: add `store: postgres://USER@HOST/DATABASE`, or name another file with -f")
	} else if !hasDatabase(k.StateDir) {
		return move.Report{}, fmt.Errorf("%s has no %s, so there is nothing to move; name the node's state folder with --state-dir", k.StateDir, store.FileName)
	}
	lock, err := lockState(k.StateDir)
	if errors.Is(err, errLocked) {
		return move.Report{}, fmt.Errorf("a drayman is serving from %s, or measuring there; stop it, move, and start it again", k.StateDir)
	} else if err != nil {
		return move.Report{}, err
	}
	defer lock.Close()
	db, err := k.Open(ctx)
	if err != nil {
		return move.Report{}, err
	}
	defer db.Close()
	return move.Run(ctx, move.Options{StateDir: k.StateDir, To: db, DryRun: dryRun, Progress: p})
}

// tellUnmoved warns of work that the node had before `store` was set, as soon as the database can say.
func (s *server) tellUnmoved(ctx context.Context, stateDir string) {
	if s.local.Fault() != nil {
		return
	}
	found, err := move.Unmoved(ctx, stateDir, s.reader, s.shared)
	for store.Down(err) && sleep.For(ctx, recheckEvery) {
		if err = s.shared.PingContext(ctx); err == nil {
			found, err = move.Unmoved(ctx, stateDir, s.reader, s.shared)
		}
	}
	if found != "" {
		s.log.Warn("the state folder holds work that is neither run nor shown while `store` is set; stop this node and run `drayman store move`", "found", found)
	} else if err != nil && ctx.Err() == nil {
		s.log.Warn("cannot tell whether the state folder holds work for `drayman store move`", "error", err)
	}
}
