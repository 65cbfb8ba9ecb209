package gguftest

import (
	"bytes"
	"cmp"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"path/filepath"
	"testing"

	"drayman/internal/model/gguf"
)

// ImageTokens is how many tokens of context an image takes with a Projector.
const ImageTokens = 16

// ProjectorSpec describes a vision projector. The zero value is a tiny one in LLaVA's layout.
type ProjectorSpec struct {
	// Family is that of the chat model: Llama, Gemma3, or Qwen35, which keeps the size of each image.
	Family Family
	// ModelWidth is the chat model's Width.
	ModelWidth int
	// An image is scaled to a square of ImageSize pixels, and cut into squares of PatchSize.
	ImageSize, PatchSize int

	Layers, Width, FeedForward, Heads int
	Type                              gguf.Type // of the matrices
	Sparse                            bool      // as in a Spec
}

// Projector returns the path of a new vision projector with random weights, in LLaVA's layout.
// It fits chat models of the default width. Different images lead to different replies.
func Projector(t testing.TB) string { return ProjectorFile(t, ProjectorSpec{}) }

// ProjectorFile writes a projector into a temporary folder, and returns its path.
func ProjectorFile(t testing.TB, p ProjectorSpec) string {
	t.Helper()
	p.ModelWidth, p.ImageSize, p.PatchSize = cmp.Or(p.ModelWidth, defaultWidth), cmp.Or(p.ImageSize, 32), cmp.Or(p.PatchSize, 8)
	width := cmp.Or(p.Width, defaultWidth)
	m := newModel(Spec{Layers: cmp.Or(p.Layers, 2), Width: width, FeedForward: cmp.Or(p.FeedForward, 2*width), Heads: cmp.Or(p.Heads, 2), Type: p.Type})
	m.clip(p)
	path := filepath.Join(t.TempDir(), "mmproj.gguf")
	write := writeFile
	if p.Sparse {
		write = writeSparse
	}
	if err := write(path, m.meta, m.tensors); err != nil {
		t.Fatal(err)
	}
	return path
}

// PNG returns a small image of one colour.
func PNG(t testing.TB, fill color.Color) []byte { return SquarePNG(t, fill, 32) }

// SquarePNG returns an image of one colour, with so many pixels to a side.
func SquarePNG(t testing.TB, fill color.Color, side int) []byte {
	t.Helper()
	picture := image.NewRGBA(image.Rect(0, 0, side, side))
	draw.Draw(picture, picture.Bounds(), image.NewUniform(fill), image.Point{}, draw.Src)
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		t.Fatal(err)
	}
	return encoded.Bytes()
}

func (m *model) clip(p ProjectorSpec) {
	m.meta = gguf.Metadata{
		"general.architecture":                     "clip",
		"general.name":                             "random clip",
		"general.type":                             "mmproj",
		"clip.has_vision_encoder":                  true,
		"clip.projector_type":                      cmp.Or(map[Family]string{Gemma3: "gemma3", Qwen35: "qwen3vl_merger"}[p.Family], "mlp"),
		"clip.use_gelu":                            true,
		"clip.vision.image_size":                   uint32(p.ImageSize),
		"clip.vision.patch_size":                   uint32(p.PatchSize),
		"clip.vision.image_mean":                   []float32{0.5, 0.5, 0.5},
		"clip.vision.image_std":                    []float32{0.5, 0.5, 0.5},
		"clip.vision.block_count":                  uint32(m.Layers),
		"clip.vision.embedding_length":             uint32(m.Width),
		"clip.vision.projection_dim":               uint32(p.ModelWidth),
		"clip.vision.feed_forward_length":          uint32(m.FeedForward),
		"clip.vision.attention.head_count":         uint32(m.Heads),
		"clip.vision.attention.layer_norm_epsilon": float32(1e-5),
	}

	m.patches("v.patch_embd.weight", p.PatchSize)
	side := p.ImageSize / p.PatchSize
	m.exact("v.position_embd.weight", m.Width, m.random(side*side*m.Width, 0.1))
	for i := range m.Layers {
		block := fmt.Sprintf("v.blk.%d.", i)
		if p.Family == Qwen35 {
			m.linear(block+"attn_qkv", m.Width, 3*m.Width, true)
		} else {
			for _, name := range []string{"attn_q", "attn_k", "attn_v"} {
				m.linear(block+name, m.Width, m.Width, true)
			}
		}
		m.linear(block+"attn_out", m.Width, m.Width, true)
		m.feedForward(block, true)
		m.norm(block + "ln1")
		m.norm(block + "ln2")
	}
	m.project(p)
}

// patches adds the kernels that turn each patch into a vector.
func (m *model) patches(name string, side int) {
	const channels = 3
	m.exact(name, side, m.random(side*side*channels*m.Width, 0.1))
	m.tensors[len(m.tensors)-1].Shape = []int64{int64(side), int64(side), channels, int64(m.Width)}
}

// project adds what turns the encoder's output into the chat model's input.
func (m *model) project(p ProjectorSpec) {
	if p.Family == Gemma3 || p.Family == Qwen35 {
		m.fill("v.patch_embd.bias", m.Width, 0)
		m.norm("v.post_ln")
	}
	switch p.Family {
	case Gemma3:
		m.fill("mm.soft_emb_norm.weight", m.Width, 1)
		m.matrix("mm.input_projection.weight", p.ModelWidth, m.Width) // it is stored transposed
	case Qwen35:
		const merged = 2 // patches to a side of one token
		m.meta["clip.vision.spatial_merge_size"] = uint32(merged)
		m.patches("v.patch_embd.weight.1", p.PatchSize) // for a video's second frame
		m.linear("mm.0", merged*merged*m.Width, merged*merged*m.Width, true)
		m.linear("mm.2", merged*merged*m.Width, p.ModelWidth, true)
	default:
		m.linear("mm.0", m.Width, p.ModelWidth, true)
		m.linear("mm.2", p.ModelWidth, p.ModelWidth, true)
	}
}
