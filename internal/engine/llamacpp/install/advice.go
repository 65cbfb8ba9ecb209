package install

import (
	"fmt"
	"slices"
	"strings"
)

// Advice says where a probed build wastes the machine, and how to get a faster one. cpuFlags are
// spelled as in /proc/cpuinfo.
func Advice(b Build, cpuFlags []string, hasGPU bool) []string {
	const fromRelease = "`drayman engine install llama.cpp --from release"
	const fromSource = "build llama.cpp on this machine and point engine_path at it"
	after := "."
	if b.Origin == OriginConfigured {
		after = ", then remove engine_path."
	}
	var advice []string
	if unused := unusedFeatures(b, cpuFlags); len(unused) > 0 {
		cure := "run " + fromRelease + "`" + after
		if b.Origin == OriginRelease {
			cure = fromSource + "."
		}
		advice = append(advice, fmt.Sprintf("This llama-server does not use your CPU's %s instructions, "+
			"so models on the CPU may run at half speed or less. For a faster build, %s", strings.Join(unused, " and "), cure))
	}
	if hasGPU && len(b.Devices) == 0 {
		if b.Variant != "" && b.Variant != plainVariant {
			return append(advice, fmt.Sprintf("This %s build of llama-server finds no GPU, so models run on the CPU. "+
				"Check the driver: `%s --list-devices` should show the card.", b.Variant, b.Path))
		}
		advice = append(advice, "This llama-server cannot use your GPU, so models run on the CPU. For a faster build, run "+
			fromRelease+" --variant cuda` (NVIDIA; rocm for AMD, vulkan for any card)"+after)
	}
	return advice
}

// unusedFeatures leaves out AVX-512 and the like, whose gain is too small or uncertain for a warning.
func unusedFeatures(b Build, cpuFlags []string) []string {
	var unused []string
	for _, f := range []struct{ flag, feature string }{{"avx", "AVX"}, {"avx2", "AVX2"}, {"asimddp", "DOTPROD"}} {
		if len(b.CPUFeatures) > 0 && slices.Contains(cpuFlags, f.flag) && !slices.Contains(b.CPUFeatures, f.feature) {
			unused = append(unused, f.feature)
		}
	}
	return unused
}
