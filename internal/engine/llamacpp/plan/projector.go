package plan

import (
	"cmp"

	"drayman/internal/model/gguf"
)

const (
	// unknownEncoderScratch is allowed for a projector whose design has not been measured.
	unknownEncoderScratch = 512 * mib
	// largestImage is how many tokens llama-server lets an image take with Qwen's projectors, unless `args` say otherwise.
	largestImage = 4096
)

// encoder is what a projector's header says about the memory that an image takes while it is encoded.
// The zero value is an unknown design.
type encoder struct {
	width, hidden, heads float64
	patchPixels          float64
	patches              float64 // of each image, if all are scaled to one size
	tokenPatches         float64 // that make one token, if images keep their size
}

func encoderOf(m *gguf.Model) encoder {
	n := func(key string) float64 { return float64(min(max(m.Int("clip.vision."+key), 0), 1<<20)) }
	patch := n("patch_size")
	e := encoder{width: n("embedding_length"), hidden: n("feed_forward_length"), heads: n("attention.head_count"), patchPixels: patch * patch}
	if patch == 0 || m.Meta["clip.has_audio_encoder"] == true {
		return encoder{}
	}
	switch m.Text("clip.projector_type") {
	case "mlp", "gemma3":
		e.patches = n("image_size") * n("image_size") / e.patchPixels
	case "qwen3vl_merger":
		side := cmp.Or(n("spatial_merge_size"), 2)
		e.tokenPatches = side * side
	}
	return e
}

// imageScratch returns the bytes that the projector takes, beside its weights, once it has seen the largest image.
func (r *run) imageScratch() float64 {
	e := r.encoder
	patches := e.patches + e.tokenPatches*float64(cmp.Or(r.imageTokens, largestImage))
	if patches == 0 {
		return unknownEncoderScratch
	}
	const channels, pictureCopies = 3, 3
	perPatch := e.hidden + 6*e.width + pictureCopies*channels*e.patchPixels
	if r.noFlash {
		perPatch += patches * e.heads
	}
	return 4 * patches * perPatch
}
