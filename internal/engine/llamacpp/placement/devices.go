// Package placement keeps track of what a launch of llama-server is planned against: the devices that the
// engine can use, the memory that they have to give, the context that requests need, and what has been
// learned from running out of memory. The planning itself is pure, and is in package plan.
package placement

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/sys/host"
)

// Device is a GPU that an engine can use.
type Device struct {
	Index int // its number in `gpus`, and that of its pool
	// ID is the engine's name for it. It is empty if --device is not needed to pick it.
	ID   string
	Name string
	// Shared says that it works in the host's RAM, and so has no pool.
	Shared bool
	Limit  int64 // how much RAM a shared device may use; 0 if that is not known
	// Software says that it is a driver which computes on the CPU, far more slowly than the engine itself.
	Software bool
	// Unlisted says that only the engine knows of it, so that only the engine can tell its free memory.
	Unlisted bool
}

var (
	softwareName = regexp.MustCompile(`(?i)llvmpipe|lavapipe|swiftshader|Microsoft Basic Render`)
	nvidiaName   = regexp.MustCompile(`NVIDIA|GeForce|Quadro|Tesla`)
	amdName      = regexp.MustCompile(`AMD|Radeon|RADV`)
	// SYCL does not say which of Intel's GPUs are integrated.
	integratedIntel = regexp.MustCompile(`Iris|HD Graphics|Intel\(R\) Graphics|Arc\(TM\) (Graphics|\d+[TV]\b)`)
)

// vendorOf returns the maker of a device, if the host can read that maker's cards.
func vendorOf(d install.Device) string {
	switch {
	case d.Backend == "CUDA", nvidiaName.MatchString(d.Name):
		return host.NVIDIA
	case d.Backend == "ROCm", amdName.MatchString(d.Name):
		return host.AMD
	}
	return ""
}

// sharesRAM reports whether a device works in a RAM of so many bytes. Jetson's only sign is that it has them all.
func sharesRAM(d install.Device, ram int64) bool {
	return d.Integrated || softwareName.MatchString(d.Name) ||
		(d.Backend == "SYCL" && integratedIntel.MatchString(d.Name)) ||
		(d.Backend == "CUDA" && distance(d.Memory, ram) < ram/100)
}

func distance(a, b int64) int64 { return max(a-b, b-a) }

// Match numbers an engine's devices. One that is among the host's cards has that card's number, so that all
// engines count its memory in one pool. The others come after those, the best first.
func Match(listed []install.Device, cards []host.GPU, ram int64) []Device {
	if len(listed) == 0 {
		return nil
	}
	rank := func(d install.Device) int {
		switch {
		case softwareName.MatchString(d.Name):
			return 2
		case sharesRAM(d, ram):
			return 1
		}
		return 0
	}
	alone := len(listed) == 1
	listed = slices.SortedStableFunc(slices.Values(listed), func(a, b install.Device) int { return rank(a) - rank(b) })
	// A build with several back ends lists a card once for each. Keep only the first back end, which llama.cpp
	// prefers.
	backend := listed[0].Backend
	listed = slices.DeleteFunc(listed, func(d install.Device) bool { return d.Backend != backend })

	if (backend == "CUDA" || backend == "ROCm") && len(cards) > 0 && cards[0].Vendor == vendorOf(listed[0]) {
		return devicesOf(cards) // these back ends take the host's own numbers
	}
	var devices []Device
	next := 0
	for _, card := range cards {
		next = max(next, card.Index+1)
	}
	cards = slices.Clone(cards)
	for _, l := range listed {
		d := Device{ID: l.ID, Name: l.Name, Shared: sharesRAM(l, ram), Software: softwareName.MatchString(l.Name)}
		if i := nearest(cards, l); i >= 0 {
			d.Index, d.Shared = cards[i].Index, cards[i].Unified
			cards = slices.Delete(cards, i, i+1)
		} else {
			d.Index, d.Unlisted = next, true
			next++
		}
		if d.Shared {
			d.Limit = l.Memory
		}
		if alone && (!d.Unlisted || backend == "Metal") {
			d.ID = ""
		}
		devices = append(devices, d)
	}
	return devices
}

func devicesOf(cards []host.GPU) (devices []Device) {
	for _, card := range cards {
		devices = append(devices, Device{Index: card.Index, Name: card.Name, Shared: card.Unified})
	}
	return devices
}

// nearest returns the position of the card that a device most likely is, or -1. Drivers differ in their names
// for a card, so it goes by the maker and the size.
func nearest(cards []host.GPU, d install.Device) int {
	best := -1
	for i, card := range cards {
		if card.Vendor == vendorOf(d) && (best < 0 || distance(card.Total, d.Memory) < distance(cards[best].Total, d.Memory)) {
			best = i
		}
	}
	return best
}

// Use sets the devices of a plan's input: those that in.GPUs names or, if that is nil, all of the best type available.
// An integrated GPU would slow a discrete card down, and a software one is slower than the CPU.
func Use(in *plan.Input, devices []Device) {
	in.Choose = in.GPUs == nil
	used := slices.DeleteFunc(slices.Clone(devices), func(d Device) bool {
		if !in.Choose {
			return !slices.Contains(in.GPUs, d.Index)
		}
		return d.Software || (d.Shared && slices.ContainsFunc(devices, func(other Device) bool { return !other.Shared }))
	})
	in.Unified = len(used) > 0 && !slices.ContainsFunc(used, func(d Device) bool { return !d.Shared })
	for _, d := range used {
		if in.Choose {
			in.GPUs = append(in.GPUs, d.Index)
		}
		if d.ID != "" {
			if in.DeviceIDs == nil {
				in.DeviceIDs = map[int]string{}
			}
			in.DeviceIDs[d.Index] = d.ID
		}
		in.UnifiedLimit = cmp.Or(in.UnifiedLimit, d.Limit)
	}
}

// CheckNumbers says what is wrong with a model's `gpus`. It lets the numbers pass if the engine lists no device.
func CheckNumbers(gpus []int, devices []Device) error {
	var names []string
	for _, d := range devices {
		names = append(names, fmt.Sprintf("%d (%s)", d.Index, d.Name))
	}
	shared := 0
	for _, n := range gpus {
		i := slices.IndexFunc(devices, func(d Device) bool { return d.Index == n })
		switch {
		case len(devices) == 0:
		case i < 0:
			return fmt.Errorf("`gpus` names card %d, but its engine can use only %s", n, strings.Join(names, ", "))
		case devices[i].Shared:
			shared++
		}
	}
	if shared > 0 && shared < len(gpus) {
		return fmt.Errorf("`gpus` names both a card and a GPU that works in RAM; name one sort of %s", strings.Join(names, ", "))
	}
	return nil
}
