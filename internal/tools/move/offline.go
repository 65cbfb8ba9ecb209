package move

import (
	"context"
	"errors"
	"fmt"

	"drayman/internal/serve/statedir"
	"drayman/internal/store"
	"drayman/internal/text/progress"
)

// RunOffline locks the state folder, and moves its work into the database that `store` names.
// It fails if a server is running there.
func RunOffline(ctx context.Context, s statedir.Storage, dryRun bool, p progress.Reporter) (Report, error) {
	if s.Store.URL == "" {
		return Report{}, errors.New("the configuration names no database to move to: add `store: postgres://USER@HOST/DATABASE`, or name another file with -f")
	}
	if !statedir.HasDB(s.StateDir) {
		return Report{}, fmt.Errorf("%s has no %s, so there is nothing to move; name the node's state folder with --state-dir", s.StateDir, store.FileName)
	}
	lock, err := statedir.LockOffline(s.StateDir, "move")
	if err != nil {
		return Report{}, err
	}
	defer lock.Close()
	db, err := s.Open(ctx)
	if err != nil {
		return Report{}, err
	}
	defer db.Close()
	return Run(ctx, Options{StateDir: s.StateDir, To: db, DryRun: dryRun, Progress: p})
}
