package plan

import (
	"math"

	"drayman/internal/text/size"
)

// Sizes are added up as floats, so that an absurd header gives a huge estimate and not a wrapped one.
const (
	mib = float64(size.MiB)

	processBytes = 40 * mib  // the program, its libraries and its threads
	blasBytes    = 32 * mib  // more of the same, in a build that may have a BLAS library
	tokenBytes   = 200       // the tokenizer's tables, per vocabulary entry and per merge
	driverBytes  = 512 * mib // a GPU runtime, on the host and on each card
)

// memory returns what the worker takes of each pool with every slot full.
func (r *run) memory(p placement) size.Pools {
	use := map[string]float64{size.RAM: processBytes + float64(r.promptCache) + r.hostBuffers(r.model)}
	if !r.recent {
		use[size.RAM] += blasBytes
	}
	r.addModel(use, r.model, p)
	if r.draft != nil {
		use[size.RAM] += r.hostBuffers(r.draft)
		r.addModel(use, r.draft, p.whole(r.draft))
	}
	r.addDrafts(use, p)
	use[p.first()] += float64(r.lora)
	if r.projector > 0 {
		pool := p.first()
		if r.cpuVision {
			pool = size.RAM
		}
		use[pool] += float64(r.projector) + r.imageScratch()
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
	use[size.RAM] += float64(s.input) + r.copies(s, p)
	computes := map[string]bool{}
	var borrowed int64
	for i, l := range s.layers {
		pool := p.pool(i, s)
		experts, cache := pool, pool
		if int64(i) < r.cpuExperts {
			experts, borrowed = size.RAM, max(borrowed, l.experts)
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
	// Older builds reserve logits for a whole batch. On a card all of that is allocated. On the host only the pages
	// that are written count, and a chat model writes few.
	if !r.recent && !s.encoder && (r.pools() || p.offloaded() > 0) {
		use[last] += s.scores(r.batch)
	}
	// With any layer on a card, the first card also does the large matrix multiplications of the CPU's layers.
	computes[p.first()], computes[last] = true, true
	if p.first() != size.RAM {
		// For that it copies one expert matrix at a time, which may be two of a layer's three matrices fused into one.
		use[p.first()] += float64(borrowed) * 2 / 3
	}
	for pool := range computes {
		use[pool] += r.scratch(s, p)
	}
}

// cache returns the bytes that one layer keeps for all slots.
func (r *run) cache(s *shape, l layer) float64 {
	tokens := r.context
	if l.window > 0 && !r.fullWindow {
		tokens = min(tokens, l.window*(r.slots/r.caches())+r.batch)
	}
	state := r.layerState(s, l, 0)
	return float64(r.slots)*state + float64(r.caches())*(r.layerState(s, l, (tokens+255)/256*256)-state)
}

func (r *run) layerState(s *shape, l layer, tokens int64) float64 {
	bytes := float64(tokens) * (float64(l.keys)*r.keyBytes + float64(l.values)*r.valueBytes)
	if l.recurrent {
		bytes += s.state
	}
	return bytes
}

// scratch returns the bytes of one batch's intermediate results, which the layers share.
func (r *run) scratch(s *shape, p placement) float64 {
	hidden, width, context := float64(s.hidden), float64(s.width), float64(r.context)
	// For each token: three results of the widest step, a quantized copy of one, a few of the model's width, and the mask.
	perToken, unpacked := 4*(3.25*hidden+5*width)+2*context, 0.0
	if s.arch == "bert" { // its feed-forward layers have no gate
		perToken = 4*(1.25*hidden+6*width) + 2*context
	}
	if !r.recent || p.offloaded() > 0 {
		// Older builds take more, and so do cards, which keep up to four masks. A BLAS library multiplies only floats, so
		// one matrix at a time is unpacked for it.
		perToken, unpacked = 4*(4*hidden+8*width)+6*context, 4*width*hidden
	}
	if r.noFlash {
		perToken += 4 * context * float64(s.heads)
	}
	return float64(r.batch)*perToken + unpacked
}

// hostBuffers returns what stays in host memory wherever the layers are.
func (r *run) hostBuffers(s *shape) float64 {
	const samplerBytes = 32 // per vocabulary entry, in each slot
	bytes := float64(s.vocabulary+s.merges)*tokenBytes + float64(s.vocabulary*r.slots)*samplerBytes
	if r.pools() && !r.recent {
		bytes += s.scores(r.batch)
	}
	for _, l := range s.layers {
		if !r.isFixed(l) {
			continue
		}
		kept := l.window
		if !r.recent && kept > 0 {
			kept += r.batch // a context checkpoint has all that the layer caches, and not only its window
		}
		bytes += float64(r.checkpoints*r.slots) * r.layerState(s, l, min(kept, r.context))
	}
	return bytes
}
