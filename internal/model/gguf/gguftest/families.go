package gguftest

import (
	"cmp"
	"fmt"
	"slices"
)

// Family is llama.cpp's name for a chat model's architecture. The zero value is Llama.
type Family string

// The families differ in what a slot keeps, and so in what can be reused of it.
const (
	Llama    Family = "llama"
	Mamba    Family = "mamba"    // only recurrent layers, whose state cannot be wound back
	Qwen35   Family = "qwen35"   // three recurrent layers to each one with attention
	Gemma3   Family = "gemma3"   // five layers with a sliding window to each full one
	GPTOSS   Family = "gpt-oss"  // experts, attention sinks, and a sliding window in every other layer
	Qwen3MoE Family = "qwen3moe" // experts
)

// Families lists all but Llama.
var Families = []Family{Mamba, Qwen35, Gemma3, GPTOSS, Qwen3MoE}

// period returns the fewest layers, but at least two, among which the family has each of its sorts.
func (f Family) period() int { return cmp.Or(map[Family]int{Qwen35: 4, Gemma3: 6}[f], 2) }

// convKernel is how many tokens the convolution of a recurrent layer spans.
const convKernel = 4

// set adds numbers to the architecture's metadata.
func (m *model) set(numbers map[string]int) {
	for key, value := range numbers {
		m.meta[string(cmp.Or(m.Family, Llama))+"."+key] = uint32(value)
	}
}

// scales adds RMS norms of n numbers that change nothing.
func (m *model) scales(block string, n int, names ...string) {
	for _, name := range names {
		m.fill(block+name+".weight", n, 1)
	}
}

func (m *model) chatLayer(i int) {
	block := fmt.Sprintf("blk.%d.", i)
	m.scales(block, m.Width, "attn_norm")
	if m.HeadSize != m.Width/m.Heads {
		m.set(map[string]int{"attention.key_length": m.HeadSize, "attention.value_length": m.HeadSize})
	}
	switch m.Family {
	case Mamba:
		m.mamba(block)
	case Qwen35:
		m.qwen35(block, (i+1)%Qwen35.period() != 0)
	case Gemma3:
		m.gemma3(block)
	case GPTOSS:
		m.gptOSS(block)
	case Qwen3MoE:
		m.scales(block, m.Width, "ffn_norm")
		m.scales(block, m.HeadSize, "attn_q_norm", "attn_k_norm")
		m.attention(block, 1, false)
		m.experts(block, false)
	default:
		m.scales(block, m.Width, "ffn_norm")
		m.linear(block+"ffn_gate", m.Width, m.FeedForward, false)
		m.attention(block, 1, false)
		m.feedForward(block, false)
	}
}

func (m *model) gemma3(block string) {
	m.set(map[string]int{"attention.sliding_window": m.Window})
	m.scales(block, m.Width, "post_attention_norm", "ffn_norm", "post_ffw_norm")
	m.scales(block, m.HeadSize, "attn_q_norm", "attn_k_norm")
	m.attention(block, 1, false)
	m.linear(block+"ffn_gate", m.Width, m.FeedForward, false)
	m.feedForward(block, false)
}

func (m *model) gptOSS(block string) {
	m.set(map[string]int{"attention.sliding_window": m.Window})
	m.scales(block, m.Width, "post_attention_norm")
	m.attention(block, 1, true)
	m.exact(block+"attn_sinks.weight", m.Heads, m.random(m.Heads, 1))
	m.experts(block, true)
}

func (m *model) experts(block string, bias bool) {
	m.set(map[string]int{"expert_count": m.Experts, "expert_used_count": m.ExpertsUsed, "expert_feed_forward_length": m.FeedForward})
	m.exact(block+"ffn_gate_inp.weight", m.Width, m.random(m.Experts*m.Width, 0.1))
	if bias {
		m.fill(block+"ffn_gate_inp.bias", m.Experts, 0)
	}
	add := func(name string, in, out int) {
		m.matrix(block+name+".weight", in, out, int64(m.Experts))
		if bias {
			m.exact(block+name+".bias", out, make([]float32, m.Experts*out))
		}
	}
	add("ffn_gate_exps", m.Width, m.FeedForward)
	add("ffn_up_exps", m.Width, m.FeedForward)
	add("ffn_down_exps", m.FeedForward, m.Width)
}

