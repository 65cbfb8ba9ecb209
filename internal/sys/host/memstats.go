package host

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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

var pressureForm = regexp.MustCompile(`^some( +\w+=[\d.]+){4}\s+full( +\w+=[\d.]+){4}`)

// MemoryPressure returns the text of /proc/pressure/memory, which says how long work has waited for memory.
func (h *Host) MemoryPressure() (string, error) {
	text, err := os.ReadFile(filepath.Join(h.root, "proc/pressure/memory"))
	if err != nil {
		return "", fmt.Errorf("%w; it takes Linux 4.20 or later, with PSI enabled", err)
	}
	if !pressureForm.Match(text) {
		return "", fmt.Errorf("%.60q is not the kernel's report of memory pressure", text)
	}
	return string(text), nil
}
