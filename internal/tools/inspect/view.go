package inspect

import (
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"drayman/internal/model/digest"
)

// view is the file system as a process sees it.
type view struct {
	root string // empty if it is the caller's own
	dir  string // the working folder
	// jail is the prefix that /proc adds to the paths of a process in a chroot.
	jail string
}

// inner turns a path that /proc shows into the process's own.
func (v view) inner(shown string) string {
	if below, ok := strings.CutPrefix(shown+"/", v.jail+"/"); ok && v.jail != "" {
		return path.Join("/", below)
	}
	return shown
}

func (v view) abs(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", v.dir, name)
}

// reach returns the path by which this process can open a file of the view.
func (v view) reach(name string) (string, error) {
	if v.root == "" {
		return v.abs(name), nil
	}
	return digest.Within(v.root, v.abs(name))
}

// resolve returns the name of a file as /proc would show it, with its links followed.
func (v view) resolve(name string) string {
	real, err := v.reach(name)
	if v.root == "" {
		real, err = filepath.EvalSymlinks(real)
	}
	if err != nil {
		return v.abs(name)
	}
	return strings.TrimPrefix(real, v.root)
}

// relinked reports whether any symbolic link in a file's path was created after
// since.
func (v view) relinked(name string, since time.Time) bool {
	for name = v.abs(name); name != "/"; name = path.Dir(name) {
		dir, _ := v.reach(path.Dir(name))
		if info, err := os.Lstat(dir + "/" + path.Base(name)); err == nil && info.Mode()&fs.ModeSymlink != 0 && info.ModTime().After(since) {
			return true
		}
	}
	return false
}

func (v view) stat(name string) (fs.FileInfo, error) {
	real, err := v.reach(name)
	if err != nil {
		return nil, err
	}
	return os.Stat(real)
}

func (v view) isDir(name string) bool {
	info, err := v.stat(name)
	return err == nil && info.IsDir()
}

func (v view) isFile(name string) bool {
	info, err := v.stat(name)
	return err == nil && info.Mode().IsRegular()
}

func (v view) list(dir string) ([]os.DirEntry, error) {
	real, err := v.reach(dir)
	if err != nil {
		return nil, err
	}
	if !v.isDir(dir) {
		return nil, syscall.ENOTDIR
	}
	return os.ReadDir(real)
}

// head returns the start of a regular file, or "".
func (v view) head(name string, n int64) string {
	real, err := v.reach(name)
	if err != nil || !v.isFile(name) {
		return ""
	}
	f, err := os.Open(real)
	if err != nil {
		return ""
	}
	defer f.Close()
	text, _ := io.ReadAll(io.LimitReader(f, n))
	return string(text)
}

// glob returns the existing paths that match, in order.
func (v view) glob(pattern string) []string {
	pattern = v.abs(pattern)
	if !strings.ContainsAny(pattern, "*?[") {
		if _, err := v.stat(pattern); err != nil {
			return nil
		}
		return []string{pattern}
	}
	var found []string
	for _, dir := range v.glob(path.Dir(pattern)) {
		entries, _ := v.list(dir)
		for _, entry := range entries {
			if matches([]string{path.Base(pattern)}, entry.Name()) {
				found = append(found, path.Join(dir, entry.Name()))
			}
		}
	}
	return found
}
