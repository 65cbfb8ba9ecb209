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

	"drayman/internal/sys/atomicfile"
)

// A socket's path has room for 103 bytes on macOS, and 107 on Linux.
const (
	maxSocketFolder = 76
	maxSocketName   = 26
)

// SocketPath returns the path at which the named unix socket of a state folder is, or else at which it would be made.
// Every process gets the same answer. The socket's folder is private, and is created if the state folder exists.
func SocketPath(stateDir, name string) (string, error) {
	if path, err := FindSocket(stateDir, name); path != "" || err != nil {
		return path, err
	}
	if _, err := os.Stat(stateDir); errors.Is(err, fs.ErrNotExist) {
		return filepath.Join(stateDir, "sockets", socketFile(name)), nil // nothing is listening
	}
	return NewSocketPath(stateDir, name)
}

// FindSocket returns the path of the named socket of a state folder, or "" if there is none.
func FindSocket(stateDir, name string) (string, error) {
	for _, folder := range socketFolders(stateDir) {
		path := filepath.Join(folder, socketFile(name))
		if _, err := os.Lstat(path); err == nil {
			return path, makePrivate(folder)
		}
	}
	return "", nil
}

// NewSocketPath returns the path at which to make the named socket of a state folder, in the first of its
// folders that exists or can be made.
func NewSocketPath(stateDir, name string) (_ string, err error) {
	name = socketFile(name)
	if len(name) > maxSocketName || name != filepath.Base(name) {
		return "", fmt.Errorf("%q cannot name a socket: use a plain name of at most %d bytes", name, maxSocketName)
	}
	for _, folder := range socketFolders(stateDir) {
		err = makePrivate(folder)
		if err == nil {
			return filepath.Join(folder, name), nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EROFS) && !atomicfile.NoSpace(err) {
			break
		}
	}
	return "", fmt.Errorf("no folder for sockets: %w", err)
}

func socketFile(name string) string { return strings.TrimSuffix(name, ".sock") + ".sock" }

// socketFolders returns the candidate folders for a state folder's sockets, in order of preference. The first is
// inside the state folder, unless that path is too long or has a comma, at which llama-server splits --host. The
// others also serve when the state folder has been deleted or its disk is full.
func socketFolders(stateDir string) (folders []string) {
	dir := realPath(stateDir)
	if folder := filepath.Join(dir, "sockets"); len(folder) <= maxSocketFolder && !strings.Contains(folder, ",") {
		folders = append(folders, folder)
	}
	// Not TMPDIR: it differs between a service and a shell, and may be long itself.
	name := fmt.Sprintf("drayman-%.12x", sha256.Sum256([]byte(dir)))
	return append(folders, "/tmp/"+name, "/dev/shm/"+name)
}

// realPath makes a path absolute, and follows the links in as much of it as exists.
func realPath(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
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
