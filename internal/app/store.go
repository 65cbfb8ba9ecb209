package app

import (
	"context"

	"drayman/internal/config"
	"drayman/internal/store"
)

// openStores opens what durable work is kept in, and returns how to close it.
func (s *server) openStores(_ context.Context, cfg *config.Config) (closeAll func(), err error) {
	if s.reader, err = store.Reader(cfg.StateDir); err != nil {
		return nil, err
	}
	return func() { s.reader.Close() }, nil
}
