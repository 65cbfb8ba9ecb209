package client

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
)

// heldSocket keeps the way to a unix socket open, so that its server can be reached after its path has been deleted.
type heldSocket struct {
	mu       sync.Mutex
	file     *os.File // nil until the first connection
	released bool
}

var heldSockets sync.Map // by path

// HoldSocket has calls to a socket go on working if its path is deleted after the first of them, until
// ReleaseSocket. Only Linux allows that.
func HoldSocket(path string) { heldSockets.Store(path, &heldSocket{}) }

// ReleaseSocket undoes HoldSocket.
func ReleaseSocket(path string) {
	if found, ok := heldSockets.LoadAndDelete(path); ok {
		held := found.(*heldSocket)
		held.mu.Lock()
		defer held.mu.Unlock()
		held.file.Close()
		held.file, held.released = nil, true
	}
}

// dialSocket prefers the socket that is held, since its path may be another server's by now.
func dialSocket(ctx context.Context, d *net.Dialer, path string) (net.Conn, error) {
	found, ok := heldSockets.Load(path)
	if !ok {
		return d.DialContext(ctx, "unix", path)
	}
	held := found.(*heldSocket)
	held.mu.Lock()
	defer held.mu.Unlock() // connecting to a unix socket never waits
	if held.file != nil {
		if c, err := d.DialContext(ctx, "unix", fmt.Sprint("/proc/self/fd/", held.file.Fd())); err == nil {
			return c, nil
		}
	}
	c, err := d.DialContext(ctx, "unix", path)
	if err == nil && !held.released {
		held.file.Close()
		held.file = openSocketFile(path)
	}
	return c, err
}
