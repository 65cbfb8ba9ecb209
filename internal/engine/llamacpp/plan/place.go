package plan

import (
	"math"
	"strconv"
	"strings"

	"drayman/internal/text/size"
)

// placement says where layers run. As in llama.cpp, the output counts as one more layer, the last
// layers are the ones offloaded, and the cards take them in order. The zero value is the CPU.
type placement struct {
	cards   []int
	counts  []int // layers on each card
	unified bool
}

func (p placement) offloaded() int {
	total := 0
	for _, n := range p.counts {
		total += n
	}
	return total
}

// pool returns the pool of layer i.
func (p placement) pool(i int, s *shape) string {
	i -= len(s.layers) + 1 - p.offloaded()
	if i < 0 || p.unified {
		return size.RAM
	}
	card := 0
	for ; i >= p.counts[card]; card++ {
		i -= p.counts[card]
	}
	return size.GPU(p.cards[card])
}

// first returns the pool of what is not split between cards.
func (p placement) first() string {
	if p.unified || p.offloaded() == 0 {
		return size.RAM
	}
	return size.GPU(p.cards[0])
}

// whole places all of another model on the same cards, in the same proportions.
func (p placement) whole(s *shape) placement {
	if p.offloaded() == 0 {
		return p
	}
	shares := make([]float64, len(p.counts))
	for i, n := range p.counts {
		shares[i] = float64(n)
	}
	p.counts = divide(len(s.layers)+1, shares)
	return p
}

// divide shares out n layers as llama.cpp does.
func divide(n int, shares []float64) []int {
	var total, sum float64
	for _, share := range shares {
		total += share
	}
	counts, given := make([]int, len(shares)), 0
	for i, share := range shares {
		sum += share
		counts[i] = int(math.Ceil(sum/total*float64(n))) - given
		given += counts[i]
	}
	return counts
}

// flags says where the choice's parts go.
func (f *fitter) flags(c choice) []string {
	flags := []string{"--n-gpu-layers", strconv.Itoa(c.offloaded())}
	switch {
	case c.offloaded() == 0:
		flags = append(flags, "--device", "none") // otherwise large batches would still borrow a GPU
	case f.in.DeviceIDs != nil:
		var ids []string
		for _, card := range c.cards {
			ids = append(ids, f.in.DeviceIDs[card])
		}
		flags = append(flags, "--device", strings.Join(ids, ","))
	}
	if len(c.counts) > 1 {
		flags = append(flags, "--tensor-split", commas(c.counts))
	}
	if f.movesExperts(c) {
		flags = append(flags, "--n-cpu-moe", strconv.FormatInt(c.cpuExperts, 10))
	}
	if f.movesExperts(c) && c.unified {
		// Metal would map the whole file from the first GPU tensor to the last, including the experts in between.
		flags = append(flags, "--no-mmap")
	}
	if c.projector > 0 && (c.offloaded() == 0 || c.cpuVision != f.base.cpuVision) {
		flags = append(flags, "--no-mmproj-offload")
	}
	return flags
}

// env numbers the cards as nvidia-smi does, and hides all others.
func (f *fitter) env(c choice) map[string]string {
	env := map[string]string{}
	if c.offloaded() == 0 || (f.in.DeviceIDs == nil && len(c.cards) > 0) {
		env["CUDA_DEVICE_ORDER"], env["CUDA_VISIBLE_DEVICES"] = "PCI_BUS_ID", commas(c.cards)
	}
	if c.avoidsMapping(c.placement) {
		env["LLAMA_ARG_LOAD_MODE"] = "none"
		// Such a worker cannot sleep, so each swap starts it anew. With huge pages that takes half the time.
		env["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
	}
	return env
}

func commas(numbers []int) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.Itoa(n)
	}
	return strings.Join(texts, ",")
}
