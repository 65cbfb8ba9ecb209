package plan_test

import (
	"encoding/json"
	"maps"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"

	"github.com/tidwall/gjson"
)

func TestAStoredOutlineGivesThePlansMemory(t *testing.T) {
	windowed := wide(t, gguf.Metadata{"llama.attention.sliding_window": uint32(512), "llama.attention.sliding_window_pattern": []int32{1, 1, 1, 0, 1, 1, 1, 0}})
	for _, path := range []string{gguftest.Chat(t), gguftest.Embedder(t), gguftest.Reranker(t), windowed} {
		m, err := gguf.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		fresh, _ := plan.OutlineOf(m)
		text, _ := json.Marshal(fresh)
		var stored plan.Outline
		if err := json.Unmarshal(text, &stored); err != nil {
			t.Fatal(err)
		}
		for _, in := range []plan.Input{{}, {Slots: 3, Context: 2048}, {GPUs: []int{0, 1}}, {GPUs: []int{0}, Budget: size.Pools{"gpu0": 700 * size.MiB}}} {
			need, err := plan.Estimate(stored, 0, in)
			in.Weights = path
			if l := mustPlan(t, in); err != nil || !maps.Equal(need.Memory, l.Memory) || need.Kind != l.Kind || need.Context != l.Context {
				t.Errorf("%+v: estimated %+v (%v), planned %v", in, need, err, l.Memory)
			}
		}
	}
}

func TestLatentAttentionCachesNoValues(t *testing.T) {
	plain := mustPlan(t, plan.Input{Weights: wide(t, gguf.Metadata{})})
	latent := mustPlan(t, plan.Input{Weights: wide(t, gguf.Metadata{"llama.attention.key_length_mla": uint32(192)})})
	if 2*latent.About.TokenBytes != plain.About.TokenBytes {
		t.Errorf("%d bytes a token, against %d", latent.About.TokenBytes, plain.About.TokenBytes)
	}
}

func TestCacheFromAConfig(t *testing.T) {
	const (
		tokens  = 8192
		base    = `"num_hidden_layers":4,"hidden_size":4096,"num_attention_heads":32,"max_position_embeddings":65536`
		grouped = base + `,"num_key_value_heads":8`
		full    = 2 * 8 * 128 * 2 * tokens // of one layer
		window  = full / 8                 // 512 tokens and a batch
	)
	for config, want := range map[string]int64{
		base:                              4 * 4 * full,
		grouped:                           4 * full,
		`"text_config":{` + grouped + `}`: 4 * full,
		grouped + `,"head_dim":256`:       8 * full,
		base + `,"multi_query":true`:      4 * full / 8,
		grouped + `,"sliding_window":512`: 4 * window,
		grouped + `,"sliding_window":512,"use_sliding_window":false`:                                                                   4 * full,
		grouped + `,"sliding_window":512,"model_type":"gemma2"`:                                                                        2*full + 2*window,
		grouped + `,"num_kv_shared_layers":1`:                                                                                          3 * full,
		base + `,"kv_lora_rank":512,"qk_rope_head_dim":64`:                                                                             4 * 576 * 2 * tokens,
		`"n_layer":4,"n_embd":1024,"n_head":8,"n_positions":8192`:                                                                      4 * full,
		grouped + `,"full_attn_idxs":[2],"conv_L_cache":3`:                                                                             full + 3*4*4096*3,
		grouped + `,"hybrid_override_pattern":"M-*E","ssm_state_size":128`:                                                             full + 4*4096*128,
		`"model_type":"mamba","n_layer":4,"d_model":1024,"expand":2,"state_size":16`:                                                   4 * 4 * 2048 * 16,
		grouped + `,"sliding_window":512,"layer_types":["sliding_attention","sliding_attention","sliding_attention","full_attention"]`: full + 3*window,
		grouped + `,"full_attention_interval":4,"linear_num_value_heads":32,"linear_value_head_dim":128,"linear_key_head_dim":128`:     full + 3*4*32*128*128,
	} {
		o, err := plan.ConfigOf(gjson.Parse("{" + config + "}")).Outline(size.GiB)
		if err != nil {
			t.Errorf("%s: %v", config, err)
			continue
		}
		if need, err := plan.Estimate(o, 0, plan.Input{Context: tokens}); err != nil || need.Cache != want || o.Weights() != size.GiB {
			t.Errorf("%s: a cache of %d (%v), want %d; weights %d", config, need.Cache, err, want, o.Weights())
		}
	}
	for _, config := range []string{`{}`, `{"num_hidden_layers":1e30,"hidden_size":8}`, `{"num_hidden_layers":2,"hidden_size":8}`, `{"n_layer":-1,"n_embd":"x"}`} {
		if _, err := plan.ConfigOf(gjson.Parse(config)).Outline(1); err == nil {
			t.Errorf("%s has an outline", config)
		}
	}
}
