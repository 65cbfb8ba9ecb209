package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const unit = v2 + "unit/"

// delegated is a unit that holds this process and a child of it.
func delegated(changes files) files {
	me := os.Getpid()
	f := files{
		"proc/self/cgroup": "0::/unit", unit + "cgroup.controllers": "cpu memory", unit + "cgroup.subtree_control": "",
		unit + "cgroup.procs": fmt.Sprint(me, "\n", me+1), fmt.Sprint("proc/", me+1, "/stat"): fmt.Sprint("7 (a) b) S ", me, " 1"),
	}
	maps.Copy(f, changes)
	return f
}

func TestWhyNotDelegated(t *testing.T) {
	cases := map[string]files{
		"memory controller":      {unit + "cgroup.controllers": "cpu"},
		"other programs (pid 1)": {unit + "cgroup.procs": "1", "proc/1/stat": "1 (init) S 0 1"},
		"other programs (pid 0)": {unit + "cgroup.procs": "0"},
		"not mounted":            {"proc/self/cgroup": "4:memory:/unit"},
	}
	if os.Geteuid() == 0 {
		cases["by systemd"] = files{"run/systemd/system/x": ""}
	}
	for want, changes := range cases {
		if _, err := Delegated(delegated(changes).write(t), 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// playKernel gives a fixture version 2's rule that a group with processes cannot hand a controller down.
func playKernel(t *testing.T, root string) {
	realMkdir, realWrite := mkdir, writeFile
	t.Cleanup(func() { mkdir, writeFile = realMkdir, realWrite })
	home := Group{Dir: filepath.Join(root, unit)}
	put := func(dir, name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600) }
	mkdir = func(dir string, mode fs.FileMode) error {
		err := errors.Join(os.Mkdir(dir, mode), put(dir, "cgroup.procs", ""))
		if home.lists("cgroup.subtree_control") {
			err = errors.Join(err, put(dir, "memory.max", ""), put(dir, "memory.swap.max", ""))
		}
		return err
	}
	writeFile = func(path, value string) error {
		switch filepath.Base(path) {
		case "cgroup.procs":
			left := slices.DeleteFunc(home.PIDs(), func(pid int) bool { return fmt.Sprint(pid) == value })
			return errors.Join(put(home.Dir, "cgroup.procs", strings.Trim(fmt.Sprint(left), "[]")), put(root, "proc/self/cgroup", "0::/unit/"+leaf))
		case "cgroup.subtree_control":
			if len(home.PIDs()) > 0 {
				return syscall.EBUSY
			}
		}
		return realWrite(path, strings.TrimPrefix(value, "+"))
	}
}

func TestCreateInVersion2(t *testing.T) {
	root := delegated(nil).write(t)
	playKernel(t, root)
	for _, name := range []string{"first", "second"} {
		home, err := Delegated(root, 0)
		if err == nil {
			err = home.Child(name).Create(root, 4096)
		}
		if m := home.Child(name).Memory(); err != nil || m.LimitedBy != "/unit/"+name || m.Limit.Bytes != 4096 || m.SwapLimit != (Amount{}) {
			t.Errorf("%s: %s, %v", name, brief(m), err)
		}
	}
}

func TestFolderIsNoCgroup(t *testing.T) {
	root := files{"proc/self/cgroup": "4:memory:/", v1 + "cgroup.procs": ""}.write(t)
	home, err := Delegated(root, 0)
	if g := home.Child("worker"); err != nil || g.Create(root, 4096) == nil || g.has(".") {
		t.Errorf("a limit was taken to be set, or its folder was left (%v)", err)
	}
}
