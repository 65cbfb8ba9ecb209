package host

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/text/size"
)

// MemInfo returns the entries of /proc/meminfo that say where memory has gone, in bytes, by the kernel's names.
func (h *Host) MemInfo() (map[string]int64, error) {
	return h.figures("proc/meminfo", size.KiB,
		"MemTotal", "MemFree", "MemAvailable", "Cached", "SwapTotal", "SwapFree", "Shmem", "SReclaimable", "SUnreclaim")
}

// SwapCounters returns pswpin and pswpout, in pages, and oom_kill. They count for the whole host since it started.
func (h *Host) SwapCounters() (map[string]int64, error) {
	return h.figures("proc/vmstat", 1, "pswpin", "pswpout", "oom_kill")
}

// figures reads the named lines of a file. Those that the kernel lacks are left out.
func (h *Host) figures(file string, unit int64, names ...string) (map[string]int64, error) {
	path := filepath.Join(h.root, file)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	found := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		if words := strings.Fields(strings.Replace(line, ":", " ", 1)); len(words) > 1 && slices.Contains(names, words[0]) {
			if n, err := strconv.ParseInt(words[1], 10, 64); err == nil {
				found[words[0]] = n * unit
			}
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s has none of %s", path, strings.Join(names, ", "))
	}
	return found, nil
}

// Pressure is how long work has waited for memory.
type Pressure struct {
	Text       string // as the kernel writes it
	Some, Full Stall  // some work waited; all of it did
}

// Stall is the percentage of the last 10, 60 and 300 seconds that was spent waiting, and all such time since boot.
type Stall struct {
	Avg10, Avg60, Avg300 float64
	TotalMicros          int64
}

// MemoryPressure reads /proc/pressure/memory.
func (h *Host) MemoryPressure() (Pressure, error) {
	text, err := os.ReadFile(filepath.Join(h.root, "proc/pressure/memory"))
	if err != nil {
		return Pressure{}, fmt.Errorf("%w; it takes Linux 4.20 or later, with PSI enabled", err)
	}
	const line = "avg10=%f avg60=%f avg300=%f total=%d"
	p := Pressure{Text: string(text)}
	if _, err := fmt.Sscanf(strings.Join(strings.Fields(p.Text), " "), "some "+line+" full "+line,
		&p.Some.Avg10, &p.Some.Avg60, &p.Some.Avg300, &p.Some.TotalMicros,
		&p.Full.Avg10, &p.Full.Avg60, &p.Full.Avg300, &p.Full.TotalMicros); err != nil {
		return Pressure{}, fmt.Errorf("%.60q is not the kernel's report of memory pressure: %w", text, err)
	}
	return p, nil
}
