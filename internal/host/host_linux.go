package host

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/size"
)

// RAM returns host memory within the limits of drayman's cgroup and those above it.
func (h *Host) RAM() (Pool, error) {
	info := readText(h.root, "proc/meminfo")
	pool := Pool{Total: field(info, "MemTotal:") * size.KiB, Free: field(info, "MemAvailable:") * size.KiB}
	if pool.Total == 0 {
		return Pool{}, fmt.Errorf("cannot read MemTotal from %s; is /proc mounted?", filepath.Join(h.root, "proc/meminfo"))
	}
	machine := pool.Total
	version, own := ownCgroup(readText(h.root, "proc/self/cgroup"))
	// In a container the path may be the host's, of which only the top is mounted; missing levels have no limit.
	for group := filepath.Join("/", own); ; group = filepath.Dir(group) {
		if p, ok := version.read(filepath.Join(h.root, version.mount, group), machine); ok {
			pool = Pool{Total: min(pool.Total, p.Total), Free: min(pool.Free, p.Free)}
		}
		if group == "/" {
			return pool, nil
		}
	}
}

// cgroupFiles names the memory controller's files in one version of cgroups.
type cgroupFiles struct {
	mount      string
	limits     []string
	usage      string
	statPrefix string // of the counts that include the groups below
}

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", "total_"}
	// Past memory.high a model is throttled to a crawl, so that is a limit too.
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", []string{"memory.max", "memory.high"}, "memory.current", ""}
)

// ownCgroup finds the memory controller in /proc/self/cgroup. Where both versions are mounted, v1 has it.
func ownCgroup(text string) (cgroupFiles, string) {
	unified := "/"
	for line := range strings.SplitSeq(text, "\n") {
		parts := strings.SplitN(line, ":", 3)
		switch {
		case len(parts) < 3:
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			return cgroupV1, parts[2]
		case parts[0] == "0":
			unified = parts[2]
		}
	}
	return cgroupV2, unified
}

// read returns one group's pool, if its limit is below the machine's memory.
func (c cgroupFiles) read(dir string, machine int64) (Pool, bool) {
	limit := machine
	for _, name := range c.limits {
		if n, ok := readNumber(dir, name); ok {
			limit = min(limit, n)
		}
	}
	if limit == machine {
		return Pool{}, false
	}
	used, _ := readNumber(dir, c.usage)
	stat := readText(dir, "memory.stat")
	cache := field(stat, c.statPrefix+"inactive_file") + field(stat, c.statPrefix+"active_file")
	return Pool{Total: limit, Free: min(max(limit-used+cache, 0), limit)}, true
}

// resident returns a process's resident size at its peak and now, and how much of it is mapped files.
func resident(_ context.Context, pid int) (peak, now, mapped int64) {
	status := readText("/proc/"+strconv.Itoa(pid), "status")
	return field(status, "VmHWM:") * size.KiB, field(status, "VmRSS:") * size.KiB, field(status, "RssFile:") * size.KiB
}

// OOMKills counts the processes that the kernel has killed for lack of memory, in any cgroup.
func OOMKills() int64 { return field(readText("/proc", "vmstat"), "oom_kill") }

// CPUFlags returns the processor's features in lower case, as /proc/cpuinfo names them.
func CPUFlags() []string { return parseCPUFlags(readText("/proc", "cpuinfo")) }

func parseCPUFlags(cpuinfo string) []string {
	for line := range strings.Lines(cpuinfo) {
		key, value, _ := strings.Cut(strings.ToLower(line), ":")
		switch strings.TrimSpace(key) {
		case "flags", "features": // x86, ARM
			return strings.Fields(value)
		case "isa": // RISC-V
			return strings.Split(strings.TrimSpace(value), "_")
		}
	}
	return nil
}

// field returns the number that follows key at the start of a line, or zero.
func field(text, key string) int64 {
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, key) {
			continue
		}
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			n, _ := strconv.ParseInt(words[1], 10, 64)
			return n
		}
	}
	return 0
}
