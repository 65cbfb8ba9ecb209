package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// leaf is where drayman moves in version 2, in which a group may have processes or limited children, but not both.
const leaf = "drayman-main"

// Delegated returns the group beneath which a process may limit its children, or says why it has none.
// Pid 0 is the caller; another must be of the caller's user. It changes nothing.
func Delegated(root string, pid int) (Group, error) {
	g, err := Of(root, pid)
	if err != nil {
		return Group{}, err
	}
	if g.Version == 2 && path.Base(g.Path) == leaf {
		g = g.parent()
	}
	switch {
	case !g.has("cgroup.procs"):
		err = fmt.Errorf("is not mounted at %s", g.Dir)
	case g.Version == 1:
		err = g.writable(".")
	default:
		err = g.delegatedV2(root, pid)
	}
	if err != nil {
		return Group{}, fmt.Errorf("drayman's cgroup %s %w", g.Path, err)
	}
	return g, nil
}

func (g Group) delegatedV2(root string, pid int) error {
	if !g.lists("cgroup.controllers") {
		return errors.New("has not been given the memory controller")
	}
	if err := g.writable(".", "cgroup.procs", "cgroup.subtree_control"); err != nil || g.lists("cgroup.subtree_control") {
		return err
	}
	// Root may write anywhere, but systemd would undo it.
	if _, err := os.Stat(filepath.Join(root, "run/systemd/system")); err == nil && os.Geteuid() == 0 && !g.marked() {
		return errors.New("has not been delegated by systemd")
	}
	if pid == 0 {
		pid = os.Getpid()
	}
	for _, member := range g.PIDs() {
		if foreign(root, member, pid) {
			return fmt.Errorf("is shared with other programs (pid %d)", member)
		}
	}
	return nil
}

func (g Group) writable(names ...string) error {
	for _, name := range names {
		if err := unix.Access(filepath.Join(g.Dir, name), unix.W_OK); err != nil {
			return fmt.Errorf("is not delegated to it (%w)", err)
		}
	}
	return nil
}

// lists reports whether a list of controllers has the one for memory.
func (g Group) lists(name string) bool {
	text, _ := g.read(name)
	return slices.Contains(strings.Fields(text), "memory")
}

// marked reports whether systemd has handed over the group, or one above it.
func (g Group) marked() bool {
	for at := range g.lineage() {
		for _, name := range []string{"trusted.delegate", "user.delegate"} {
			if n, err := unix.Getxattr(at.Dir, name, nil); err == nil && n > 0 {
				return true
			}
		}
	}
	return false
}

// foreign reports whether a process is running, and is neither the owner nor its descendant.
// One in another pid namespace is listed as 0.
func foreign(root string, pid, owner int) bool {
	for pid != owner {
		if pid == 0 {
			return true
		}
		stat, err := os.ReadFile(filepath.Join(root, "proc", strconv.Itoa(pid), "stat"))
		if err != nil {
			return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) // /proc may hide other users' processes
		}
		var state string
		if _, err := fmt.Sscan(string(stat)[strings.LastIndexByte(string(stat), ')')+1:], &state, &pid); err != nil {
			return true
		}
	}
	return false
}

// Child names a group beneath this one.
func (g Group) Child(name string) Group {
	g.Path, g.Dir = path.Join(g.Path, name), filepath.Join(g.Dir, name)
	return g
}

// PIDs returns the processes in the group itself.
func (g Group) PIDs() (pids []int) {
	text, _ := g.read("cgroup.procs")
	for word := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(word); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Create makes a Child of the caller's Delegated group, with a hard limit on memory and no swap.
// The kernel rounds the limit down to a page.
func (g Group) Create(root string, limit int64) error {
	type setting struct {
		file, value string
		optional    bool // a kernel may lack it; Memory then shows that swap is not known to be limited
	}
	amount := strconv.FormatInt(limit, 10)
	// A new group in version 1 inherits "wait rather than kill".
	settings := []setting{
		{"memory.limit_in_bytes", amount, false}, {"memory.memsw.limit_in_bytes", amount, true},
		{"memory.swappiness", "0", true}, {"memory.oom_control", "0", true},
	}
	if g.Version == 2 {
		settings = []setting{{"memory.max", amount, false}, {"memory.swap.max", "0", true}, {"memory.oom.group", "1", true}}
		if err := g.parent().share(root); err != nil {
			return err
		}
	}
	if err := mkdir(g.Dir, 0o755); err != nil {
		return err
	}
	for _, s := range settings {
		if err := g.write(s.file, s.value); err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return errors.Join(err, g.Remove())
		}
	}
	return nil
}

var sharing sync.Mutex

// share hands the memory controller down to the group's children. The caller's own processes have to leave
// for the leaf first, and may be starting others meanwhile.
func (g Group) share(root string) (err error) {
	sharing.Lock()
	defer sharing.Unlock()
	if g.lists("cgroup.subtree_control") {
		return nil
	}
	main := g.Child(leaf)
	if err := mkdir(main.Dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	for range 10 {
		for _, pid := range g.PIDs() {
			if foreign(root, pid, os.Getpid()) {
				continue
			}
			if err := main.Add(pid); err != nil && !errors.Is(err, syscall.ESRCH) {
				return err
			}
		}
		err = g.write("cgroup.subtree_control", "+memory")
		if !errors.Is(err, syscall.EBUSY) {
			break
		}
	}
	return err
}

// Add moves a process into the group. What it has allocated so far stays on its old account.
func (g Group) Add(pid int) error { return g.write("cgroup.procs", strconv.Itoa(pid)) }

// Tree returns the groups beneath this one, deepest first, and then itself.
func (g Group) Tree() (all []Group) {
	entries, _ := os.ReadDir(g.Dir)
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, g.Child(entry.Name()).Tree()...)
		}
	}
	return append(all, g)
}

// Remove deletes the group's Tree. It fails while processes are in it.
func (g Group) Remove() error {
	for _, at := range g.Tree() {
		if err := syscall.Rmdir(at.Dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return &fs.PathError{Op: "remove", Path: at.Dir, Err: err}
		}
	}
	return nil
}

func (g Group) write(name, value string) error { return writeFile(filepath.Join(g.Dir, name), value) }

// Tests put a model of the kernel behind these.
var (
	mkdir = os.Mkdir
	// writeFile never creates a file, so a folder that is no cgroup cannot pass for one.
	writeFile = func(path, value string) error {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteString(value)
		return errors.Join(err, file.Close())
	}
)
