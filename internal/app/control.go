package app

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"drayman/internal/engine/worker"
)

// controlListener is the control socket. It can be opened again elsewhere when its file has been deleted, so that
// commands still reach the server.
type controlListener struct {
	stateDir string
	accepted chan net.Conn
	closed   chan struct{}

	mu     sync.Mutex
	socket *net.UnixListener // nil once closed
	file   os.FileInfo
}

func listenControl(stateDir string) (*controlListener, error) {
	c := &controlListener{stateDir: stateDir, accepted: make(chan net.Conn), closed: make(chan struct{})}
	return c, c.listen()
}

// listen needs the lock, except at the start.
func (c *controlListener) listen() error {
	socket, err := listenPrivate(c.stateDir, controlSocket)
	if err != nil {
		return err
	}
	socket.SetUnlinkOnClose(false) // by then the path may be another server's
	c.drop()
	c.socket = socket
	c.file, _ = os.Lstat(socket.Addr().String()) // without it, the socket counts as lost
	go c.pass(socket)
	return nil
}

func (c *controlListener) pass(socket net.Listener) {
	for {
		conn, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // as when the process is out of descriptors
			continue
		}
		select {
		case c.accepted <- conn:
		case <-c.closed:
			conn.Close()
		}
	}
}

// drop closes the socket. It needs the lock.
func (c *controlListener) drop() {
	if c.socket == nil {
		return
	}
	if path := c.socket.Addr().String(); isFile(path, c.file) {
		_ = os.Remove(path) // the next start removes a stale one
	}
	c.socket.Close()
	c.socket = nil
}

// isFile reports whether a path still leads to the file that it did.
func isFile(path string, was os.FileInfo) bool {
	now, err := os.Lstat(path)
	return err == nil && was != nil && os.SameFile(was, now)
}

// renew opens the socket again if commands would not find it, unless they would find another server.
func (c *controlListener) renew() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	path, err := worker.FindSocket(c.stateDir, controlSocket)
	if err != nil || c.socket == nil || isFile(path, c.file) {
		return err
	}
	if conn, err := net.Dial("unix", path); err == nil {
		return conn.Close()
	}
	return c.listen()
}

func (c *controlListener) Accept() (net.Conn, error) {
	select {
	case conn := <-c.accepted:
		return conn, nil
	case <-c.closed:
		return nil, net.ErrClosed
	}
}

func (c *controlListener) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil {
		close(c.closed)
		c.drop()
	}
	return nil
}

func (c *controlListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: controlSocket} }
