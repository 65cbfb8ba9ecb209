// Package host is the one reader of host figures: memory, cards, the processor, and what processes use.
//
// Figures are read when asked for. RAM costs a few small file reads; whatever touches an NVIDIA card runs
// nvidia-smi, which takes tens of milliseconds. A Host is safe for concurrent use.
package host

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"drayman/internal/text/size"
)

// RootVar names a folder whose proc/meminfo, proc/self/cgroup and sys/fs/cgroup stand in for Linux's own.
const RootVar = "DRAYMAN_HOST_ROOT"

// Host reads the figures of this machine.
type Host struct {
	root   string // of the meminfo and cgroup files
	drm    string // where the kernel lists graphics cards
	nvidia nvidia
}

// New returns a reader. It reads nothing yet.
func New() *Host {
	return &Host{root: cmp.Or(os.Getenv(RootVar), "/"), drm: "/sys/class/drm", nvidia: nvidia{timeout: smiTimeout}}
}

// Root is the folder that holds the proc and sys from which memory is read: "/", unless RootVar names another.
func (h *Host) Root() string { return h.root }

// Pool is one kind of memory, in bytes. Free includes what the kernel would reclaim on demand.
type Pool struct {
	Total, Free int64
}

// The makers whose cards can be read without an engine.
const (
	NVIDIA = "NVIDIA"
	AMD    = "AMD"
)

// GPU is one card.
type GPU struct {
	// Index is the number that nvidia-smi shows, whatever CUDA_VISIBLE_DEVICES hides or reorders.
	// AMD cards are counted in bus order, or in that of ROCR_VISIBLE_DEVICES.
	Index  int
	Vendor string
	Name   string
	UUID   string // empty on some of AMD's
	// Total and Free are zero if the card has no memory of its own, or does not report it.
	Total, Free int64
	Unified     bool // the card uses the host's RAM
}

// Usage is what a set of processes holds.
type Usage struct {
	// Peak has the sum of their peak resident sizes, and what they hold on each card now.
	Peak size.Pools
	// Resident is the sum of their resident sizes now.
	Resident int64
	// FileBacked is their resident mapped files, which count as free although a running model needs them.
	FileBacked int64
	// Reclaimable is the part of FileBacked that is not locked: what the kernel can take once they are frozen.
	Reclaimable int64
}

// Memory returns the RAM pool and one pool for each card with memory of its own.
// It fails if cards that were seen before no longer answer.
func (h *Host) Memory(ctx context.Context) (map[string]Pool, error) {
	cards, err := h.cards(ctx)
	if err != nil {
		return nil, err
	}
	ram, err := h.RAM()
	if err != nil {
		return nil, err
	}
	pools := map[string]Pool{size.RAM: ram}
	for _, card := range cards {
		if card.Total > 0 {
			pools[size.GPU(card.Index)] = Pool{Total: card.Total, Free: card.Free}
		}
	}
	return pools, nil
}

// GPUs returns the NVIDIA cards that workers may use or, without any, the AMD ones.
// If the cards no longer answer it returns them as they were last seen.
func (h *Host) GPUs(ctx context.Context) []GPU {
	cards, _ := h.cards(ctx)
	return cards
}

func (h *Host) cards(ctx context.Context) ([]GPU, error) {
	cards, err := h.nvidia.cards(ctx)
	if len(cards) == 0 && err == nil {
		return usableAMD(amdCards(h.drm)), nil
	}
	return visible(cards, cudaDevices), err
}

// Unified reports whether the GPU works in the host's RAM, as on Apple silicon, GB10 and Jetson.
func (h *Host) Unified() bool {
	if runtime.GOOS == "darwin" {
		return runtime.GOARCH == "arm64"
	}
	cards := h.GPUs(context.Background())
	return len(cards) > 0 && !slices.ContainsFunc(cards, func(g GPU) bool { return !g.Unified })
}

// residency is one process's resident size at its peak and now, and how much of it is mapped files, or locked.
type residency struct{ peak, now, mapped, locked int64 }

// Usage measures the processes. Those that have gone count as nothing.
func (h *Host) Usage(ctx context.Context, pids []int) Usage {
	u := Usage{Peak: size.Pools{}}
	for _, pid := range pids {
		if r := resident(ctx, pid); r.peak > 0 {
			u.Peak[size.RAM] += r.peak
			u.Resident += r.now
			u.FileBacked += r.mapped
			u.Reclaimable += max(r.mapped-r.locked, 0)
		}
	}
	if len(pids) > 0 {
		h.nvidia.addUsage(ctx, pids, u.Peak)
	}
	return u
}

// readText returns a small file's text, or nothing if it cannot be read.
func readText(dir, name string) string {
	data, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.TrimSpace(string(data))
}
