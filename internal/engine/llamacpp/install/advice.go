package install

import (
	"cmp"
	"fmt"
	"strings"
)

// Advice returns a warning, with its remedy, for each way in which a probed build fails to use this machine's
// hardware.
func Advice(b Build) []string {
	m, p := thisMachine(), cmp.Or(b.project, Llama)
	upgrade := "run `drayman engine upgrade " + p.Name + "`"
	if b.Origin == OriginConfigured {
		upgrade = "remove `engine_path`"
	}
	var advice []string
	if unused := m.unusedFeatures(b); len(unused) > 0 {
		cure := upgrade
		if b.Origin == OriginRelease || b.Origin == OriginDebian {
			cure = "build " + p.Name + " on this machine and point `engine_path` at it"
		}
		advice = append(advice, fmt.Sprintf("This %s does not use your CPU's %s instructions, so models on the CPU may run at "+
			"half speed or less. For a faster build, %s.", p.program, strings.Join(unused, " and "), cure))
	}
	if m.waste(b)&wastesGPU != 0 {
		driver := "the card's driver is installed (for Vulkan, as by `apt install mesa-vulkan-drivers`)"
		if m.cuda {
			driver = "`nvidia-smi` works (for Vulkan, the driver also needs its graphics libraries, and `apt install libegl1 libxext6`)"
		}
		advice = append(advice, fmt.Sprintf("This %s finds no GPU, so models run on the CPU. Check that %s and that you may open the card's "+
			"files in /dev; then %s.", p.program, driver, upgrade))
	}
	return advice
}
