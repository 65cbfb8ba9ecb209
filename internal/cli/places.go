package cli

import (
	"cmp"
	"context"
	"database/sql"
	"path/filepath"

	"drayman/internal/admin"
	"drayman/internal/app"
	"drayman/internal/config"
	"drayman/internal/serve/statedir"
	"drayman/internal/tools/rig/lend"
)

// What -f, --state-dir and --server lead to.

// paths returns the configuration file and --state-dir as an absolute path. Either may be "".
func (e *env) paths() (file, stateDir string, err error) {
	file, err = config.Find(e.file)
	if err == nil {
		stateDir, err = e.stateFlag()
	}
	return file, stateDir, err
}

// config loads the configuration without its secrets, and applies --state-dir.
func (e *env) config() (*config.Config, error) {
	path, stateDir, err := e.paths()
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadWithoutSecrets(path)
	if err != nil {
		return nil, err
	}
	cfg.StateDir = cmp.Or(stateDir, cfg.StateDir)
	return cfg, nil
}

// storage says where durable work is, even if the rest of the configuration is wrong.
func (e *env) storage() (where statedir.Storage, err error) {
	path, err := config.Find(e.file)
	if err == nil {
		where.StateDir, err = e.stateFolder()
	}
	if err == nil {
		where.Store, err = config.LoadStore(path)
	}
	return where, err
}

// openStore opens the database of results, recipes and campaigns.
func (e *env) openStore(ctx context.Context) (*sql.DB, error) {
	where, err := e.storage()
	if err != nil {
		return nil, err
	}
	return where.Open(ctx)
}

// lend returns a lender on the server of --server or of the state folder. The caller closes it.
func (e *env) lend() (l *lend.Lender, err error) {
	o := app.LendOptions{Server: e.server, Stderr: e.stderr, Version: currentVersion().Version}
	o.ConfigPath, o.StateDir, err = e.paths()
	if err != nil {
		return nil, err
	}
	l, err = app.Lend(o)
	if err != nil && e.server != "" {
		return nil, wrongUse{err}
	}
	return l, err
}

func (e *env) connect() (admin.Client, error) {
	if e.server != "" {
		server, err := admin.ConnectURL(e.server)
		if err != nil {
			return server, wrongUse{err}
		}
		return server, nil
	}
	stateDir, err := e.stateFolder()
	if err != nil {
		return admin.Client{}, err
	}
	return admin.ConnectLocal(stateDir)
}

// stateFolder is that of --state-dir, or else that of the file.
func (e *env) stateFolder() (string, error) {
	stateDir, err := e.stateFlag()
	if err == nil && stateDir == "" {
		stateDir, _, err = e.dirs()
	}
	return stateDir, err
}

// stateFlag returns --state-dir as an absolute path, or "".
func (e *env) stateFlag() (string, error) {
	if e.stateDir == "" {
		return "", nil
	}
	return filepath.Abs(e.stateDir)
}

// dirs reads the folders from the file, even if the rest of it is wrong.
func (e *env) dirs() (stateDir, dataDir string, err error) {
	path, err := config.Find(e.file)
	if err != nil {
		return "", "", err
	}
	return config.LoadDirs(path)
}