func (m *model) qwen35(block string, recurrent bool) {
	rotated := m.HeadSize / 4
	m.set(map[string]int{"rope.dimension_count": rotated, "full_attention_interval": Qwen35.period()})
	third := int32(rotated / 6) // of the pairs, for each of time, height and width
	m.meta["qwen35.rope.dimension_sections"] = []int32{int32(rotated/2) - 2*third, third, third, 0}
	m.scales(block, m.Width, "post_attention_norm")
	if recurrent {
		m.deltaNet(block)
	} else {
		m.scales(block, m.HeadSize, "attn_q_norm", "attn_k_norm")
		m.attention(block, 2, false) // each query comes with a gate
	}
	m.linear(block+"ffn_gate", m.Width, m.FeedForward, false)
	m.feedForward(block, false)
}

func (m *model) predictionHead() {
	block := fmt.Sprintf("blk.%d.", m.Layers)
	m.set(map[string]int{"block_count": m.Layers + 1, "nextn_predict_layers": 1})
	m.scales(block, m.Width, "attn_norm", "nextn.enorm", "nextn.hnorm")
	m.qwen35(block, false)
	m.linear(block+"nextn.eh_proj", 2*m.Width, m.Width, false)
}

// deltaNet adds the recurrent part of a Qwen3.5 layer. As in the 4B and 9B models, it has Heads heads of keys and twice as many of values.
func (m *model) deltaNet(block string) {
	valueHeads := 2 * m.Heads
	values := valueHeads * m.StateSize
	mixed := 2*m.Heads*m.StateSize + values
	m.set(map[string]int{
		"ssm.conv_kernel": convKernel, "ssm.inner_size": values, "ssm.state_size": m.StateSize,
		"ssm.time_step_rank": valueHeads, "ssm.group_count": m.Heads,
	})
	m.linear(block+"attn_qkv", m.Width, mixed, false)
	m.linear(block+"attn_gate", m.Width, values, false)
	m.exact(block+"ssm_conv1d.weight", convKernel, m.random(convKernel*mixed, 0.5))
	m.fill(block+"ssm_dt.bias", valueHeads, 0)
	m.fill(block+"ssm_a", valueHeads, -0.02) // it forgets slowly, so that a wrong state shows in the reply
	m.linear(block+"ssm_beta", m.Width, valueHeads, false)
	m.linear(block+"ssm_alpha", m.Width, valueHeads, false)
	m.scales(block, m.StateSize, "ssm_norm")
	m.linear(block+"ssm_out", values, m.Width, false)
}

func (m *model) mamba(block string) {
	const state = 16
	inner, rank := 2*m.Width, int(max(m.Type.Block(), 32))
	m.set(map[string]int{
		"ssm.conv_kernel": convKernel, "ssm.inner_size": inner, "ssm.state_size": state, "ssm.time_step_rank": rank,
		"feed_forward_length": 0, "attention.head_count": 0, "attention.head_count_kv": 0,
	})
	m.linear(block+"ssm_in", m.Width, 2*inner, false)
	m.exact(block+"ssm_conv1d.weight", convKernel, m.random(convKernel*inner, 0.5))
	m.fill(block+"ssm_conv1d.bias", inner, 0)
	m.linear(block+"ssm_x", inner, rank+2*state, false)
	m.linear(block+"ssm_dt", rank, inner, true)
	m.exact(block+"ssm_a", state, slices.Repeat([]float32{-1}, state*inner))
	m.fill(block+"ssm_d", inner, 1)
	m.linear(block+"ssm_out", inner, m.Width, false)
}
