// Package hardware describes the machine that models run on: its cards, its memory budget and its identity.
package hardware

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"strings"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/serve/node"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// Shares of a pool that its default budget leaves to the system and to other programs.
const (
	ramReserve = 0.10
	gpuReserve = 0.05
)

// Machine is what does not change while drayman runs.
type Machine struct {
	*placement.Machine
	Cards []host.GPU
	// Signature lists the platform, the cores, the cards and the CPU features. It is part of every fingerprint.
	Signature string
}

// Read examines this machine.
func Read(ctx context.Context) (*Machine, error) {
	read, err := placement.ReadMachine(ctx)
	if err != nil {
		return nil, err
	}
	m := &Machine{Machine: read}
	m.Cards = m.GPUs(ctx)
	parts := []string{runtime.GOOS, runtime.GOARCH, fmt.Sprint(runtime.NumCPU())}
	for _, gpu := range m.Cards {
		parts = append(parts, gpu.Name)
	}
	m.Signature = strings.Join(append(parts, host.CPUFlags()...), " ")
	return m, nil
}

// DefaultBudget is the memory of each pool, less a share for the system and other programs.
func (m *Machine) DefaultBudget() size.Pools { return budgetOf(m.Pools()) }

func budgetOf(pools map[string]host.Pool) size.Pools {
	budget := size.Pools{}
	for name, pool := range pools {
		reserve := gpuReserve
		if name == size.RAM {
			reserve = ramReserve
		}
		budget[name] = int64(float64(pool.Total)*(1-reserve)) / size.MiB * size.MiB
	}
	return budget
}

// FindDevices asks the models' engines for their devices, since some cards have a memory pool only after that. It
// ignores errors, which come up again when the model is resolved.
func (m *Machine) FindDevices(ctx context.Context, cfg *config.Config) {
	asked := map[string]bool{}
	for _, model := range cfg.Models {
		if !model.UsesLlamaServer() || asked[model.EnginePath] {
			continue
		}
		asked[model.EnginePath] = true
		if build, err := install.Find(cfg.DataDir, model.EnginePath); err == nil {
			_, _ = m.Devices(ctx, build)
		}
	}
}

// Budget returns the configured budgets, and the default for each pool that has none.
func (m *Machine) Budget(cfg *config.Config) size.Pools {
	budget := m.DefaultBudget()
	maps.Copy(budget, cfg.Memory)
	return budget
}

// StatusFunc asks the server of a state folder for its status, which is empty if no server runs.
type StatusFunc func(ctx context.Context, stateDir string) node.Status

// DiscountServer counts the memory that a running server's workers hold as free, and not as taken by other programs.
func (m *Machine) DiscountServer(ctx context.Context, cfg *config.Config, status StatusFunc) {
	m.FindDevices(ctx, cfg)
	if len(m.Pools()) == 1 {
		return
	}
	held := size.Pools{}
	for _, pool := range status(ctx, cfg.StateDir).Pools {
		held[pool.Name] = pool.Reserved
	}
	m.Discount(held)
}

// ID tells this machine's hardware from another's. Recipes and results are stored under it.
func (m *Machine) ID() string { return launch.ShortID("h1", []string{m.Signature, processor()}) }

// Name describes the hardware for people: the cards, or else the processor and its cores.
func (m *Machine) Name() string {
	if len(m.Cards) == 0 {
		return fmt.Sprintf("%s, %d cores", processor(), runtime.NumCPU())
	}
	var names []string
	count := map[string]int{}
	for _, gpu := range m.Cards {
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
	return strings.Join(names, " + ")
}

func processor() string { return cmp.Or(host.Processor(), runtime.GOARCH) }
