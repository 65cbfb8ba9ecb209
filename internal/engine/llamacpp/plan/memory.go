package plan

import (
	"math"

	"drayman/internal/size"
)

// Sizes are added up as floats, so that an absurd header gives a huge estimate and not a wrapped one.
const (
	mib = float64(size.MiB)

	processBytes  = 72 * mib  // the program, its libraries and its threads
	tokenBytes    = 500       // the tokenizer's tables, per vocabulary entry
	driverBytes   = 512 * mib // a GPU runtime, on the host and on each card
	visionScratch = 512 * mib // encoding one image
)

// memory returns what the worker takes of each pool with every slot full.
func (r *run) memory(p placement) size.Pools {
	use := map[string]float64{size.RAM: processBytes + float64(r.promptCache) + r.hostBuffers(r.model)}
	r.addModel(use, r.model, p)
	if r.draft != nil {
		use[size.RAM] += r.hostBuffers(r.draft)
		r.addModel(use, r.draft, p.whole(r.draft))
	}
	use[p.first()] += float64(r.lora)
	if r.projector > 0 {
		pool := p.first()
		if r.cpuVision {
			pool = size.RAM
		}
		use[pool] += float64(r.projector) + visionScratch
	}
	if p.offloaded() > 0 {
		use[size.RAM] += driverBytes
		for i := range len(r.model.layers) + 1 { // it is split as the layers are
			if i >= len(r.model.layers)+1-p.offloaded() {
				use[p.pool(i, r.model)] += float64(r.expertCache) / float64(p.offloaded())
			}
		}
		if !p.unified {
			for _, card := range p.cards {
				use[size.GPU(card)] += driverBytes
			}
		}
	}
	pools := size.Pools{}
	for name, bytes := range use {
		pools[name] = int64(min(math.Ceil(bytes/mib), 1<<32)) * size.MiB
	}
	return pools
}

func (r *run) addModel(use map[string]float64, s *shape, p placement) {
	use[size.RAM] += float64(s.input)
	computes := map[string]bool{}
	for i, l := range s.layers {
		pool := p.pool(i, s)
		experts, cache := pool, pool
		if int64(i) < r.cpuExperts {
			experts = size.RAM
		}
		if r.cpuCache {
			cache = size.RAM
		}
		use[pool] += float64(l.weights)
		use[experts] += float64(l.experts)
		use[cache] += r.cache(s, l)
		computes[pool], computes[experts], computes[cache] = true, true, true
	}
	last := p.pool(len(s.layers), s)
	use[last] += float64(s.output)
	if last != size.RAM {
		use[last] += float64(s.tied)
	}
	// A card gives all that is reserved; the host only what is written to, and chat scores few tokens.
	if !s.encoder && (r.pools() || p.offloaded() > 0) {
		use[last] += s.scores(r.batch)
	}
	// With any layer on a card, the first card also does the large products of the CPU's layers.
	computes[p.first()], computes[last] = true, true
	for pool := range computes {
		use[pool] += r.scratch(s)
	}
}

// cache returns the bytes that one layer keeps for all slots.
func (r *run) cache(s *shape, l layer) float64 {
	tokens := r.context
	if l.window > 0 && !r.fullWindow {
		tokens = min(tokens, l.window+r.batch)
	}
	return float64(r.slots) * r.layerState(s, l, (tokens+255)/256*256)
}

func (r *run) layerState(s *shape, l layer, tokens int64) float64 {
	bytes := float64(tokens) * (float64(l.keys)*r.keyBytes + float64(l.values)*r.valueBytes)
	if l.recurrent {
		bytes += s.state
	}
	return bytes
}

// scratch returns the bytes of one batch's intermediate results, which the layers share.
func (r *run) scratch(s *shape) float64 {
	perToken := 4*(4*float64(s.hidden)+8*float64(s.width)) + 6*float64(r.context) // activations, and the mask
	if r.noFlash {
		perToken += 4 * float64(r.context) * float64(s.heads)
	}
	// A BLAS library multiplies only floats, so one matrix at a time is unpacked for it.
	return float64(r.batch)*perToken + 4*float64(s.width)*float64(s.hidden)
}

// hostBuffers returns what stays in host memory wherever the layers are.
func (r *run) hostBuffers(s *shape) float64 {
	bytes := float64(s.vocabulary) * (tokenBytes + 32*float64(r.slots)) // and each slot's sampler
	if r.pools() {
		bytes += s.scores(r.batch)
	}
	for _, l := range s.layers {
		if l.recurrent || (l.window > 0 && !r.fullWindow) {
			bytes += float64(r.checkpoints*r.slots) * r.layerState(s, l, min(l.window, r.context))
		}
	}
	return bytes
}
