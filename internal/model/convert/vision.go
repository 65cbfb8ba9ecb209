package convert

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/model/gguf"
)

// Idefics3 and SmolVLM are a Llama that reads the patches of a SigLIP encoder.

const (
	preprocessorFile = "preprocessor_config.json"
	templateFile     = "chat_template.json"
)

type visionConfig struct {
	Width       int64   `json:"hidden_size"`
	FeedForward int64   `json:"intermediate_size"`
	Layers      int64   `json:"num_hidden_layers"`
	Heads       int64   `json:"num_attention_heads"`
	Tile        int64   `json:"image_size"`
	Patch       int64   `json:"patch_size"`
	Epsilon     float32 `json:"layer_norm_eps"`
	Activation  string  `json:"hidden_act"`
	merge       int64   // the patches along each side of the square that becomes one token
}

// parseVision starts from the defaults of transformers, which leaves them out of nested sections.
func (c *config) parseVision(text []byte) error {
	v := &visionConfig{Width: 1152, FeedForward: 3072, Layers: 12, Heads: 16, Tile: 224, Patch: 32, Epsilon: 1e-6, Activation: "gelu_pytorch_tanh"}
	c.vision, c.Context, c.Layers, c.Width, c.FeedForward, c.Heads = v, 2048, 32, 4096, 11008, 32
	file := struct {
		Text         json.RawMessage `json:"text_config"`
		Vision       *visionConfig   `json:"vision_config"`
		Merge        int64           `json:"scale_factor"`
		Tied         bool            `json:"tie_word_embeddings"`
		Quantization any             `json:"quantization_config"`
	}{Text: []byte("{}"), Vision: v, Merge: 2}
	var inner struct {
		Type string `json:"model_type"`
	}
	if err := decodeJSON("config.json", text, &file); err != nil {
		return err
	}
	if err := cmp.Or(decodeJSON("config.json", file.Text, &inner), decodeJSON("config.json", file.Text, c)); err != nil {
		return err
	}
	v.merge, c.Tied, c.Quantization = file.Merge, file.Tied, file.Quantization
	err := checkBounds([]bounded{
		{"vision_config.hidden_size", v.Width, 1 << 14}, {"vision_config.intermediate_size", v.FeedForward, 1 << 16},
		{"vision_config.num_hidden_layers", v.Layers, 512}, {"vision_config.num_attention_heads", v.Heads, v.Width},
		{"vision_config.image_size", v.Tile, 1 << 12}, {"vision_config.patch_size", v.Patch, min(v.Tile, 64)}, {"scale_factor", v.merge, 16},
	})
	switch {
	case err != nil:
		return err
	case cmp.Or(inner.Type, "llama") != "llama":
		return unsupported("a %s whose text model is a %s", c.class, inner.Type)
	case v.Activation != "gelu_pytorch_tanh":
		return unsupported("a %s that sees with the activation %s", c.class, v.Activation)
	}
	return nil
}

func seeing(tensor string) bool {
	return strings.HasPrefix(tensor, "vision_model.") || strings.HasPrefix(tensor, "connector.")
}

func (m *model) visionText() error {
	maps.DeleteFunc(m.unused, func(name string, _ source) bool { return seeing(name) })
	if err := m.llama(); err != nil {
		return err
	}
	// Prefer the processor's chat template to the tokenizer's, which may not handle images. chat_template.jinja goes before both.
	processor, err := readDocument(m.dir, templateFile)
	if _, missing := readText(m.dir, "chat_template.jinja"); missing != nil && processor.Get("chat_template").Str != "" {
		m.meta["tokenizer.chat_template"] = processor.Get("chat_template").Str
	}
	return err
}

// projector collects the metadata and tensors of the image encoder, the file that llama.cpp calls mmproj.
func (m *model) projector() error {
	maps.DeleteFunc(m.unused, func(name string, _ source) bool { return !seeing(name) })
	v := m.cfg.vision
	m.meta = gguf.Metadata{
		"general.architecture":         "clip",
		"general.type":                 "mmproj",
		"general.file_type":            m.stored.FileType(),
		"general.quantization_version": uint32(2),

		"clip.has_vision_encoder":                  true,
		"clip.projector_type":                      "idefics3",
		"clip.use_gelu":                            true,
		"clip.vision.image_size":                   uint32(v.Tile),
		"clip.vision.patch_size":                   uint32(v.Patch),
		"clip.vision.embedding_length":             uint32(v.Width),
		"clip.vision.feed_forward_length":          uint32(v.FeedForward),
		"clip.vision.block_count":                  uint32(v.Layers),
		"clip.vision.attention.head_count":         uint32(v.Heads),
		"clip.vision.attention.layer_norm_epsilon": v.Epsilon,
		"clip.vision.projection_dim":               uint32(m.cfg.Width),
		"clip.vision.projector.scale_factor":       uint32(v.merge),
	}
	side := v.Tile / v.Patch
	patches, _ := m.pair("vision_model.embeddings.patch_embedding", "v.patch_embd", v.Width, 3, v.Patch, v.Patch)
	if patches.Type == gguf.Q8 {
		patches.Type = gguf.F16 // a convolution's weights cannot be quantized
	}
	m.take("vision_model.embeddings.position_embedding.weight", "v.position_embd.weight", side*side, v.Width).Type = gguf.F32
	for i := range v.Layers {
		from, to := fmt.Sprintf("vision_model.encoder.layers.%d.", i), fmt.Sprintf("v.blk.%d.", i)
		m.pair(from+"layer_norm1", to+"ln1", v.Width)
		for _, part := range []string{"q", "k", "v", "out"} {
			m.pair(from+"self_attn."+part+"_proj", to+"attn_"+part, v.Width, v.Width)
		}
		m.pair(from+"layer_norm2", to+"ln2", v.Width)
		m.pair(from+"mlp.fc1", to+"ffn_up", v.FeedForward, v.Width)
		m.pair(from+"mlp.fc2", to+"ffn_down", v.Width, v.FeedForward)
	}
	m.pair("vision_model.post_layernorm", "v.post_ln", v.Width)
	m.take("connector.modality_projection.proj.weight", "mm.model.fc.weight", m.cfg.Width, v.Width*v.merge*v.merge)
	return m.storePreprocessing()
}

// storePreprocessing records how an image is scaled, cut into tiles and normalised.
func (m *model) storePreprocessing() error {
	text, err := readText(m.dir, preprocessorFile)
	if err != nil {
		return err
	}
	p := struct {
		Mean  []float32 `json:"image_mean"`
		Std   []float32 `json:"image_std"`
		Split bool      `json:"do_image_splitting"`
		Size  struct {
			Longest int64 `json:"longest_edge"`
		}
	}{Split: true}
	if err := decodeJSON(preprocessorFile, text, &p); err != nil {
		return err
	}
	tile := m.cfg.vision.Tile
	longest := cmp.Or(p.Size.Longest, 4*tile)
	if !p.Split {
		longest = tile
	}
	if len(p.Mean) != 3 || len(p.Std) != 3 || slices.Min(p.Std) <= 0 || longest < 1 || longest > 16*tile {
		return fmt.Errorf("%s needs image_mean and image_std for three colours, and a longest_edge of at most %d; download it again", preprocessorFile, 16*tile)
	}
	m.meta["clip.vision.image_mean"], m.meta["clip.vision.image_std"] = p.Mean, p.Std
	m.meta["clip.vision.preproc_image_size"] = uint32(longest)
	return nil
}
