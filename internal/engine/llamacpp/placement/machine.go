package placement

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// Machine is the host, with the cards that only an engine can see, such as Intel's. It is safe for concurrent use.
type Machine struct {
	*host.Host
	cards []host.GPU

	mu    sync.Mutex
	pools map[string]host.Pool // as they were when first seen
	// lister is the build that can report the memory of the unlisted cards. unlisted maps its names for them to their
	// pools.
	lister   install.Build
	unlisted map[string]string
	hasGPU   bool
}

// ReadMachine reads the host's memory and cards. It runs no engine.
func ReadMachine(ctx context.Context) (*Machine, error) {
	h := host.New()
	pools, err := h.Memory(ctx)
	if err != nil {
		return nil, fmt.Errorf("read this machine's memory: %w", err)
	}
	cards := h.GPUs(ctx)
	return &Machine{Host: h, cards: cards, pools: pools, hasGPU: len(cards) > 0 || h.Unified()}, nil
}

// Pools returns each pool as it was when it was first seen, which is before any worker was placed in it.
func (m *Machine) Pools() map[string]host.Pool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.pools)
}

// HasGPU reports whether the host, or any engine so far, has seen a GPU.
func (m *Machine) HasGPU() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hasGPU
}

// HostDevices returns the GPUs that can be seen without an engine.
func (m *Machine) HostDevices() []Device {
	if len(m.cards) == 0 && m.Unified() {
		return []Device{{Shared: true}}
	}
	return devicesOf(m.cards)
}

// Devices returns the GPUs that a build can use. Those that the host cannot see get their pools here.
func (m *Machine) Devices(ctx context.Context, build install.Build) ([]Device, error) {
	build, err := install.Probe(ctx, build)
	if err != nil {
		return nil, err
	}
	known := m.Pools()
	devices := Match(build.Devices, m.cards, known[size.RAM].Total)
	unlisted, isNew := map[string]string{}, false
	for _, d := range devices {
		if d.Unlisted && !d.Shared {
			unlisted[d.ID] = size.GPU(d.Index)
			isNew = isNew || known[size.GPU(d.Index)].Total == 0
		}
	}
	var pools map[string]host.Pool
	if isNew {
		pools, err = listPools(ctx, build, unlisted)
		if err != nil {
			return nil, err
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.hasGPU = m.hasGPU || slices.ContainsFunc(devices, func(d Device) bool { return !d.Software })
	if len(unlisted) > 0 {
		m.lister, m.unlisted = build, unlisted
	}
	for name, pool := range pools {
		m.pools[name] = cmp.Or(m.pools[name], pool)
	}
	return devices, nil
}

func listPools(ctx context.Context, build install.Build, names map[string]string) (map[string]host.Pool, error) {
	listed, err := install.ListDevices(ctx, build)
	pools := map[string]host.Pool{}
	for _, d := range listed {
		if pool := names[d.ID]; pool != "" {
			pools[pool] = host.Pool{Total: d.Memory, Free: d.Free}
		}
	}
	return pools, err
}

// Memory returns every pool as it is now.
func (m *Machine) Memory(ctx context.Context) (map[string]host.Pool, error) {
	m.mu.Lock()
	build, unlisted := m.lister, m.unlisted
	m.mu.Unlock()
	pools, err := m.Host.Memory(ctx)
	if err != nil || len(unlisted) == 0 {
		return pools, err
	}
	more, err := listPools(ctx, build, unlisted)
	maps.Copy(pools, more)
	return pools, err
}

// Discount counts what a running server's workers hold as free, so that a plan comes out as that server's would.
func (m *Machine) Discount(held size.Pools) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, pool := range m.pools {
		pool.Free = min(pool.Free+held[name], pool.Total)
		m.pools[name] = pool
	}
}
