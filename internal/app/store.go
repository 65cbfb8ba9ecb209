package app

import (
	"context"
	"database/sql"
	"fmt"

	"drayman/internal/config"
	"drayman/internal/store"
)

// openStores opens what durable work is kept in, and returns how to close it.
func (s *server) openStores(ctx context.Context, cfg *config.Config) (closeAll func(), err error) {
	if s.reader, err = store.Reader(cfg.StateDir); err != nil {
		return nil, err
	}
	if cfg.Store.URL == "" {
		return func() { s.reader.Close() }, nil
	}
	if s.shared, err = connectStore(cfg); err != nil {
		s.reader.Close()
		return nil, err
	}
	closeAll = func() { s.shared.Close(); s.reader.Close() }
	if err := s.shared.PingContext(ctx); store.Refused(err) {
		closeAll()
		return nil, fmt.Errorf("%s: %w", cfg.At("store"), err)
	} else if err != nil {
		s.log.Warn("live requests are served, and durable work waits for the database", "error", err)
	}
	return closeAll, nil
}

// connectStore returns a pool on the database that `store` names, without reaching it yet.
func connectStore(cfg *config.Config) (*sql.DB, error) {
	db, err := store.Connect(cfg.Store.URL, cfg.Store.Password())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cfg.At("store"), err)
	}
	return db, nil
}
