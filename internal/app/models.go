package app

import (
	"context"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/job"
	"drayman/internal/serve/resolve"
	"drayman/internal/serve/statedir"
	"drayman/internal/store"
)

// Models returns the manager of a configuration's data folder, for a command.
func Models(cfg *config.Config) *datadir.Service {
	service := newService(func() *config.Config { return cfg })
	service.Paths = true
	return service
}

func newService(current func() *config.Config) *datadir.Service {
	return &datadir.Service{
		Config:  current,
		Serving: func() bool { return statedir.Serving(current().StateDir) },
		Plan:    resolve.EstimateIdle,
		Dial: func(stateDir string) datadir.Server {
			server, _ := admin.ConnectLocal(stateDir) // without a socket, its first call fails
			return server
		},
		Jobs: func(ctx context.Context, stateDir string) (map[string]int, error) {
			if cfg := current(); cfg.Store.URL != "" && stateDir == cfg.StateDir {
				db, err := statedir.StorageOf(cfg).Open(ctx)
				if err != nil {
					return nil, err
				}
				defer db.Close()
				return job.Unfinished(ctx, db)
			}
			if !statedir.HasDB(stateDir) {
				return nil, nil
			}
			db, err := store.ReadOnly(ctx, stateDir)
			if err != nil {
				return nil, err
			}
			defer db.Close()
			return job.Unfinished(ctx, db)
		},
	}
}
