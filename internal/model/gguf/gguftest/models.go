package gguftest

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
)

// ChatTemplate is ChatML, with tools and calls written as JSON.
const ChatTemplate = `{%- if tools -%}
{{ '<|im_start|>system\n<tools>\n' }}{%- for tool in tools -%}{{ tool | tojson }}{{ '\n' }}{%- endfor -%}{{ '</tools><|im_end|>\n' }}
{%- endif -%}
{%- for message in messages -%}
{{ '<|im_start|>' + message.role + '\n' }}{%- if message.content -%}{{ message.content }}{%- endif -%}
{%- if message.tool_calls -%}{%- for call in message.tool_calls -%}
{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{%- if call.function.arguments is string -%}{{ call.function.arguments }}{%- else -%}{{ call.function.arguments | tojson }}{%- endif -%}
{{ '}\n</tool_call>' }}
{%- endfor -%}{%- endif -%}
{{ '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\n' }}{%- endif -%}`

// endOfTurn is the id of <|im_end|>.
const endOfTurn = 2

type model struct {
	Spec
	rand    *rand.Rand
	noise   []byte // encoded random weights; rows are cut from it, which is much quicker than drawing each
	meta    gguf.Metadata
	tensors []gguf.Tensor
	tokens  []string
	types   []int32
}

func newModel(s Spec) *model {
	m := &model{Spec: s, rand: rand.New(rand.NewPCG(s.Seed, 1))}
	m.noise = m.encodedNoise(256*max(s.Width, s.FeedForward), 1/math.Sqrt(float64(s.Width)))
	return m
}

func (m *model) random(n int, deviation float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(m.rand.NormFloat64() * deviation)
	}
	return values
}

func (m *model) describe(arch, tokenizer string, context int) {
	for len(m.tokens) < m.Vocabulary {
		m.addTokens(gguf.TokenNormal, fmt.Sprintf("[unused%d]", len(m.tokens)))
	}
	m.meta = gguf.Metadata{
		"general.architecture":            arch,
		"general.name":                    "random " + arch,
		"general.file_type":               m.Type.FileType(),
		arch + ".context_length":          uint32(context),
		arch + ".block_count":             uint32(m.Layers),
		arch + ".embedding_length":        uint32(m.Width),
		arch + ".feed_forward_length":     uint32(m.FeedForward),
		arch + ".attention.head_count":    uint32(m.Heads),
		arch + ".attention.head_count_kv": uint32(m.KVHeads),
		"tokenizer.ggml.model":            tokenizer,
		"tokenizer.ggml.tokens":           m.tokens,
		"tokenizer.ggml.token_type":       m.types,
	}
}

func (m *model) addTokens(kind int32, texts ...string) {
	for _, text := range texts {
		m.tokens, m.types = append(m.tokens, text), append(m.types, kind)
	}
}

// exact adds a tensor with the given values, in rows of width.
func (m *model) exact(name string, width int, values []float32) {
	shape := []int64{int64(width)}
	if len(values) > width {
		shape = append(shape, int64(len(values)/width))
	}
	m.tensors = append(m.tensors, gguf.Tensor{Name: name, Shape: shape, Type: gguf.F32, Data: func(w io.Writer) error {
		_, err := w.Write(gguf.F32.Append(nil, values))
		return err
	}})
}

func (m *model) fill(name string, n int, value float32) {
	m.exact(name, n, slices.Repeat([]float32{value}, n))
}

// norm adds a layer norm that neither scales nor shifts.
func (m *model) norm(name string) {
	m.fill(name+".weight", m.Width, 1)
	m.fill(name+".bias", m.Width, 0)
}

// matrix adds random weights whose first output is always zero, as are those that a script uses.
// With experts, it adds one such matrix for each.
func (m *model) matrix(name string, in, out int, experts ...int64) {
	zeros := 1
	if m.scripted() {
		zeros += idBits
	}
	shape := append([]int64{int64(in), int64(out)}, experts...)
	rowSize, step := int(m.Type.Size(int64(in))), int(m.Type.Size(max(m.Type.Block(), gguf.Q8Block)))
	data := func(w io.Writer) error {
		zero := make([]byte, rowSize)
		row := zero
		for i := range int(gguf.Count(shape[1:])) {
			if i%out < zeros {
				row = zero
			}
			if _, err := w.Write(row); err != nil {
				return err
			}
			if i%out+1 >= zeros {
				row = m.noise[m.rand.IntN((len(m.noise)-rowSize)/step)*step:][:rowSize]
			}
		}
		return nil
	}
	m.tensors = append(m.tensors, gguf.Tensor{Name: name, Shape: shape, Type: m.Type, Data: data})
}

func (m *model) scripted() bool {
	return m.Script.Call+m.Script.Answer+m.Script.Plain != "" || m.Script.Chains != nil
}

