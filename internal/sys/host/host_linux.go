package host

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"drayman/internal/sys/cgroup"
	"drayman/internal/text/size"
)

// RAM returns host memory within the limits of drayman's cgroup and those above it.
func (h *Host) RAM() (Pool, error) {
	info := readText(h.root, "proc/meminfo")
	pool := Pool{Total: field(info, "MemTotal:") * size.KiB, Free: field(info, "MemAvailable:") * size.KiB}
	if pool.Total == 0 {
		return Pool{}, fmt.Errorf("cannot read MemTotal from %s; is /proc mounted?", filepath.Join(h.root, "proc/meminfo"))
	}
	pool.Total, pool.Free = h.ownCgroup().Room(pool.Total, pool.Free)
	return pool, nil
}

// UnusedRAM returns the memory that holds nothing, not even page cache, within the same limits.
func (h *Host) UnusedRAM() int64 {
	info := readText(h.root, "proc/meminfo")
	return h.ownCgroup().Unused(field(info, "MemTotal:")*size.KiB, field(info, "MemFree:")*size.KiB)
}

func (h *Host) ownCgroup() cgroup.Group {
	own, err := cgroup.Of(h.root, 0)
	if err != nil {
		own, _ = cgroup.At(h.root, 2, "/") // in a container the top of what is mounted has its limit
	}
	return own
}

// resident does not count files on a tmpfs as mapped, since the kernel cannot drop them.
func resident(_ context.Context, pid int) residency {
	status := readText("/proc/"+strconv.Itoa(pid), "status")
	bytes := func(key string) int64 { return field(status, key) * size.KiB }
	return residency{peak: bytes("VmHWM:"), now: bytes("VmRSS:"), mapped: bytes("RssFile:"), locked: bytes("VmLck:") + bytes("VmPin:")}
}

// OOMKills counts the processes that the kernel has killed for lack of memory, in any cgroup.
func OOMKills() int64 { return field(readText("/proc", "vmstat"), "oom_kill") }

// Processor returns the name of the CPU, or "" where the kernel has none for it.
func Processor() string {
	for line := range strings.Lines(readText("/proc", "cpuinfo")) {
		key, value, _ := strings.Cut(line, ":")
		switch strings.TrimSpace(key) {
		case "model name", "Model", "uarch": // x86, ARM boards, RISC-V
			return strings.Join(strings.Fields(value), " ")
		}
	}
	return ""
}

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
