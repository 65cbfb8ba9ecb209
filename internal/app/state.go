package app

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"drayman/internal/engine/worker"
	"drayman/internal/store"
)

const controlSocket = "control"

var (
	errLocked    = errors.New("another drayman is serving")
	errPortTaken = errors.New("is taken by another program")
)

// lockState claims the state folder for one scheduler. The lock ends with the process, however that ends.
func lockState(dir string) (*flock.Flock, error) {
	if err := makeState(dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	switch got, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock the state folder: %w; choose another with --state-dir", err)
	case !got:
		return nil, fmt.Errorf("%w from %s, or measuring there; see it with `drayman ps`, end it with `drayman stop`, or give this one its own --state-dir", errLocked, dir)
	}
	return lock, nil
}

// OpenStore opens the state folder's database for a tool, which may share it with a running server.
func OpenStore(ctx context.Context, dir string) (*sql.DB, error) {
	if err := makeState(dir); err != nil {
		return nil, err
	}
	return store.Open(ctx, dir)
}

func hasDatabase(stateDir string) bool {
	_, err := os.Stat(filepath.Join(stateDir, store.FileName))
	return !errors.Is(err, fs.ErrNotExist)
}

// openIfThere opens the state folder's database, and returns nil rather than create one.
func openIfThere(ctx context.Context, stateDir string) (*sql.DB, error) {
	if !hasDatabase(stateDir) {
		return nil, nil
	}
	return store.Open(ctx, stateDir)
}

func makeState(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return fmt.Errorf("create the state folder: %w; choose another with --state-dir", err)
	}
	return nil
}

// listenPrivate opens a socket through which commands reach the server. Its folder is private, so it
// asks for no key. The caller holds the state folder's lock, so a socket that is there is stale.
func listenPrivate(stateDir, name string) (*net.UnixListener, error) {
	path, err := worker.NewSocketPath(stateDir, name)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return net.ListenUnix("unix", &net.UnixAddr{Name: path})
}

// listenPublic opens the API's port, and returns the URL at which this machine reaches it.
func listenPublic(address string) (net.Listener, string, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, "", fmt.Errorf("%s %w; choose another address with --listen or `listen`", address, errPortTaken)
	} else if err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --listen or `listen`", err)
	}
	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return listener, "http://" + bound.String(), nil
}
