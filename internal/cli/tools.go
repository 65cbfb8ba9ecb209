package cli

import (
	"context"
	"database/sql"

	"drayman/internal/app"
	"drayman/internal/config"
)

// config loads the configuration without its secrets, and applies --state-dir.
func (e *env) config() (*config.Config, error) {
	path, err := config.Find(e.file)
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadWithoutSecrets(path)
	if err != nil {
		return nil, err
	}
	stateDir, err := e.stateFlag()
	if stateDir != "" {
		cfg.StateDir = stateDir
	}
	return cfg, err
}

// keeping says where durable work is, even if the rest of the configuration is wrong.
func (e *env) keeping() (k app.Keeping, err error) {
	path, err := config.Find(e.file)
	if err == nil {
		k.StateDir, err = e.stateFolder()
	}
	if err == nil {
		k.Store, err = config.LoadStore(path)
	}
	return k, err
}

// store opens the database of results, recipes and campaigns.
func (e *env) store(ctx context.Context) (*sql.DB, error) {
	k, err := e.keeping()
	if err != nil {
		return nil, err
	}
	return k.Open(ctx)
}

// lend returns a lender on the server of --server or of the state folder. The caller closes it.
func (e *env) lend(ctx context.Context) (l *app.Lender, err error) {
	o := app.LendOptions{Server: e.server, Stderr: e.stderr, Version: currentVersion().Version}
	if o.ConfigPath, err = config.Find(e.file); err != nil {
		return nil, err
	}
	if o.StateDir, err = e.stateFlag(); err != nil {
		return nil, err
	}
	if l, err = app.Lend(ctx, o); err != nil && e.server != "" {
		return nil, wrongUse{err}
	}
	return l, err
}
