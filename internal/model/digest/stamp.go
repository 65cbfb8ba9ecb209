package digest

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Stamp identifies one version of one file. Every write updates the ctime, which a program cannot set back.
type Stamp struct {
	Device, Inode    uint64
	Size             int64
	MtimeNs, CtimeNs int64
}

// Stat returns the stamp of a regular file.
func Stat(path string) (Stamp, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Stamp{}, err
	}
	if !info.Mode().IsRegular() {
		return Stamp{}, &fs.PathError{Op: "hash", Path: path, Err: errors.New("it is not a regular file")}
	}
	return stampOf(info), nil
}

// stampOf takes what package os has said of a file.
func stampOf(info fs.FileInfo) Stamp {
	sys := info.Sys().(*syscall.Stat_t)
	device, changed := deviceAndChange(sys)
	return Stamp{Device: device, Inode: sys.Ino, Size: info.Size(), MtimeNs: info.ModTime().UnixNano(), CtimeNs: changed.Nano()}
}

// unsettled returns how long to wait before hashing, because until then another write could get the same timestamps.
// File systems take them from a coarse clock, and some keep only even seconds.
func (s Stamp) unsettled(now time.Time) time.Duration {
	tick := 25 * time.Millisecond
	if s.CtimeNs%int64(time.Second) == 0 {
		tick += 2 * time.Second
	}
	return min(time.Unix(0, s.CtimeNs).Add(tick).Sub(now), tick)
}

// lasting reports whether the stamp can be trusted after a remount. Reproducible container images give every file a
// time near 1970, and the next image may get the same device number.
func (s Stamp) lasting() bool { return time.Unix(0, s.CtimeNs).Year() > 2000 }

// Within returns the path by which this process reaches a file under another root, such as /proc/PID/root. Joining the
// two is not enough, because the kernel would follow an absolute symlink out of that root.
func Within(root, name string) (string, error) {
	const maxLinks = 40
	at, rest := "/", name
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(at, part)
		if next == "/" || next == at {
			at = next
			continue
		}
		target, err := os.Readlink(filepath.Join(root, next))
		switch {
		case errors.Is(err, syscall.EINVAL): // it is no link
			at = next
			continue
		case err != nil:
			return "", &fs.PathError{Op: "open", Path: name, Err: errors.Unwrap(err)}
		case links == maxLinks:
			return "", &fs.PathError{Op: "open", Path: name, Err: syscall.ELOOP}
		case path.IsAbs(target):
			at = "/"
		}
		links, rest = links+1, target+"/"+rest
	}
	return filepath.Join(root, at), nil
}
