package plan

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/size"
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
	if i -= len(s.layers) + 1 - p.offloaded(); i < 0 || p.unified {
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

// place offloads as many layers as the budgets allow, or as many as the user asked for.
func (r *run) place(in Input) placement {
	layers := len(r.model.layers) + 1
	if r.gpuLayers >= 0 {
		layers = int(min(int64(layers), r.gpuLayers))
	}
	switch {
	case layers == 0 || (len(in.GPUs) == 0 && (in.GPUs != nil || !in.Unified)):
		return placement{}
	case in.Unified:
		return placement{cards: in.GPUs, counts: []int{layers}, unified: true}
	}
	shares := r.cardShares(in)
	for ; layers > 0; layers-- {
		p := placement{cards: in.GPUs, counts: divide(layers, shares)}
		if r.gpuLayers >= 0 || r.overfull(p, in.GPUBudget) < 0 {
			return p
		}
		if len(r.split) == 0 && r.rebalance(p, in.GPUBudget) {
			return p
		}
	}
	return placement{}
}

// cardShares returns the user's split, or else one in proportion to the budgets.
func (r *run) cardShares(in Input) []float64 {
	shares := make([]float64, len(in.GPUs))
	if copy(shares, r.split); slices.Max(shares) > 0 {
		return shares
	}
	for i, card := range in.GPUs {
		budget, limited := in.GPUBudget[size.GPU(card)]
		if !limited {
			budget = size.TiB
		}
		shares[i] = max(float64(budget), 1)
	}
	return shares
}

// overfull returns the position of the first card that is over its budget, or -1.
func (r *run) overfull(p placement, budget size.Pools) int {
	memory := r.memory(p)
	return slices.IndexFunc(p.cards, func(card int) bool {
		most, limited := budget[size.GPU(card)]
		return limited && memory[size.GPU(card)] > most
	})
}

// rebalance moves layers off cards that are over budget, since the output layer and the projector
// make the shares uneven. It changes p's counts, and reports whether they fit.
func (r *run) rebalance(p placement, budget size.Pools) bool {
	for range 8 * (len(p.cards) - 1) {
		from := r.overfull(p, budget)
		if from < 0 || p.counts[from] == 0 {
			break
		}
		p.counts[from]--
		p.counts[(from+1)%len(p.cards)]++
	}
	return r.overfull(p, budget) < 0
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

func (p placement) flags(r *run) []string {
	flags := []string{"--n-gpu-layers", strconv.Itoa(p.offloaded())}
	switch {
	case p.offloaded() == 0:
		// Otherwise large batches and the projector would still borrow a GPU.
		if flags = append(flags, "--device", "none"); r.projector > 0 {
			flags = append(flags, "--no-mmproj-offload")
		}
	case len(p.counts) > 1:
		flags = append(flags, "--tensor-split", commas(p.counts))
	}
	return flags
}

// env numbers the cards as nvidia-smi does, and hides all others.
func (p placement) env() map[string]string {
	if p.unified && len(p.cards) == 0 {
		return nil
	}
	return map[string]string{"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": commas(p.cards)}
}

func commas(numbers []int) string {
	texts := make([]string, len(numbers))
	for i, n := range numbers {
		texts[i] = strconv.Itoa(n)
	}
	return strings.Join(texts, ",")
}
