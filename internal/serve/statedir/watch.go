package statedir

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/store"
	"drayman/internal/sys/sleep"
)

const watchInterval = time.Second

// Claim is a server's hold on its state folder.
type Claim struct {
	dir  string
	lock *flock.Flock
}

// Acquire locks the folder for a server. The caller calls Release when it has stopped.
func Acquire(dir string) (*Claim, error) {
	lock, err := Lock(dir)
	return &Claim{dir: dir, lock: lock}, err
}

// Release unlocks the folder. Watch must have returned.
func (c *Claim) Release() { c.lock.Close() }

// Watch logs each change in the folder's health until ctx ends, and recreates the lock file and the control socket if
// they are deleted. It never recreates the folder itself, since somebody may be about to restore or remount it.
func (c *Claim) Watch(ctx context.Context, db *store.Local, control *ControlListener, log *slog.Logger) {
	var last error
	for {
		health := db.Health()
		switch {
		case errors.Is(health, last):
			// Repairs wait until two checks agree, so that they do not race with a deletion that is still running.
			c.renewLock(db)
			if err := control.renew(); err != nil {
				log.Debug("the control socket cannot be opened again", "error", err)
			}
		case health != nil:
			log.Error(health.Error(), "state_dir", c.dir)
		default:
			log.Info("the state folder is in order again, and jobs go on", "state_dir", c.dir)
		}
		last = health
		if !sleep.For(ctx, watchInterval) {
			return
		}
	}
}

// renewLock locks the folder again if its lock file was deleted. Otherwise a second server could run the same jobs.
func (c *Claim) renewLock(db *store.Local) {
	held, err := c.lock.Stat()
	if err != nil || isFile(c.lock.Path(), held) || db.Fault() != nil {
		return
	}
	if lock, err := Lock(c.dir); err == nil {
		c.lock.Close()
		c.lock = lock
	}
}
