package plan

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"

	"github.com/tidwall/gjson"
)

// Config is the language model's part of a transformers config.json. Each family has its own names for the same sizes.
type Config map[string]gjson.Result

// get takes a key or a path. The keys are split once, since lists of quantised modules can make the text large.
func (c Config) get(path string) gjson.Result {
	if key, rest, nested := strings.Cut(path, "."); nested {
		return c[key].Get(rest)
	}
	return c[path]
}

// ConfigOf finds the language model in a config.json, which may be inside a model that also sees or hears.
func ConfigOf(whole gjson.Result) Config {
	for _, key := range []string{"text_config", "llm_config", "language_config", "thinker_config.text_config"} {
		if inner := Config(whole.Get(key).Map()); inner.depth() > 0 {
			return inner
		}
	}
	return whole.Map()
}

// size returns the first of the keys that has a positive number, or 0. Of a list by layer, it takes the largest.
func (c Config) size(keys string) (n int64) {
	for key := range strings.FieldsSeq(keys) {
		for _, value := range c.get(key).Array() {
			n = max(n, int64(min(value.Num, 1<<26)))
		}
		if n > 0 {
			break
		}
	}
	return n
}

func (c Config) depth() int64 {
	return cmp.Or(c.size("num_hidden_layers n_layer n_layers num_layers"), c.get("layers_block_type.#").Int())
}

func (c Config) family() string { return c.get("model_type").Str }

// KVHeads returns the number of heads that are cached, which is 1 for latent attention.
func (c Config) KVHeads() int64 {
	if c.size("kv_lora_rank") > 0 || c.get("multi_query").Bool() && !c.get("new_decoder_architecture").Bool() {
		return 1
	}
	return c.size("num_key_value_heads num_kv_heads multi_query_group_num num_attention_heads n_head n_heads num_heads")
}

// Outline returns that of the model, if its weights take so many bytes.
func (c Config) Outline(weights int64) (Outline, error) {
	s := &shape{
		arch: c.family(), kind: launch.Chat, encoder: strings.Contains(c.family(), "bert") || c.family() == "mpnet",
		trained: c.size("max_position_embeddings n_positions max_seq_len seq_length max_sequence_length"),
		width:   c.size("hidden_size n_embd d_model dim"), heads: c.size("num_attention_heads n_head n_heads num_heads"),
		hidden: c.size("intermediate_size n_inner ffn_dim ffn_hidden_size d_ff hidden_dim"), vocabulary: c.size("vocab_size padded_vocab_size"),
	}
	depth := c.depth()
	if depth == 0 || depth > maxLayers || s.width == 0 {
		return Outline{}, errors.New("config.json does not state the number and the width of its layers")
	}
	if s.encoder {
		s.kind, s.pooling = launch.Embedding, gguf.PoolMean
	}
	s.hidden = max(cmp.Or(s.hidden, 4*s.width), c.size("num_experts_per_tok")*c.size("moe_intermediate_size"))
	s.state = c.state(s.width)
	// Embeddings stay at 16 bits in most quantised formats.
	s.input = min(2*s.vocabulary*s.width, weights/2)
	if c.get("tie_word_embeddings").Bool() {
		s.tied = s.input
	} else if !s.encoder {
		s.output = min(s.input, weights/4)
	}
	for i := range depth {
		l, ok := c.layer(s, i)
		if !ok {
			return Outline{}, errors.New("config.json does not state its attention heads")
		}
		l.weights = (weights - s.input - s.output + i) / depth
		s.layers = append(s.layers, l)
	}
	return s.outline(), nil
}

// layer finds what layer i caches.
func (c Config) layer(s *shape, i int64) (l layer, ok bool) {
	sort := c.sortOf(i)
	l.recurrent = sort == recurrent || c.family() == "falcon_h1" // which has both in every layer
	switch {
	case s.encoder, sort == recurrent, sort == stateless, i >= c.depth()-c.size("num_kv_shared_layers"):
		return l, true
	case s.heads == 0:
		return l, false
	case sort == sliding:
		l.window = c.size("sliding_window attention_chunk_size")
	}
	if latent := c.size("kv_lora_rank"); latent > 0 {
		l.keys = latent + c.size("qk_rope_head_dim")
		return l, true
	}
	head := cmp.Or(c.size("head_dim attention_head_dim kv_channels d_kv"), s.width/s.heads)
	l.keys, l.values = c.KVHeads()*head, c.KVHeads()*cmp.Or(c.size("v_head_dim"), head)
	return l, true
}

type layerSort int

const (
	full layerSort = iota
	sliding
	recurrent
	stateless
)

// layerSorts has the words of `layer_types` and its like. Any other counts as full attention.
var layerSorts = map[string]layerSort{
	"sliding_attention": sliding, "chunked_attention": sliding,
	"linear_attention": recurrent, "mamba": recurrent, "conv": recurrent, "recurrent": recurrent, "M": recurrent,
	"mlp": stateless, "moe": stateless, "-": stateless, "E": stateless,
}

func (c Config) sortOf(i int64) layerSort {
	for _, key := range []string{"layer_types", "layers_block_type"} {
		if list := c.get(key).Array(); int64(len(list)) > i {
			return layerSorts[list[i].Str]
		}
	}
	if pattern := c.get("hybrid_override_pattern").Str; int64(len(pattern)) > i {
		return layerSorts[pattern[i:i+1]]
	}
	window := c.size("sliding_window") > 0 && c.get("use_sliding_window").Type != gjson.False && i >= c.size("max_window_layers")
	every := cmp.Or(c.size("sliding_window_pattern"), map[string]int64{"gemma2": 2, "gemma3_text": 6, "cohere2": 4}[c.family()])
	switch {
	case c.recurs(i):
		return recurrent
	case window && (every == 0 || (i+1)%every != 0):
		return sliding
	}
	return full
}

// recurs reports whether layer i is recurrent, in a model whose config has no list of layer types.
func (c Config) recurs(i int64) bool {
	lacks := func(key string, n int64) bool {
		list := c.get(key)
		return list.IsArray() && !slices.ContainsFunc(list.Array(), func(v gjson.Result) bool { return v.Int() == n })
	}
	interval, period := c.size("full_attention_interval"), c.size("attn_layer_period")
	return strings.Contains(c.family(), "mamba") || strings.HasPrefix(c.family(), "rwkv") ||
		interval > 0 && (i+1)%interval != 0 || period > 0 && i%period != c.size("attn_layer_offset") ||
		lacks("full_attn_idxs", i) || lacks("attn_layer_indices", i) || lacks("linear_attn_config.full_attn_layers", i+1)
}

// state returns the bytes that one recurrent layer keeps for one request.
func (c Config) state(width int64) float64 {
	n := func(keys string) float64 { return float64(c.size(keys)) }
	kernel := n("conv_kernel mamba_d_conv linear_conv_kernel_dim linear_attn_config.short_conv_kernel_size conv_L_cache")
	// Linear attention keeps a square for each head, and Mamba a row for each inner channel.
	inner := cmp.Or(n("linear_num_value_heads linear_attn_config.num_heads")*n("linear_value_head_dim linear_attn_config.head_dim"),
		n("mamba_num_heads mamba_n_heads")*n("mamba_head_dim mamba_d_head"), float64(width)*max(1, n("expand mamba_expand")))
	return 4 * inner * (n("linear_key_head_dim linear_attn_config.head_dim ssm_state_size mamba_d_state state_size head_size") + kernel)
}
