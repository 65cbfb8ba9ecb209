// Package cgroup reads Linux's memory cgroups, in version 2, version 1 or both at once, and makes limited
// ones for workers. It creates groups only beneath the caller's own.
//
// A root is the folder that holds proc and sys: "/", or a stand-in for tests.
package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// Group is a memory cgroup.
type Group struct {
	Version int    // 1 or 2
	Path    string // as /proc/PID/cgroup has it
	Dir     string // its folder

	top string // the highest folder that can be seen
}

// Of finds the group of a process. Pid 0 is the caller.
func Of(root string, pid int) (Group, error) {
	name := "self"
	if pid != 0 {
		name = strconv.Itoa(pid)
	}
	text, err := os.ReadFile(filepath.Join(root, "proc", name, "cgroup"))
	if err != nil && runtime.GOOS != "linux" {
		return Group{}, errors.New("only Linux has cgroups")
	} else if err != nil {
		return Group{}, fmt.Errorf("cannot tell its cgroup: %w", err)
	}
	version, group := membership(string(text))
	if version == 0 {
		return Group{}, errors.New("the kernel has no memory cgroups")
	}
	return At(root, version, group)
}

// membership finds the memory controller in /proc/PID/cgroup. Where both versions are mounted, v1 has it.
func membership(text string) (version int, group string) {
	for line := range strings.SplitSeq(text, "\n") {
		parts := strings.SplitN(line, ":", 3)
		switch {
		case len(parts) < 3:
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			return 1, parts[2]
		case parts[0] == "0":
			version, group = 2, parts[2]
		}
	}
	return version, group
}

// At returns the group that has a path in /proc/PID/cgroup. It need not exist.
func At(root string, version int, group string) (Group, error) {
	if slices.Contains(strings.Split(group, "/"), "..") {
		return Group{}, fmt.Errorf("its cgroup %s is outside this cgroup namespace; run drayman on the host", group)
	}
	group = path.Join("/", group)
	point, below := mounted(root, version, group)
	top := filepath.Join(root, point)
	return Group{Version: version, Path: group, Dir: filepath.Join(top, below), top: top}, nil
}

// mounted returns where a group's hierarchy is mounted, and the group's path below that. A container may
// have only its own part mounted.
func mounted(root string, version int, group string) (point, below string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`).Replace
	table, _ := os.ReadFile(filepath.Join(root, "proc/self/mountinfo"))
	for line := range strings.Lines(string(table)) {
		before, after, _ := strings.Cut(line, " - cgroup")
		if after == "" {
			continue
		}
		mount, options := strings.Fields(before), strings.Split(after[strings.LastIndexByte(after, ' ')+1:], ",")
		isMemory := slices.ContainsFunc(options, func(o string) bool { return strings.TrimSpace(o) == "memory" })
		if len(mount) < 5 || (version == 2) != (after[0] == '2') || (version == 1 && !isMemory) {
			continue
		}
		rest, ok := strings.CutPrefix(group+"/", strings.TrimSuffix(unescape(mount[3]), "/")+"/")
		if ok && (point == "" || len(rest) >= len(below)) { // the mount that shows most, and of those the last
			point, below = unescape(mount[4]), rest
		}
	}
	if point != "" {
		return point, below
	}
	return map[int]string{1: "/sys/fs/cgroup/memory", 2: "/sys/fs/cgroup"}[version], group
}

// lineage is the group, and then each one above it that can be seen.
func (g Group) lineage() iter.Seq[Group] {
	return func(yield func(Group) bool) {
		for at := g; yield(at) && len(at.Dir) > len(at.top); {
			at = at.parent()
		}
	}
}

func (g Group) parent() Group {
	g.Path, g.Dir = path.Dir(g.Path), filepath.Dir(g.Dir)
	return g
}

func (g Group) read(name string) (string, error) {
	data, err := os.ReadFile(filepath.Join(g.Dir, name))
	return strings.TrimSpace(string(data)), err
}

func (g Group) has(name string) bool {
	_, err := os.Stat(filepath.Join(g.Dir, name))
	return err == nil
}

// counts reads a file with a name and a number on each line.
func (g Group) counts(name string) (map[string]int64, error) {
	text, err := g.read(name)
	counts := map[string]int64{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			counts[key] = n
		}
	}
	if len(counts) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("%s holds no counts", filepath.Join(g.Dir, name)))
	}
	return counts, nil
}
