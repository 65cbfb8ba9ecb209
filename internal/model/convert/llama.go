package convert

import (
	"cmp"
	"fmt"
	"math"

	"drayman/internal/model/gguf"
)

// llama collects the metadata and tensors of a Llama, Mistral, Qwen2 or Qwen3 model.
func (m *model) llama() error {
	c := m.cfg
	m.set("vocab_size", uint32(c.Vocabulary))
	m.set("attention.layer_norm_rms_epsilon", cmp.Or(c.RMSEpsilon, 1e-6))
	m.set("attention.key_length", uint32(c.HeadSize))
	m.set("attention.value_length", uint32(c.HeadSize))
	if c.Window > 0 && (c.arch == "llama" || c.UseWindow) {
		// llama.cpp has no sliding window for these architectures. The output is the same
		// as long as the text fits in one window, so the context is limited to that.
		m.set("context_length", uint32(min(c.Context, c.Window)))
	}
	m.rope()
	pool, err := pooling(m.dir)
	if err != nil {
		return err
	}
	if pool != gguf.PoolNone {
		m.set("pooling_type", pool)
	}

	m.take("embed_tokens.weight", "token_embd.weight", c.Vocabulary, c.Width)
	for i := range c.Layers {
		m.llamaLayer(fmt.Sprintf("layers.%d.", i), fmt.Sprintf("blk.%d.", i))
	}
	m.take("norm.weight", "output_norm.weight", c.Width)
	if !c.Tied && pool == gguf.PoolNone {
		m.take("lm_head.weight", "output.weight", c.Vocabulary, c.Width)
	}
	m.drop("lm_head.weight", "rotary_emb.inv_freq")
	return m.bpeTokenizer()
}

func (m *model) llamaLayer(from, to string) {
	c := m.cfg
	var head int64
	if c.arch == "llama" {
		head = c.HeadSize
	}
	m.take(from+"input_layernorm.weight", to+"attn_norm.weight", c.Width)
	m.linear(from+"self_attn.q_proj", to+"attn_q", c.Heads*c.HeadSize, c.Width, head)
	m.linear(from+"self_attn.k_proj", to+"attn_k", c.KVHeads*c.HeadSize, c.Width, head)
	m.linear(from+"self_attn.v_proj", to+"attn_v", c.KVHeads*c.HeadSize, c.Width, 0)
	m.linear(from+"self_attn.o_proj", to+"attn_output", c.Width, c.Heads*c.HeadSize, 0)
	if c.arch == "qwen3" {
		m.take(from+"self_attn.q_norm.weight", to+"attn_q_norm.weight", c.HeadSize)
		m.take(from+"self_attn.k_norm.weight", to+"attn_k_norm.weight", c.HeadSize)
	}
	m.take(from+"post_attention_layernorm.weight", to+"ffn_norm.weight", c.Width)
	m.linear(from+"mlp.gate_proj", to+"ffn_gate", c.FeedForward, c.Width, 0)
	m.linear(from+"mlp.up_proj", to+"ffn_up", c.FeedForward, c.Width, 0)
	m.linear(from+"mlp.down_proj", to+"ffn_down", c.Width, c.FeedForward, 0)
}

func (m *model) rope() {
	r := m.cfg.rope
	m.set("rope.freq_base", float32(r.Theta))
	m.set("rope.dimension_count", uint32(m.cfg.HeadSize))
	switch r.Type {
	case "linear", "yarn":
		m.set("rope.scaling.type", r.Type)
		m.set("rope.scaling.factor", float32(r.Factor))
		m.set("rope.scaling.original_context_length", uint32(cmp.Or(r.Original, m.cfg.Context)))
	case "llama3":
		m.put("rope_freqs.weight", gguf.F32, r.llama3Divisors(m.cfg.HeadSize))
	}
}

// llama3Divisors returns how much each frequency is slowed: fully if it makes few turns within
// the original context, not at all if it makes many, and by a blend in between.
func (r rope) llama3Divisors(headSize int64) []float32 {
	divisors := make([]float32, headSize/2)
	for i := range divisors {
		turns := float64(r.Original) / (2 * math.Pi * math.Pow(r.Theta, float64(2*i)/float64(headSize)))
		kept := min(1, max(0, (turns-r.Low)/(r.High-r.Low)))
		divisors[i] = float32(1 / (kept + (1-kept)/r.Factor))
	}
	return divisors
}
