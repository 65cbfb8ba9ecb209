package plan

import (
	"runtime"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
	"drayman/internal/text/size"
)

// On the CPU alone, llama-server copies weights of some types into a layout that multiplies faster, which it calls
// repacking. A memory-mapped file stays resident beside that copy, so the worker seems to need nearly twice its
// weights. Such a model is therefore read into memory instead of mapped, which takes no longer.

// repackable reports whether llama.cpp repacks a matrix of this type on a usual processor.
func repackable(t gguf.Type) bool {
	types := []string{"Q4_0", "Q4_K", "IQ4_NL", "MXFP4"}
	if runtime.GOARCH == "arm64" {
		types = append(types, "Q5_K", "Q6_K", "Q8_0")
	}
	return slices.Contains(types, t.Name())
}

func (r *run) repacks(p placement) bool { return p.offloaded() == 0 && !r.noRepack }

// avoidsMapping reports whether the plan turns off mmap, because a large part of the weights is repacked.
func (r *run) avoidsMapping(p placement) bool {
	return r.recent && r.loadMode == "" && r.repacks(p) && r.model.repackable > r.model.bytes()/10
}

// maps reports whether the worker maps its weights.
func (r *run) maps(p placement) bool {
	return !r.avoidsMapping(p) && slices.Contains([]string{"", "auto", "mmap", "mmap+mlock"}, r.loadMode)
}

// copies returns the bytes of the weights that are resident twice.
func (r *run) copies(s *shape, p placement) float64 {
	switch {
	case !r.repacks(p):
		return 0
	case r.recent && r.maps(p):
		return float64(s.repackable)
	}
	// Embeddings are looked up in their own layout, even where the output has a repacked copy of them.
	// An older build may not repack at all, and if it does, the kernel can drop the pages of the file.
	return float64(s.tiedRepackable)
}

// sleep says what a frozen worker still holds: all but the weights that are mapped from their files.
// It is nil for one that uses a GPU.
func (r *run) sleep(p placement) *launch.Sleep {
	if p.offloaded() > 0 {
		return nil
	}
	held := r.memory(p)[size.RAM]
	for _, s := range r.shapes() {
		if r.maps(p) && r.loadMode != "mmap+mlock" {
			held -= s.bytes()
		}
	}
	return launch.Freezing(size.Pools{size.RAM: max(held, 0)})
}
