package app

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// Shares of a pool that its default budget leaves to the system and to other programs.
const (
	ramReserve = 0.10
	gpuReserve = 0.05
)

// machine is what does not change while drayman runs.
type machine struct {
	*placement.Machine
	gpus []host.GPU
	// hardware goes into fingerprints.
	hardware string
}

func readMachine(ctx context.Context) (*machine, error) {
	read, err := placement.ReadMachine(ctx)
	if err != nil {
		return nil, err
	}
	m := &machine{Machine: read}
	m.gpus = m.GPUs(ctx)
	parts := []string{runtime.GOOS, runtime.GOARCH, fmt.Sprint(runtime.NumCPU())}
	for _, gpu := range m.gpus {
		parts = append(parts, gpu.Name)
	}
	m.hardware = strings.Join(append(parts, host.CPUFlags()...), " ")
	return m, nil
}

// budget is the file's budgets, and a measured one for each pool that it does not name.
func (m *machine) budget(cfg *config.Config) size.Pools { return overlay(m.usualBudget(), cfg.Memory) }

func (m *machine) usualBudget() size.Pools { return budgetOf(m.Pools()) }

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

// findDevices asks the models' engines for their devices, since some cards have a pool only after that.
// What goes wrong here is its model's error later.
func (m *machine) findDevices(ctx context.Context, cfg *config.Config) {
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

// discountServer keeps the workers of the state folder's server, if one runs, from looking like other programs.
func (m *machine) discountServer(ctx context.Context, cfg *config.Config) {
	m.findDevices(ctx, cfg)
	server, err := admin.ConnectLocal(cfg.StateDir)
	if err != nil || len(m.Pools()) == 1 {
		return
	}
	status, _ := server.Status(ctx) // without a server it is empty
	held := size.Pools{}
	for _, pool := range status.Pools {
		held[pool.Name] = pool.Reserved
	}
	m.Discount(held)
}
