package convert

import (
	"cmp"
	"fmt"

	"drayman/internal/model/gguf"
)

// bert collects the metadata and tensors of a BERT embedder or cross-encoder.
func (m *model) bert() error {
	c := m.cfg
	m.set("attention.layer_norm_epsilon", cmp.Or(c.LayerEpsilon, 1e-12))
	m.set("attention.causal", false)
	m.meta["tokenizer.ggml.token_type_count"] = uint32(c.TokenTypes)

	m.take("embeddings.word_embeddings.weight", "token_embd.weight", c.Vocabulary, c.Width)
	m.take("embeddings.position_embeddings.weight", "position_embd.weight", c.Context, c.Width).Type = gguf.F32
	m.take("embeddings.token_type_embeddings.weight", "token_types.weight", c.TokenTypes, c.Width).Type = gguf.F32
	norm, added := "token_embd_norm", int64(0)
	if c.needsSegments() {
		norm, added = "blk.0.layer_output_norm", 1
	}
	m.set("block_count", uint32(c.Layers+added))
	m.pair("embeddings.LayerNorm", norm, c.Width)
	for i := range c.Layers {
		from, to := fmt.Sprintf("encoder.layer.%d.", i), fmt.Sprintf("blk.%d.", i+added)
		m.pair(from+"attention.self.query", to+"attn_q", c.Width, c.Width)
		m.pair(from+"attention.self.key", to+"attn_k", c.Width, c.Width)
		m.pair(from+"attention.self.value", to+"attn_v", c.Width, c.Width)
		m.pair(from+"attention.output.dense", to+"attn_output", c.Width, c.Width)
		m.pair(from+"attention.output.LayerNorm", to+"attn_output_norm", c.Width)
		m.pair(from+"intermediate.dense", to+"ffn_up", c.FeedForward, c.Width)
		m.pair(from+"output.dense", to+"ffn_down", c.Width, c.FeedForward)
		m.pair(from+"output.LayerNorm", to+"layer_output_norm", c.Width)
	}
	if c.class == crossEncoder {
		m.scoreHead()
	} else {
		pool, err := pooling(m.dir)
		if err != nil {
			return err
		}
		// Like sentence-transformers, take the mean where the model does not say.
		m.set("pooling_type", cmp.Or(pool, gguf.PoolMean))
	}
	m.drop("embeddings.position_ids", "pooler.dense.", "cls.predictions.", "cls.seq_relationship.")
	return m.wordPieceTokenizer()
}

// needsSegments reports whether the model tells a query from a document by token types.
func (c *config) needsSegments() bool { return c.class == crossEncoder && c.TokenTypes > 1 }

// scoreHead maps the pooler and the classifier to llama.cpp's rank head, which also has a tanh between two layers.
func (m *model) scoreHead() {
	width := m.cfg.Width
	m.set("pooling_type", gguf.PoolRank)
	m.pair("pooler.dense", "cls", width, width)
	m.take("classifier.weight", "cls.output.weight", 1, width).Type = gguf.F32
	m.take("classifier.bias", "cls.output.bias", 1)
}
