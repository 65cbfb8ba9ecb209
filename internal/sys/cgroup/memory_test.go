package cgroup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type files map[string]any

func (f files) write(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range f {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, fmt.Appendln(nil, content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

// brief has "-" for unlimited and "?" for unknown.
func brief(m Memory) string {
	var words []any
	for _, a := range []Amount{m.Limit, m.SwapLimit, m.EffectiveLimit, m.EffectiveSwapLimit, m.Current, m.Peak, m.Swap} {
		switch {
		case a.Finite():
			words = append(words, a.Bytes)
		case a.Unlimited:
			words = append(words, "-")
		default:
			words = append(words, "?")
		}
	}
	return fmt.Sprintf("own %v %v, effective %v %v, use %v %v %v, by %q, %v", append(words, m.LimitedBy, m.Events)...)
}

const (
	v2, v1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
	v1None = "9223372036854771712"
)

func TestRead(t *testing.T) {
	const nothing = `own ? ?, effective ? ?, use ? ? ?, by "", map[]`
	for name, c := range map[string]struct {
		files     files
		want, why string
	}{
		"v2 under a tighter parent": {files: files{
			"proc/7/cgroup": "0::/a/b:c", v2 + "a/memory.max": 50, v2 + "a/memory.swap.max": "max",
			v2 + "a/b:c/memory.max": 80, v2 + "a/b:c/memory.swap.max": 0, v2 + "a/b:c/memory.current": 20, v2 + "a/b:c/memory.peak": 30,
			v2 + "a/b:c/memory.swap.current": 0, v2 + "a/b:c/memory.events": "max 4\noom_kill 1",
		}, want: `own 80 0, effective 50 0, use 20 30 0, by "/a", map[max:4 oom_kill:1]`},
		"v2 on an old kernel": {files: files{
			"proc/7/cgroup": "0::/a", v2 + "a/memory.max": "max", v2 + "a/memory.current": 20, v2 + "a/memory.events": "oom 0",
		}, want: `own - ?, effective - ?, use 20 ? ?, by "", map[oom:0]`},
		"v2 without the controller": {files{
			"proc/7/cgroup": "0::/a/b", v2 + "a/b/cgroup.controllers": "pids", v2 + "a/memory.max": 50,
		}, `own - -, effective 50 -, use ? ? ?, by "/a", map[]`, "not enabled"},
		"v2 root": {files{"proc/7/cgroup": "0::/", v2 + "cgroup.controllers": "memory"}, `own - -, effective - -, use ? ? ?, by "", map[]`, "root"},
		"an unreadable parent": {files: files{
			"proc/7/cgroup": "0::/a/b", v2 + "a/b/memory.max": 80, v2 + "a/memory.max": "lots",
		}, want: `own 80 ?, effective ? ?, use ? ? ?, by "", map[]`},
		"hybrid": {files: files{
			"proc/7/cgroup": "4:cpu,memory:/a\n0::/b", v1 + "memory.limit_in_bytes": v1None,
			v1 + "a/memory.limit_in_bytes": 80, v1 + "a/memory.memsw.limit_in_bytes": 90, v1 + "a/memory.usage_in_bytes": 20,
			v1 + "a/memory.max_usage_in_bytes": 30, v1 + "a/memory.stat": "total_swap 5", v1 + "a/memory.failcnt": 3,
			v1 + "a/memory.oom_control": "under_oom 0\noom_kill 2",
		}, want: `own 80 10, effective 80 10, use 20 30 5, by "/a", map[max:3 oom_kill:2]`},
		"v1 in a container under a hidden limit": {files: files{
			"proc/7/cgroup":                  "4:memory:/docker/abc/x",
			"proc/self/mountinfo":            "1 0 0:1 / /c rw - cgroup cgroup rw,cpu\n2 0 0:2 /docker/abc /my\\040mem rw shared:1 - cgroup cgroup rw,memory",
			"my mem/x/memory.limit_in_bytes": v1None, "my mem/x/memory.memsw.limit_in_bytes": v1None,
			"my mem/x/memory.stat": "hierarchical_memory_limit 40\nhierarchical_memsw_limit 40",
		}, want: `own - -, effective 40 0, use ? ? ?, by "", map[]`},
		"a group that is gone": {files{"proc/7/cgroup": "0::/a", v2 + "memory.max": 50}, nothing, "is gone"},
		"another namespace":    {files{"proc/7/cgroup": "0::/../a", v2 + "memory.max": 50}, nothing, "namespace"},
		"no controller":        {files{"proc/7/cgroup": "1:cpu:/"}, nothing, "no memory cgroups"},
		"no process":           {files{}, nothing, "cgroup"},
	} {
		m := read(c.files.write(t), 7)
		if got := brief(m); got != c.want || !strings.Contains(m.Current.Unknown, c.why) || (m.Events == nil) != (m.EventsUnknown != "") {
			t.Errorf("%s:\n got %s\nwant %s\n%+v", name, got, c.want, m)
		}
	}
}

func read(root string, pid int) Memory {
	g, err := Of(root, pid)
	if err != nil {
		return Unknown(err.Error())
	}
	return g.Memory()
}
