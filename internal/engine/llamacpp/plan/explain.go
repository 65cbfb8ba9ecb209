package plan

import (
	"fmt"
	"slices"
	"strings"

	"drayman/internal/text/size"
)

// OnCPU is the whole placement of a launch that uses no GPU and has given nothing up.
const OnCPU = "all layers on the CPU"

// explain says what runs where and, if something was given up, how much memory was missing.
func (f *fitter) explain(c choice) string {
	wanted, _, _ := f.contexts()
	parts := []string{c.where()}
	if c.offloaded() > 0 && c.cpuExperts > 0 && c.model.hasExperts() {
		parts = append(parts, fmt.Sprintf("the experts of %d on the CPU", min(c.cpuExperts, int64(len(c.model.layers)))))
	}
	if c.offloaded() > 0 && c.projector > 0 && c.cpuVision {
		parts = append(parts, "the projector on the CPU")
	}
	if c.context < wanted {
		parts = append(parts, fmt.Sprintf("a context of %d instead of %d", c.context, wanted))
	}
	if c.context > f.base.context {
		parts = append(parts, fmt.Sprintf("a context of %d for a long prompt", c.context))
	}
	return strings.Join(parts, ", ") + f.shortage(f.whole(wanted))
}

func (c choice) where() string {
	total, offloaded := len(c.model.layers)+1, c.offloaded()
	if offloaded == 0 {
		return OnCPU
	}
	var places []string
	for i, card := range c.cards {
		if len(c.cards) == 1 {
			places = append(places, size.GPU(card))
		} else {
			places = append(places, fmt.Sprintf("%s (%d)", size.GPU(card), c.counts[i]))
		}
	}
	if c.unified {
		places = []string{"the GPU"}
	}
	if offloaded == total {
		return fmt.Sprintf("all %d layers on %s", total, strings.Join(places, " and "))
	}
	return fmt.Sprintf("%d of %d layers on %s", offloaded, total, strings.Join(places, " and "))
}

// shortage returns a clause that says why the choice does not fit, or "" if it does.
func (f *fitter) shortage(c choice) string {
	const words = ": in full it needs %s of %s, and can have %s"
	memory := c.memory()
	switch {
	case f.fits(c):
		return ""
	case f.fitsGPUs(c):
		return fmt.Sprintf(words, size.Format(memory[size.RAM]), size.RAM, size.Format(f.in.Budget[size.RAM]))
	case c.unified:
		return fmt.Sprintf(words, size.Format(c.onUnifiedGPU()), "the GPU's share of RAM", size.Format(f.unifiedLimit()))
	}
	var need, have int64
	var pools []string
	for _, card := range slices.Sorted(slices.Values(f.in.GPUs)) {
		pool := size.GPU(card)
		need, have, pools = need+memory[pool], have+f.in.Budget[pool], append(pools, pool)
	}
	return fmt.Sprintf(words, size.Format(need), strings.Join(pools, " and "), size.Format(have))
}

// Processors reports where a launch computes, given the placement that Plan wrote for it.
func Processors(placement string) (gpu, cpu bool) {
	if strings.HasPrefix(placement, OnCPU) {
		return false, true
	}
	return true, !strings.HasPrefix(placement, "all ") || strings.Contains(placement, "on the CPU")
}
