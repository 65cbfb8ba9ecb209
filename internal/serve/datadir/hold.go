package datadir

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/config"
)

// A server holds a pulled model's lock in shared mode from checking a job until the job is stored. A removal holds it
// exclusively from counting the jobs until the servers have dropped the model. So either the removal sees the job, or
// the job finds the model gone. If the lock cannot be made, as on a full or read-only disk, both go on without it.

// Hold keeps a pulled model from being removed until release is called. It first waits for a removal that is under
// way, so check afterwards that the model is still there.
func Hold(ctx context.Context, cfg *config.Config, model string) (release func(), err error) {
	m := cfg.Models[model]
	if !m.Pulled {
		return func() {}, nil
	}
	lock := removalLock(cfg, m)
	held, _ := lock.TryRLockContext(ctx, 10*time.Millisecond)
	if !held {
		return func() {}, ctx.Err()
	}
	return func() { lock.Close() }, nil
}

// lockForRemoval makes Hold wait until unlock is called. It fails if the model is held.
func lockForRemoval(cfg *config.Config, m config.Model) (unlock func(), err error) {
	lock := removalLock(cfg, m)
	locked, err := lock.TryLock()
	if !locked && err == nil {
		return nil, inUse(m.Name, "a job for it is being submitted; try again when it is idle")
	}
	return func() { lock.Close() }, nil
}

func removalLock(cfg *config.Config, m config.Model) *flock.Flock {
	path := usagePath(cfg, m) + ".lock"
	_ = os.MkdirAll(filepath.Dir(path), 0o755) // if this fails, so does the lock
	return flock.New(path, flock.SetPermissions(0o644))
}
