// Package statedir manages a state folder: the lock that admits one scheduler at a time, the sockets through which
// commands reach that scheduler, and the database that holds jobs, recipes and results.
package statedir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ErrLocked means that a server or a measuring tool holds the state folder.
var ErrLocked = errors.New("another drayman is serving")

// Lock claims the state folder for one scheduler. The lock ends with the process, however that ends.
func Lock(dir string) (*flock.Flock, error) {
	if err := create(dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	switch got, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock the state folder: %w; choose another with --state-dir", err)
	case !got:
		return nil, fmt.Errorf("%w from %s, or measuring there; see it with `drayman ps`, end it with `drayman stop`, or give this one its own --state-dir", ErrLocked, dir)
	}
	return lock, nil
}

func create(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("create the state folder: %w; choose another with --state-dir", err)
	}
	return nil
}

// Locked reports whether a server or a measuring tool holds the folder. It creates a folder that does not exist.
func Locked(dir string) (bool, error) {
	lock, err := Lock(dir)
	if errors.Is(err, ErrLocked) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, lock.Close()
}

// LockOffline locks the folder for a command that cannot run beside a server. The verb names the command in the error.
func LockOffline(dir, verb string) (*flock.Flock, error) {
	lock, err := Lock(dir)
	if errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("a drayman is serving from %s, or measuring there; stop it, %s, and start it again", dir, verb)
	}
	return lock, err
}