func (m *model) chat() error {
	m.addTokens(gguf.TokenUnknown, "<unk>")
	m.addTokens(gguf.TokenControl, "<s>", "<|im_end|>", "<|im_start|>")
	for b := range 256 {
		m.addTokens(gguf.TokenByte, fmt.Sprintf("<0x%02X>", b))
	}
	m.addTokens(gguf.TokenNormal, "▁")
	for c := '!'; c <= '~'; c++ {
		m.addTokens(gguf.TokenNormal, string(c))
	}
	for a := 'a'; a <= 'z' && m.LetterPairs; a++ {
		m.addTokens(gguf.TokenNormal, "▁"+string(a))
		for b := 'a'; b <= 'z'; b++ {
			m.addTokens(gguf.TokenNormal, string(a)+string(b), "▁"+string(a)+string(b))
		}
	}
	next, err := m.addScript()
	if err != nil {
		return err
	}
	arch, used := string(cmp.Or(m.Family, Llama)), len(m.tokens)
	m.describe(arch, "llama", cmp.Or(m.Context, 4096))
	m.meta[arch+".attention.layer_norm_rms_epsilon"] = float32(1e-5)
	m.meta["tokenizer.ggml.add_space_prefix"] = false
	m.meta["tokenizer.chat_template"] = ChatTemplate

	// No layer writes to the first dimension, so it stays positive, and the output layer uses it
	// to push every token but the letters far down.
	n := used * m.Width
	input, output := m.random(n, 1), m.random(n, 1/math.Sqrt(float64(m.Width)))
	for id, text := range m.tokens[:used] {
		input[id*m.Width], output[id*m.Width] = 1, -1000
		if len(text) == 1 && text >= "a" && text <= "z" {
			output[id*m.Width] = 0
		}
	}
	if m.scripted() {
		m.meta["tokenizer.chat_template"] = m.Script.template()
		m.chain(next, input, output)
	}
	if m.Tied {
		m.matrix("token_embd.weight", m.Width, len(m.tokens))
	} else {
		m.table("token_embd.weight", input)
	}
	for i := range m.Layers {
		m.chatLayer(i)
	}
	if m.PredictionHead {
		m.predictionHead()
	}
	m.fill("output_norm.weight", m.Width, 1)
	if !m.Tied {
		m.table("output.weight", output)
	}
	return nil
}

// table adds a row for each token. The tokens that only fill the vocabulary get the row of <unk>, and so
// large a table is stored in 8 bits if the matrices are quantized.
func (m *model) table(name string, values []float32) {
	t, fillers := gguf.F32, len(m.tokens)-len(values)/m.Width
	if fillers > 0 && m.Type.Block() > 1 {
		t = gguf.Q8
	}
	data := func(w io.Writer) error {
		rows := t.Append(nil, values)
		_, err := w.Write(rows)
		for i := 0; i < fillers && err == nil; i++ {
			_, err = w.Write(rows[:t.Size(int64(m.Width))])
		}
		return err
	}
	m.tensors = append(m.tensors, gguf.Tensor{Name: name, Shape: []int64{int64(m.Width), int64(len(m.tokens))}, Type: t, Data: data})
}

// linear adds a matrix, and a bias of zero if it is to have one.
func (m *model) linear(name string, in, out int, bias bool) {
	m.matrix(name+".weight", in, out)
	if bias {
		m.fill(name+".bias", out, 0)
	}
}

// attention adds a layer's four matrices. Its queries have so many numbers for each one of a head.
func (m *model) attention(block string, queries int, bias bool) {
	m.linear(block+"attn_q", m.Width, queries*m.Heads*m.HeadSize, bias)
	m.linear(block+"attn_k", m.Width, m.KVHeads*m.HeadSize, bias)
	m.linear(block+"attn_v", m.Width, m.KVHeads*m.HeadSize, bias)
	m.linear(block+"attn_output", m.Heads*m.HeadSize, m.Width, bias)
}

func (m *model) feedForward(block string, bias bool) {
	m.linear(block+"ffn_up", m.Width, m.FeedForward, bias)
	m.linear(block+"ffn_down", m.FeedForward, m.Width, bias)
}

func (m *model) bert() {
	m.addTokens(gguf.TokenControl, "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
	for c := '!'; c <= '~'; c++ {
		m.addTokens(gguf.TokenNormal, "▁"+string(c), string(c))
	}
	context := cmp.Or(m.Context, 512)
	m.describe("bert", "bert", context)
	for name, id := range map[string]uint32{"padding": 0, "unknown": 1, "bos": 2, "eos": 3, "seperator": 3, "mask": 4} { //nolint:misspell // llama.cpp's spelling
		m.meta["tokenizer.ggml."+name+"_token_id"] = id
	}
	types := 2
	if m.Kind == launch.Rerank {
		types = 1 // drayman refuses a reranker with two, because llama.cpp never uses the second
	}
	m.meta["tokenizer.ggml.token_type_count"] = uint32(types)
	m.meta["tokenizer.ggml.add_eos_token"], m.meta["tokenizer.ggml.add_sep_token"] = true, false
	m.meta["bert.attention.layer_norm_epsilon"] = float32(1e-12)
	m.meta["bert.attention.causal"] = false
	m.meta["bert.pooling_type"] = gguf.PoolMean

	m.exact("token_embd.weight", m.Width, m.random(len(m.tokens)*m.Width, 1))
	m.exact("token_types.weight", m.Width, m.random(2*m.Width, 0.1)[:types*m.Width])
	m.exact("position_embd.weight", m.Width, m.random(context*m.Width, 0.1))
	m.norm("token_embd_norm")
	for i := range m.Layers {
		block := fmt.Sprintf("blk.%d.", i)
		m.attention(block, 1, true)
		m.feedForward(block, true)
		m.norm(block + "attn_output_norm")
		m.norm(block + "layer_output_norm")
	}
	if m.Kind == launch.Rerank {
		m.meta["bert.pooling_type"] = gguf.PoolRank
		m.matrix("cls.weight", m.Width, m.Width)
		m.fill("cls.bias", m.Width, 0)
		m.exact("cls.output.weight", m.Width, m.random(m.Width, 1))
		m.fill("cls.output.bias", 1, 0)
	}
}
