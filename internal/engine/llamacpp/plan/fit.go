package plan

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

const (
	contextStep = 4096
	// A context shrinks to usefulContext to keep work on a GPU, and to leastContext to run at all.
	usefulContext = 8192
	leastContext  = 2048
	// retryShare is how much of its memory on a card a launch may take after running out there.
	retryShare = 0.85
)

// choice is one way to run a model: a context, and a place for each of its parts.
type choice struct {
	run
	placement
}

func (c choice) memory() size.Pools { return c.run.memory(c.placement) }

func (c choice) withContext(tokens int64) choice {
	c.context = tokens
	return c
}

// fitter finds the best choice within a budget. It gives things up in the order of their cost:
//
//  1. context that no request has needed, down to usefulContext;
//  2. experts, layer by layer, since a token uses few of them;
//  3. the projector, which only images use;
//  4. whole layers.
//
// What the user has set is never given up.
type fitter struct {
	in     Input
	base   *run // with nothing given up
	layers int  // to offload if all goes well; the output counts as one
}

func newFitter(r *run, in Input) *fitter {
	f := &fitter{in: in, base: r, layers: len(r.model.layers) + 1}
	if r.gpuLayers >= 0 {
		f.layers = int(min(int64(f.layers), r.gpuLayers))
	}
	if len(in.GPUs) == 0 && (in.GPUs != nil || !in.Unified) {
		f.layers = 0
	}
	return f
}

// choosesContext reports whether the plan may shrink and grow the context. It may not for an embedder, whose callers
// rely on a fixed length when they split their texts.
func (f *fitter) choosesContext() bool { return f.in.Context == 0 && !f.base.pools() && !f.base.byHand }

func (f *fitter) trained() int64 { return cmp.Or(f.base.model.trained, defaultContext) }

// contexts returns three context sizes: the preferred one, the smallest that is accepted to keep work on a GPU, and
// the smallest that is accepted to run at all.
func (f *fitter) contexts() (wanted, useful, least int64) {
	wanted = f.base.context
	if !f.choosesContext() {
		return wanted, wanted, wanted
	}
	// Doubling keeps a growing conversation from causing many reloads.
	needed := int64(leastContext)
	for needed < int64(f.in.Needed) {
		needed *= 2
	}
	needed = min(needed, f.trained())
	wanted = max(wanted, needed)
	if f.in.KeepContext {
		return wanted, wanted, wanted
	}
	// The doubled size may not fit. Move work to the CPU only for a margin of a quarter over what is needed.
	needed = min(needed, roundUp(int64(f.in.Needed)*5/4))
	useful = min(max(usefulContext, needed, roundUp(int64(f.in.Likely))), wanted)
	return wanted, useful, min(leastContext, useful)
}

func roundUp(tokens int64) int64 { return (tokens + contextStep - 1) / contextStep * contextStep }

// fit returns the best choice. If none fits, it returns the smallest, which shows how much is missing.
func (f *fitter) fit() choice {
	wanted, useful, least := f.contexts()
	if context, ok := largest(useful, wanted, func(n int64) bool { return f.fits(f.whole(n)) }); ok {
		return f.whole(context)
	}
	context, ok := largest(least, useful, f.runsWith)
	c := f.place(context)
	if ok { // the memory that is left over goes to the context
		c.context, _ = largest(context, wanted, func(n int64) bool { return f.fits(c.withContext(n)) })
	}
	return c
}

func (f *fitter) runsWith(context int64) bool { return f.fits(f.place(context)) }

// largestContext returns the context that a long prompt could be given.
func (f *fitter) largestContext() int64 {
	if !f.choosesContext() {
		return f.base.context
	}
	most := min(f.trained(), maxTokens/f.base.slots)
	context, _ := largest(min(leastContext, most), most, f.runsWith)
	return context
}

// bound says what keeps the context from being larger than most.
func (f *fitter) bound(most int64) launch.Bound {
	switch {
	case most >= f.trained():
		return launch.ByModel
	case f.choosesContext():
		return launch.ByMemory
	}
	return launch.BySetting
}

// largest returns the largest context from least to most for which good is true, or least and false if there is none.
// Between the two ends it tries only multiples of contextStep.
func largest(least, most int64, good func(int64) bool) (context int64, ok bool) {
	if good(most) {
		return most, true
	}
	steps := int((most - 1) / contextStep)
	at := func(step int) int64 { return max(int64(step)*contextStep, least) }
	firstBad := sort.Search(steps+1, func(step int) bool { return !good(at(step)) })
	return at(firstBad - 1), firstBad > 0
}

// whole returns the choice that has this context and moves nothing to the CPU. It may not fit.
func (f *fitter) whole(context int64) choice {
	r := *f.base
	r.context = context
	return f.spread(r, f.layers)
}

// place keeps as much on the GPUs as they hold with this context.
func (f *fitter) place(context int64) choice {
	c := f.whole(context)
	if f.fitsGPUs(c) || f.base.byHand && f.base.gpuLayers >= 0 {
		return c
	}
	r := c.run
	if count := len(r.model.layers); r.cpuExperts == 0 && r.model.hasExperts() {
		r.cpuExperts = int64(sort.Search(count, func(n int) bool {
			r.cpuExperts = int64(n)
			return f.fitsGPUs(f.spread(r, f.layers))
		}))
		c = f.spread(r, f.layers)
		if f.fitsGPUs(c) {
			return c
		}
	}
	r.cpuVision = true
	if r.gpuLayers >= 0 {
		return f.spread(r, f.layers)
	}
	givenUp := sort.Search(f.layers, func(n int) bool { return f.fitsGPUs(f.spread(r, f.layers-n)) })
	return f.spread(r, f.layers-givenUp)
}

