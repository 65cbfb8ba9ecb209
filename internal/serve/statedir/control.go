package statedir

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"drayman/internal/engine/worker"
)

// ControlListener is the control socket. It can be opened again elsewhere when its file has been deleted, so that
// commands still reach the server.
type ControlListener struct {
	stateDir string
	accepted chan net.Conn
	closed   chan struct{}

	mu     sync.Mutex
	socket *net.UnixListener // nil once closed
	file   os.FileInfo
}

// ListenControl opens the folder's control socket. The caller holds the folder's lock.
func ListenControl(stateDir string) (*ControlListener, error) {
	c := &ControlListener{stateDir: stateDir, accepted: make(chan net.Conn), closed: make(chan struct{})}
	return c, c.listen()
}

// listen replaces the socket with a new one. Once the listener is shared, the caller must hold c.mu.
func (c *ControlListener) listen() error {
	socket, err := Listen(c.stateDir, ControlSocket)
	if err != nil {
		return err
	}
	socket.SetUnlinkOnClose(false) // by then the path may be another server's
	c.closeSocket()
	c.socket = socket
	c.file, _ = os.Lstat(socket.Addr().String()) // without it, the socket counts as lost
	go c.accept(socket)
	return nil
}

func (c *ControlListener) accept(socket net.Listener) {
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

// closeSocket closes the socket and removes its file. The caller holds c.mu.
func (c *ControlListener) closeSocket() {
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

// renew opens the socket again if its file is gone, unless another server listens there by now.
func (c *ControlListener) renew() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	path, err := worker.FindSocket(c.stateDir, ControlSocket)
	if err != nil || c.socket == nil || isFile(path, c.file) {
		return err
	}
	if conn, err := net.Dial("unix", path); err == nil {
		return conn.Close()
	}
	return c.listen()
}

func (c *ControlListener) Accept() (net.Conn, error) {
	select {
	case conn := <-c.accepted:
		return conn, nil
	case <-c.closed:
		return nil, net.ErrClosed
	}
}

func (c *ControlListener) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket != nil {
		close(c.closed)
		c.closeSocket()
	}
	return nil
}

func (c *ControlListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: ControlSocket} }
