package statedir

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"drayman/internal/config"
	"drayman/internal/store"
)

// OpenDB opens the state folder's database for a tool, which may share it with a running server.
func OpenDB(ctx context.Context, dir string) (*sql.DB, error) {
	if err := create(dir); err != nil {
		return nil, err
	}
	return store.Open(ctx, dir)
}

// HasDB reports whether the folder has a SQLite database.
func HasDB(stateDir string) bool {
	_, err := os.Stat(filepath.Join(stateDir, store.FileName))
	return !errors.Is(err, fs.ErrNotExist)
}

// OpenExistingDB opens the state folder's database, and returns nil rather than create one.
func OpenExistingDB(ctx context.Context, stateDir string) (*sql.DB, error) {
	if !HasDB(stateDir) {
		return nil, nil
	}
	return store.Open(ctx, stateDir)
}

// Storage says where durable work is kept: in PostgreSQL if Store names one, and else in the state folder.
type Storage struct {
	StateDir string
	Store    config.Store
}

// StorageOf returns the storage that a configuration names.
func StorageOf(cfg *config.Config) Storage { return Storage{cfg.StateDir, cfg.Store} }

// Open opens the database for a command. It fails at once if PostgreSQL is down, and not after the work is done.
func (k Storage) Open(ctx context.Context) (*sql.DB, error) {
	if k.Store.URL == "" {
		return OpenDB(ctx, k.StateDir)
	}
	db, err := store.Connect(k.Store.URL, k.Store.Password())
	if err != nil {
		return nil, err
	}
	if err := db.PingContext(ctx); err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}
