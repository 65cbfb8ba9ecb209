package app

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/client"
	"drayman/internal/launch"
	"drayman/internal/store"
	"drayman/internal/worker"
)

const controlSocket = "control"

var errLocked = errors.New("another drayman is serving")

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
		return nil, fmt.Errorf("%w from %s, or measuring there; see it with `drayman ps`, or give this one its own --state-dir", errLocked, dir)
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
func listenPrivate(stateDir, name string) (net.Listener, error) {
	path, err := worker.SocketPath(stateDir, name)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return net.Listen("unix", path)
}

// listenPublic opens the API's port, and returns the URL at which this machine reaches it.
func listenPublic(address string) (net.Listener, string, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, "", fmt.Errorf("%s is taken by another program; choose another address with --listen or `listen`", address)
	} else if err != nil {
		return nil, "", fmt.Errorf("%w; choose another address with --listen or `listen`", err)
	}
	bound := *listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		bound.IP = net.IPv4(127, 0, 0, 1)
	}
	return listener, "http://" + bound.String(), nil
}

// ConnectLocal returns a client for the server that holds the state folder.
func ConnectLocal(stateDir string) (admin.Client, error) {
	socket, err := worker.SocketPath(stateDir, controlSocket)
	return admin.Client{
		Endpoint: launch.Endpoint{URL: "http://drayman", Socket: socket},
		Absent: func(cause error) error {
			if !errors.Is(cause, os.ErrNotExist) && !errors.Is(cause, syscall.ECONNREFUSED) {
				return fmt.Errorf("cannot reach the server of %s: %w", stateDir, cause)
			}
			return fmt.Errorf("no server is running from %s; start one with `drayman serve`, or name another with -f, --state-dir or --server", stateDir)
		},
	}, err
}

// knock returns nil if a server listens at a client's control socket.
func knock(server admin.Client) error {
	conn, err := net.Dial("unix", server.Endpoint.Socket)
	if err == nil {
		conn.Close()
	}
	return err
}

// ConnectURL returns a client for the server at an address.
func ConnectURL(address string) (admin.Client, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	if u, err := url.Parse(address); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return admin.Client{}, fmt.Errorf("--server takes a URL such as http://127.0.0.1:8090, not %q", address)
	}
	authorities, err := readAuthorities(os.Getenv(caVar))
	if err != nil {
		return admin.Client{}, fmt.Errorf("$%s: %w", caVar, err)
	}
	client.Trust(authorities)
	address = strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1")
	return admin.Client{
		Endpoint: launch.Endpoint{URL: address, Token: os.Getenv(api.KeyVar)},
		Absent: func(cause error) error {
			return fmt.Errorf("cannot reach %s: %w; %s", address, cause, unreachable(cause))
		},
	}, nil
}
