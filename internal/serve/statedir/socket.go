package statedir

import (
	"errors"
	"io/fs"
	"net"
	"os"

	"drayman/internal/engine/worker"
)

// ControlSocket is the name of the socket at which a server takes commands.
const ControlSocket = "control"

// Serving reports whether a server listens at the folder's control socket, or the socket is closed to this user.
func Serving(dir string) bool {
	err := dialControl(dir)
	return err == nil || errors.Is(err, errDenied)
}

// Reachable reports whether this user can connect to the folder's control socket.
func Reachable(dir string) bool { return dialControl(dir) == nil }

var errDenied = errors.New("the control socket is closed to this user")

func dialControl(dir string) error {
	path, err := worker.SocketPath(dir, ControlSocket)
	if err != nil {
		return err
	}
	conn, err := net.Dial("unix", path)
	if errors.Is(err, fs.ErrPermission) {
		return errDenied
	}
	if err == nil {
		conn.Close()
	}
	return err
}

// Listen opens a socket through which commands reach the server. Its folder is private, so it
// asks for no key. The caller holds the state folder's lock, so a socket that is there is stale.
func Listen(stateDir, name string) (*net.UnixListener, error) {
	path, err := worker.NewSocketPath(stateDir, name)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return net.ListenUnix("unix", &net.UnixAddr{Name: path})
}
