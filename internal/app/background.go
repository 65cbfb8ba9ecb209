package app

import (
	"context"
	"fmt"

	"drayman/internal/admin/daemon"
	"drayman/internal/config"
)

// replaceBackground has an idle background server make way for one that the user starts.
func (s *server) replaceBackground(ctx context.Context, cfg *config.Config) error {
	if s.Background {
		return nil
	}
	stopped, err := daemon.Folder{Dir: cfg.StateDir, Notes: s.Stderr}.MakeWay(ctx)
	if stopped && !cfg.Log.JSON {
		fmt.Fprintln(s.Stderr, "Stopped the idle background server; this one takes its place.")
	}
	return err
}
