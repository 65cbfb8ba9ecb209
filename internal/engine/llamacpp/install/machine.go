package install

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"drayman/internal/sys/host"
)

// machine describes the hardware that decides which build is fastest. It is read from the system, since no engine may
// be installed yet.
type machine struct {
	cpuFlags []string // as in /proc/cpuinfo
	cards
}

// cards says which GPU back ends this machine can use.
type cards struct {
	cuda   bool // NVIDIA's own driver
	hip    bool // AMD's driver for compute
	rocm   bool // and AMD's libraries, which llama.cpp's release does not bring
	vulkan bool
	metal  bool
}

func (c cards) any() bool { return c != cards{} }

// thisMachine is a variable so that tests can describe other machines.
var thisMachine = func() machine {
	m := machine{cpuFlags: host.CPUFlags()}
	visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	switch {
	case runtime.GOOS == "darwin":
		m.metal = runtime.GOARCH == "arm64"
	case !set || visible != "" && visible != "-1":
		m.cards = findCards("/")
	}
	return m
}

// findCards looks for Linux's device files under root. /sys alone would also show a container its host's cards.
func findCards(root string) (c cards) {
	has := func(patterns ...string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			found, _ := filepath.Glob(filepath.Join(root, pattern))
			return len(found) > 0
		})
	}
	c.cuda = has("dev/nvidiactl", "dev/nvgpu", "dev/nvhost-gpu", "usr/lib/wsl/lib/libcuda.so.1")
	c.vulkan = c.cuda
	nodes, _ := filepath.Glob(filepath.Join(root, "dev/dri/renderD*"))
	for _, node := range nodes {
		device := filepath.Join(root, "sys/class/drm", filepath.Base(node), "device")
		driver, _ := os.Readlink(filepath.Join(device, "driver"))
		address, _ := os.Readlink(device)
		switch filepath.Base(driver) {
		case "amdgpu":
			c.vulkan, c.hip = true, has("dev/kfd")
		case "xe", "nouveau", "asahi":
			c.vulkan = true
		case "i915":
			// This PCI address is that of Intel's integrated graphics, which are seldom faster than the CPU.
			c.vulkan = c.vulkan || !strings.HasSuffix(address, ":00:02.0")
		}
	}
	c.rocm = c.hip && has("opt/rocm*/lib/libhipblas.so*", "usr/lib*/libhipblas.so*", "usr/lib/*/libhipblas.so*")
	return c
}

// unusedFeatures returns the CPU's instructions that a probed build lacks. It leaves out AVX-512 and the like, whose
// gain is too small or uncertain.
func (m machine) unusedFeatures(b Build) []string {
	var unused []string
	for _, f := range []struct{ flag, feature string }{{"avx", "AVX"}, {"avx2", "AVX2"}, {"asimddp", "DOTPROD"}} {
		if len(b.CPUFeatures) > 0 && slices.Contains(m.cpuFlags, f.flag) && !slices.Contains(b.CPUFeatures, f.feature) {
			unused = append(unused, f.feature)
		}
	}
	return unused
}

// waste is how much of the machine a build leaves unused. Less is better.
type waste int

const (
	wastesCPU waste = 1 << iota
	wastesGPU
	wastesAll // there is no build, or it does not run
)

func (w waste) String() string {
	switch {
	case w == wastesAll:
		return "does not run"
	case w&wastesGPU != 0:
		return "does not use the GPU"
	}
	return "does not use the CPU's vector instructions"
}

func (m machine) waste(b Build) (w waste) {
	if len(m.unusedFeatures(b)) > 0 {
		w |= wastesCPU
	}
	if m.any() && !m.usesGPU(b) {
		w |= wastesGPU
	}
	return w
}

// usesGPU reports whether a probed build finds a GPU. On a machine with an NVIDIA card, integrated graphics do not
// count: they are all that Vulkan finds if NVIDIA's driver was installed for compute only.
func (m machine) usesGPU(b Build) bool {
	return slices.ContainsFunc(b.Devices, func(d Device) bool { return !m.cuda || !d.Integrated || strings.Contains(d.Name, "NVIDIA") })
}

// madeForGPU reports whether drayman installed the build for the sake of a card.
func madeForGPU(b Build) bool {
	return slices.ContainsFunc([]string{"cuda", "rocm", "vulkan"}, func(backend string) bool { return isVariant(b.Variant, backend) })
}

// onCUDA reports whether a probed build has the fastest back end for NVIDIA's cards.
func onCUDA(b Build) bool { return len(b.Devices) > 0 && b.Devices[0].Backend == "CUDA" }

// settled is the value of choice.Settled for a build on this machine.
func (m machine) settled(b Build) string { return fmt.Sprintf("%s %+v", stamp(b.Path), m.cards) }

// candidate is a build to try.
type candidate struct {
	origin  string
	variant string // empty leaves it to the origin
	gpu     bool   // it is worth having only if it finds a GPU
}

// candidates returns the builds that may suit the machine, fastest first. A build from any origin that uses the GPU
// goes before all that do not.
func (m machine) candidates() []candidate {
	var list []candidate
	for _, c := range []struct {
		suits           bool
		origin, variant string
	}{
		{m.cuda, OriginRelease, "cuda"},
		{m.rocm, OriginRelease, "rocm"},
		{m.vulkan, OriginRelease, "vulkan"},
		{m.metal, OriginRelease, plainVariant},
		// Debian has no CUDA back end, and its ROCm one is a download forty times the size of Vulkan's.
		{m.vulkan, OriginDebian, "vulkan"},
		{m.hip, OriginDebian, "rocm"},
		{m.cuda, OriginConda, "cuda"},
	} {
		if c.suits {
			list = append(list, candidate{c.origin, c.variant, true})
		}
	}
	return append(list, candidate{OriginRelease, plainVariant, false}, candidate{OriginDebian, plainVariant, false}, candidate{OriginConda, "", false})
}
