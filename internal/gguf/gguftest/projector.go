package gguftest

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"path/filepath"
	"testing"

	"drayman/internal/gguf"
)

// The projector scales every image to a square of imageSize pixels, and cuts it into square patches.
const (
	imageSize = 32
	patchSize = 8
)

// ImageTokens is how many tokens of context an image takes with a Projector.
const ImageTokens = (imageSize / patchSize) * (imageSize / patchSize)

// Projector returns the path of a new vision projector with random weights, in LLaVA's layout.
// It fits chat models of the default width. Different images lead to different replies.
func Projector(t testing.TB) string {
	t.Helper()
	m := newModel(Spec{Layers: 2, Width: defaultWidth, FeedForward: 2 * defaultWidth, Heads: 2})
	m.clip()
	path := filepath.Join(t.TempDir(), "mmproj.gguf")
	if err := writeFile(path, m.meta, m.tensors); err != nil {
		t.Fatal(err)
	}
	return path
}

// PNG returns a small image of one colour.
func PNG(t testing.TB, fill color.Color) []byte {
	t.Helper()
	picture := image.NewRGBA(image.Rect(0, 0, imageSize, imageSize))
	draw.Draw(picture, picture.Bounds(), image.NewUniform(fill), image.Point{}, draw.Src)
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		t.Fatal(err)
	}
	return encoded.Bytes()
}

func (m *model) clip() {
	m.meta = gguf.Metadata{
		"general.architecture":                     "clip",
		"general.name":                             "random clip",
		"general.type":                             "mmproj",
		"clip.has_vision_encoder":                  true,
		"clip.projector_type":                      "mlp",
		"clip.use_gelu":                            true,
		"clip.vision.image_size":                   uint32(imageSize),
		"clip.vision.patch_size":                   uint32(patchSize),
		"clip.vision.image_mean":                   []float32{0.5, 0.5, 0.5},
		"clip.vision.image_std":                    []float32{0.5, 0.5, 0.5},
		"clip.vision.block_count":                  uint32(m.Layers),
		"clip.vision.embedding_length":             uint32(m.Width),
		"clip.vision.projection_dim":               uint32(m.Width),
		"clip.vision.feed_forward_length":          uint32(m.FeedForward),
		"clip.vision.attention.head_count":         uint32(m.Heads),
		"clip.vision.attention.layer_norm_epsilon": float32(1e-5),
	}

	const channels = 3
	kernels := m.random(patchSize*patchSize*channels*m.Width, 0.1)
	m.tensors = append(m.tensors, gguf.Tensor{
		Name:  "v.patch_embd.weight",
		Shape: []int64{patchSize, patchSize, channels, int64(m.Width)},
		Type:  gguf.F32,
		Data: func(w io.Writer) error {
			_, err := w.Write(gguf.F32.Append(nil, kernels))
			return err
		},
	})
	m.exact("v.position_embd.weight", m.Width, m.random(ImageTokens*m.Width, 0.1))
	for i := range m.Layers {
		block := fmt.Sprintf("v.blk.%d.", i)
		for _, name := range []string{"attn_q", "attn_k", "attn_v", "attn_out"} {
			m.linear(block+name, m.Width, m.Width, true)
		}
		m.linear(block+"ffn_up", m.Width, m.FeedForward, true)
		m.linear(block+"ffn_down", m.FeedForward, m.Width, true)
		m.norm(block + "ln1")
		m.norm(block + "ln2")
	}
	m.linear("mm.0", m.Width, m.Width, true)
	m.linear("mm.2", m.Width, m.Width, true)
}
