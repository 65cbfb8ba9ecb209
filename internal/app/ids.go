package app

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"drayman/internal/sys/host"
)

// ids returns what tells this machine's hardware from another's, and its name for people: the cards, or
// else the processor and its cores.
func (m *machine) ids() (hardwareID, hardware string) {
	processor := cmp.Or(host.Processor(), runtime.GOARCH)
	hardwareID = shortID("h1", []string{m.hardware, processor})
	if len(m.gpus) == 0 {
		return hardwareID, fmt.Sprintf("%s, %d cores", processor, runtime.NumCPU())
	}
	var names []string
	count := map[string]int{}
	for _, gpu := range m.gpus {
		count[gpu.Name]++
		if count[gpu.Name] == 1 {
			names = append(names, gpu.Name)
		}
	}
	for i, name := range names {
		if count[name] > 1 {
			names[i] = fmt.Sprintf("%dx %s", count[name], name)
		}
	}
	return hardwareID, strings.Join(names, " + ")
}

// weightsID identifies the content of the weights that resolve last found, whatever their paths. It is
// empty for a model without a source, and until all of its weights have been hashed.
func (r *resolver) weightsID() string {
	files, programs := r.lastFiles(), 1
	if r.model.OwnWorker() {
		programs = 2
	}
	if len(files) <= programs {
		return ""
	}
	var sums []string
	for _, f := range files[programs:] {
		sums = append(sums, r.digests.known(f))
	}
	if slices.Contains(sums, "") {
		return ""
	}
	slices.Sort(sums)
	return shortID("w1", sums)
}

func shortID(version string, parts []string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return fmt.Sprintf("%s-%x", version, sum[:12])
}
