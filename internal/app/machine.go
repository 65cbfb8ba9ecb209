package app

import (
	"context"
	"fmt"
	"maps"
	"runtime"
	"strings"

	"drayman/internal/config"
	"drayman/internal/host"
	"drayman/internal/size"
)

// Shares of a pool that its default budget leaves to the system and to other programs.
const (
	ramReserve = 0.10
	gpuReserve = 0.05
)

// machine is what does not change while drayman runs.
type machine struct {
	*host.Host
	totals size.Pools
	gpus   []host.GPU
	// hardware goes into fingerprints.
	hardware string
}

func readMachine(ctx context.Context) (*machine, error) {
	m := &machine{Host: host.New(), totals: size.Pools{}}
	pools, err := m.Memory(ctx)
	if err != nil {
		return nil, fmt.Errorf("read this machine's memory: %w", err)
	}
	for name, pool := range pools {
		m.totals[name] = pool.Total
	}
	m.gpus = m.GPUs(ctx)
	parts := []string{runtime.GOOS, runtime.GOARCH, fmt.Sprint(runtime.NumCPU())}
	for _, gpu := range m.gpus {
		parts = append(parts, gpu.Name)
	}
	m.hardware = strings.Join(append(parts, host.CPUFlags()...), " ")
	return m, nil
}

// budget is the file's budgets, and a measured one for each pool that it does not name.
func (m *machine) budget(cfg *config.Config) size.Pools {
	budget := size.Pools{}
	for name, total := range m.totals {
		reserve := gpuReserve
		if name == size.RAM {
			reserve = ramReserve
		}
		budget[name] = int64(float64(total)*(1-reserve)) / size.MiB * size.MiB
	}
	maps.Copy(budget, cfg.Memory)
	return budget
}

func (m *machine) hasGPU() bool { return len(m.gpus) > 0 || m.Unified() }
