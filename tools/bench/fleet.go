package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"drayman/internal/store"
	"drayman/internal/store/pgtest"
)

// withPostgres runs a case on a server whose commits wait for the disk.
func (h *harness) withPostgres(run func(*pgtest.Server) error, settings ...string) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	postgres, err := pgtest.Start(pgtest.Options{Durable: true, Settings: settings})
	if errors.Is(err, pgtest.ErrAbsent) {
		return h.keep(result{Server: drayman, Skipped: err.Error()})
	} else if err != nil {
		return err
	}
	defer postgres.Close()
	return run(postgres)
}

func freshDatabase(postgres *pgtest.Server) (url string, db *sql.DB, err error) {
	url, err = postgres.NewDatabase()
	if err == nil {
		db, err = store.Connect(url, "")
	}
	return url, db, err
}

// fleetNode returns once the node answers at the path ready.
func (h *harness) fleetNode(ctx context.Context, name, database string, models object, ready string) (*server, error) {
	s, err := h.newServer(name)
	if err != nil {
		return nil, err
	}
	config := h.draymanConfig(s, setup{})
	config["store"], config["fleet"], config["models"] = database, object{"node": name}, models
	path, err := s.writeConfig(config)
	if err == nil {
		err = s.spawn(ctx, s.command([]string{h.drayman, "serve", "-f", path}), ready)
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("start node %s: %w", name, err)
	}
	return s, nil
}
