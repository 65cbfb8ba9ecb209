package worker

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// A socket's path has room for 103 bytes on macOS, and 107 on Linux.
const (
	maxSocketFolder = 76
	maxSocketName   = 26
)

// SocketPath returns the path of the named unix socket of a state folder, ending in .sock. Every process
// gets the same answer. The socket's folder is private, and is created if the state folder exists.
func SocketPath(stateDir, name string) (string, error) {
	name = strings.TrimSuffix(name, ".sock") + ".sock"
	if len(name) > maxSocketName || name != filepath.Base(name) {
		return "", fmt.Errorf("%q cannot name a socket: use a plain name of at most %d bytes", name, maxSocketName)
	}
	folder, err := socketFolder(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return filepath.Join(stateDir, "sockets", name), nil // nothing can be listening
	}
	if err == nil {
		err = makePrivate(folder)
	}
	if err != nil {
		return "", fmt.Errorf("no folder for sockets: %w", err)
	}
	return filepath.Join(folder, name), nil
}

// socketFolder is inside the state folder, unless that lies too deep or has a comma, at which llama-server splits --host.
func socketFolder(stateDir string) (string, error) {
	dir, err := filepath.Abs(stateDir)
	if err != nil {
		return "", err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return "", err
	}
	if folder := filepath.Join(dir, "sockets"); len(folder) <= maxSocketFolder && !strings.Contains(folder, ",") {
		return folder, nil
	}
	// Not TMPDIR: it differs between a service and a shell, and may be long itself.
	sum := sha256.Sum256([]byte(dir))
	return fmt.Sprintf("/tmp/drayman-%x", sum[:12]), nil
}

// makePrivate makes sure that folder is a real folder that only its owner can enter, and that the owner is
// this user. Root may also use the folder of the user whose state folder holds it.
func makePrivate(folder string) error {
	if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	info, err := os.Lstat(folder)
	if err != nil {
		return err
	}
	parent, err := os.Stat(filepath.Dir(folder))
	if err != nil {
		return err
	}
	me := os.Geteuid()
	trusted := owner(info) == me || me == 0 && owner(info) == owner(parent)
	if !info.IsDir() || !trusted {
		return fmt.Errorf("%s is not a folder of this user; remove it, run as its owner, or choose another `state_dir`", folder)
	}
	if info.Mode().Perm() != 0o700 {
		return os.Chmod(folder, 0o700)
	}
	return nil
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
