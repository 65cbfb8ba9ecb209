package download

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

// Lock excludes other goroutines and processes that lock the same path, until unlock is called or
// the process dies. It makes the folder. A wait is shown on p, with the name of what is awaited.
func Lock(ctx context.Context, path, name string, p progress.Reporter) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	unlock, err = tryLock(path)
	if unlock != nil || err != nil {
		return unlock, err
	}
	task := p.Start("waiting for another download of "+name, 0, 0)
	defer func() { task.End(err) }()
	for unlock == nil && err == nil {
		if !sleep.For(ctx, 50*time.Millisecond) {
			return nil, ctx.Err()
		}
		unlock, err = tryLock(path)
	}
	return unlock, err
}

// ErrLocked is the answer of TryLock if another holds the lock.
var ErrLocked = errors.New("a download is at work on it; try again when that has finished")

// TryLock is Lock without the wait, for a path whose folder exists.
func TryLock(path string) (unlock func(), err error) {
	unlock, err = tryLock(path)
	if unlock == nil && err == nil {
		return nil, ErrLocked
	}
	return unlock, err
}

// tryLock returns no function if another holds the lock.
func tryLock(path string) (func(), error) {
	lock := flock.New(path, flock.SetPermissions(0o644))
	held, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", path, err)
	}
	if !held {
		return nil, nil
	}
	// A holder removes the file when it unlocks, so a lock on a file that is no longer at path is invalid.
	mine, _ := lock.Stat()
	named, _ := os.Stat(path)
	if !os.SameFile(mine, named) {
		return nil, lock.Unlock()
	}
	return func() {
		os.Remove(path)
		_ = lock.Unlock() // it ends with the process at the latest
	}, nil
}
