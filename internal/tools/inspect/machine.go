package inspect

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/receipt"
	"drayman/internal/sys/cgroup"
	"drayman/internal/sys/host"
)

func amount(a cgroup.Amount) receipt.Fact[int64] {
	switch {
	case a.Unknown != "":
		return receipt.Unknown[int64](a.Unknown)
	case a.Unlimited:
		return receipt.Unlimited()
	}
	return receipt.Known(a.Bytes)
}

func (c *capture) noteMemory(m cgroup.Memory) {
	to := &c.receipt.Containment
	to.Limit, to.SwapLimit, to.Current, to.Peak = amount(m.EffectiveLimit), amount(m.EffectiveSwapLimit), amount(m.Current), amount(m.Peak)
	to.Events = receipt.Known(m.Events)
	if m.Events == nil {
		to.Events = receipt.Unknown[map[string]int64](m.EventsUnknown)
	}
}

// readContainment reads the cgroup of the engine's process, and the memory use
// of all the processes.
func (c *capture) readContainment(engine process, tree []process) {
	to := &c.receipt.Containment
	total := func(key string) receipt.Fact[int64] {
		sum, err := engine.memory(key)
		for _, p := range tree {
			if n, _ := p.memory(key); p.pid != engine.pid { // one that has gone holds nothing
				sum += n
			}
		}
		return receipt.From(sum, err)
	}
	to.Resident, to.Swapped = total("VmRSS"), total("VmSwap")

	group, err := cgroup.Of(c.Host.Root(), engine.pid)
	if err != nil {
		c.noteMemory(cgroup.Unknown(err.Error()))
		return
	}
	m := group.Memory()
	c.noteMemory(m)
	id := c.receipt.Subject.ContainerID
	containers := id != "" && strings.Contains(group.Path, id) // the container's own cgroup is not shared, whatever else runs in it
	inherited := m.Limit.Unlimited && m.EffectiveLimit.Finite()
	to.Cgroup, to.Shared = group.Version, inherited || !containers && hasOthers(group, tree)
}

func hasOthers(group cgroup.Group, tree []process) bool {
	text, _ := os.ReadFile(filepath.Join(group.Dir, "cgroup.procs"))
	return slices.ContainsFunc(strings.Fields(string(text)), func(word string) bool {
		pid, _ := strconv.Atoi(word)
		// A process that was started since the tree was read has a parent in it.
		p, err := statProcess(pid)
		return err == nil && !slices.ContainsFunc(tree, func(member process) bool { return member.pid == pid || member.pid == p.parent })
	})
}

func (c *capture) readHost(ctx context.Context) {
	to := &c.receipt.Resources
	to.Memory, to.Counters = receipt.From(c.Host.MemInfo()), receipt.From(c.Host.SwapCounters())
	to.Pressure = receipt.From(c.Host.MemoryPressure())

	gpus := []receipt.GPU{}
	for _, gpu := range c.Host.GPUs(ctx) {
		gpus = append(gpus, receipt.GPU{Index: gpu.Index, Name: gpu.Name, Total: gpu.Total, Free: gpu.Free})
	}
	to.GPUs = receipt.Known(gpus)
	if _, err := exec.LookPath("nvidia-smi"); err == nil && len(gpus) == 0 {
		to.GPUs = receipt.Unknown[[]receipt.GPU]("nvidia-smi fails, or shows no card that may be used")
	}

	vector, flags := []string{}, host.CPUFlags()
	for _, set := range vectorSets {
		if slices.Contains(flags, set.cpuFlag) {
			vector = append(vector, set.name)
		}
	}
	to.Vector = receipt.Known(vector)
}