func (s *shape) hasExperts() bool {
	return slices.ContainsFunc(s.layers, func(l layer) bool { return l.experts > 0 })
}

// movesExperts reports whether the plan, and not the user, keeps experts on the CPU.
func (f *fitter) movesExperts(c choice) bool {
	return c.offloaded() > 0 && c.cpuExperts != f.base.cpuExperts
}

// spread distributes a number of layers over the cards, and tries other splits if the first does not fit.
func (f *fitter) spread(r run, layers int) choice {
	cards := f.in.GPUs
	switch {
	case layers == 0:
		return choice{run: r}
	case f.in.Unified && len(cards) < 2:
		return choice{r, placement{cards: cards, counts: []int{layers}, unified: true}}
	}
	shares := f.shares()
	if f.in.Choose && len(r.split) == 0 {
		// One card is as fast as several, and leaves the others to other models.
		roomiest := cards[slices.Index(shares, slices.Max(shares))]
		if c := (choice{r, placement{cards: []int{roomiest}, counts: []int{layers}, unified: f.in.Unified}}); f.fitsGPUs(c) {
			return c
		}
	}
	c := choice{r, placement{cards: cards, counts: divide(layers, shares), unified: f.in.Unified}}
	if len(cards) == 1 || len(r.split) > 0 || f.fitsGPUs(c) {
		return c
	}
	return f.pack(r, layers)
}

// shares returns the user's split, or else one in proportion to the budgets.
func (f *fitter) shares() []float64 {
	shares := make([]float64, len(f.in.GPUs))
	copy(shares, f.base.split)
	if slices.Max(shares) > 0 {
		return shares
	}
	for i, card := range f.in.GPUs {
		budget, limited := f.in.Budget[size.GPU(card)]
		if !limited {
			budget = size.TiB
		}
		shares[i] = max(float64(budget), 1)
	}
	return shares
}

// pack fills the cards from the last to the first, for layers that differ in size: the output is large,
// and a layer without its experts is small. It leaves out a card that holds none.
func (f *fitter) pack(r run, layers int) choice {
	c := choice{r, placement{cards: f.in.GPUs, counts: make([]int, len(f.in.GPUs)), unified: f.in.Unified}}
	c.counts[0] = layers
	for i := len(c.cards) - 1; i > 0; i-- {
		left, pool := c.counts[0], size.GPU(c.cards[i])
		c.counts[i] = sort.Search(left, func(n int) bool {
			c.counts[0], c.counts[i] = left-n-1, n+1
			return f.over(c.memory(), pool)
		})
		c.counts[0] = left - c.counts[i]
	}
	used := placement{unified: c.unified}
	for i, count := range c.counts {
		if count > 0 {
			used.cards, used.counts = append(used.cards, c.cards[i]), append(used.counts, count)
		}
	}
	return choice{r, used}
}

func (f *fitter) over(memory size.Pools, pool string) bool {
	most, limited := f.in.Budget[pool]
	return limited && memory[pool] > most
}

func (f *fitter) fits(c choice) bool { return f.fitsGPUs(c) && !f.over(c.memory(), size.RAM) }

func (f *fitter) fitsGPUs(c choice) bool {
	if c.unified {
		return c.onUnifiedGPU() <= f.unifiedLimit()
	}
	memory := c.memory()
	return !slices.ContainsFunc(c.cards, func(card int) bool { return f.over(memory, size.GPU(card)) })
}

// unifiedLimit returns how much RAM the GPU may work in. It has no pool, but may be given a budget all the same.
func (f *fitter) unifiedLimit() int64 {
	limit := cmp.Or(f.in.UnifiedLimit, math.MaxInt64)
	if budget, limited := f.in.Budget[f.unifiedName()]; limited {
		return min(limit, budget)
	}
	return limit
}

func (f *fitter) unifiedName() string {
	if len(f.in.GPUs) == 0 {
		return size.GPU(0)
	}
	return size.GPU(f.in.GPUs[0])
}

// onUnifiedGPU returns the part of the choice's RAM that the GPU works in.
func (c choice) onUnifiedGPU() int64 {
	c.placement = placement{cards: []int{0}, counts: []int{c.offloaded()}}
	return c.memory()[size.GPU(0)]
}

// smaller returns the budgets to try after running out of memory. It names only the pools for which a smaller choice
// exists.
func (f *fitter) smaller(c choice) size.Pools {
	memory, budgets := c.memory(), size.Pools{}
	_, _, least := f.contexts()
	if half := max(c.context/2/contextStep*contextStep, least); half < c.context {
		budgets[size.RAM] = c.withContext(half).memory()[size.RAM]
	}
	if budgets[size.RAM] >= memory[size.RAM] {
		delete(budgets, size.RAM)
	}
	if c.unified {
		memory[f.unifiedName()] = c.onUnifiedGPU()
	}
	onCards := size.Pools{}
	for pool, bytes := range memory {
		if pool != size.RAM {
			onCards[pool] = int64(float64(bytes) * retryShare)
		}
	}
	tighter := *f
	tighter.in.Budget = size.Pools{}
	maps.Copy(tighter.in.Budget, f.in.Budget)
	maps.Copy(tighter.in.Budget, onCards)
	if len(onCards) > 0 && tighter.fits(tighter.fit()) {
		maps.Copy(budgets, onCards)
	}
	return budgets
}
