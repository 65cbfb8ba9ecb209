package convert

import (
	"bytes"
	"context"
	"math"
	"slices"

	"drayman/internal/model/gguf"
	"drayman/internal/text/progress"
)

// A BERT cross-encoder expects token type 0 for the query and type 1 for the document. llama.cpp
// gives every token type 0, which ruins the scores. The converter therefore puts one more layer in
// front of the model's own, which finds the document's tokens and adds type 1's embedding to them.
// docs/tested.md has the scores with and without it.
//
// The layer needs room for three signals, so the converter removes from all embeddings the three
// directions that they use least. The first direction then holds the token's position, and the
// second marks the separator token. The third holds a very large constant. It dominates the
// variance, so that a layer norm only multiplies its input by a known factor, which can be undone.
//
// One attention head gives the token at position j this score, as seen from the token at position i:
//
//	isSeparator(j) * (i - 1/2) - j
//
// For a token of the document, the first separator scores highest, and the head adds type 1's
// embedding. For any other token, position 0 scores highest, and the head adds nothing. The layer
// then removes the position and the mark again, and ends with the model's own embedding norm.
//
// Some backends multiply in F16, so these scales keep every operand within its range.
const (
	positionScale = 1.0 / 64
	markScale     = 4
	sharpness     = 16   // scales the attention's queries and keys; GELU(x) also equals x at this value
	lastPosition  = 1023 // F16 holds i - 1/2 exactly up to here; the limit affects only a query that is longer
	largeConstant = 1e4
)

// embeddings are the rows that BERT adds up for each token.
type embeddings struct {
	words, positions [][]float32
	secondType       []float32 // type 1's embedding minus type 0's; type 0's is already added to positions
}

// segmentLayer replaces the embedding tensors, and adds block 0. That block must come last in the file,
// because package plan recognises the layer by its place, and refuses a cross-encoder without it.
func (m *model) segmentLayer(ctx context.Context) error {
	e, err := m.readEmbeddings(ctx)
	if err != nil {
		return err
	}
	start, separator := e.words[m.meta["tokenizer.ggml.bos_token_id"].(uint32)], e.words[m.meta["tokenizer.ggml.eos_token_id"].(uint32)]
	spare := spareDirections(3, sample(e.words, 8192), sample(e.positions, 512), [][]float32{start}, [][]float32{separator}, [][]float32{e.secondType})
	for _, row := range slices.Concat(e.words, e.positions, [][]float32{e.secondType}) {
		for _, direction := range spare {
			addScaled(row, direction, -dot(row, direction))
		}
	}
	position, mark, constant := spare[0], spare[1], spare[2]
	addScaled(separator, mark, markScale)
	for i, row := range e.positions {
		addScaled(row, position, positionScale*float64(min(i, lastPosition)))
	}

	wordType := gguf.F16 // Q8_0 rounds too coarsely to keep the position and the mark readable
	if m.stored == gguf.F32 {
		wordType = gguf.F32
	}
	types := m.zeros(m.cfg.TokenTypes)
	types[0] = scaled(constant, largeConstant)
	m.put("token_embd.weight", wordType, e.words...)
	m.put("position_embd.weight", gguf.F32, e.positions...)
	m.put("token_types.weight", gguf.F32, types...)
	m.passingNorm("token_embd_norm", constant)
	m.segmentAttention(position, mark, e.secondType)

	up, down := m.zeros(m.cfg.FeedForward), make([][]float32, m.cfg.Width)
	up[0] = scaled(mark, sharpness/markScale)
	for i := range down {
		down[i] = make([]float32, m.cfg.FeedForward)
		down[i][0] = -mark[i] * markScale / sharpness
	}
	m.putLinear("blk.0.ffn_up", up, nil)
	m.putLinear("blk.0.ffn_down", down, nil)
	return nil
}

func (m *model) segmentAttention(position, mark, secondType []float32) {
	width := m.cfg.Width
	q, k, v, out := m.zeros(width), m.zeros(width), m.zeros(width), m.zeros(width)
	q[0] = scaled(position, sharpness/positionScale)
	k[0], k[1] = scaled(mark, sharpness/markScale), scaled(position, -sharpness/positionScale)
	v[0] = scaled(mark, 1.0/markScale)
	for i := range out {
		out[i][0] = secondType[i]
	}
	m.putLinear("blk.0.attn_q", q, []float32{-sharpness / 2, sharpness})
	m.putLinear("blk.0.attn_k", k, nil)
	m.putLinear("blk.0.attn_v", v, nil)
	m.putLinear("blk.0.attn_output", out, scaled(position, largeConstant))
	m.passingNorm("blk.0.attn_output_norm", position)
}

// passingNorm adds a norm that, given an input with largeConstant along direction, removes all
// that lies along it and passes the rest unchanged.
func (m *model) passingNorm(name string, direction []float32) {
	gain := float32(largeConstant / math.Sqrt(float64(len(direction))))
	m.put(name+".weight", gguf.F32, slices.Repeat([]float32{gain}, len(direction)))
	m.put(name+".bias", gguf.F32, scaled(direction, -largeConstant))
}

// putLinear adds a linear layer. A bias that is too short is padded with zeros.
func (m *model) putLinear(name string, weight [][]float32, bias []float32) {
	m.put(name+".weight", gguf.F32, weight...)
	m.put(name+".bias", gguf.F32, append(bias, make([]float32, len(weight)-len(bias))...))
}

func (m *model) zeros(rows int64) [][]float32 {
	return slices.Collect(slices.Chunk(make([]float32, rows*m.cfg.Width), int(m.cfg.Width)))
}

// readEmbeddings loads the three embedding tables, and subtracts from each row its mean. That does not
// change the model's output, because its first norm subtracts the mean of their sum anyway.
func (m *model) readEmbeddings(ctx context.Context) (embeddings, error) {
	var tables [3][][]float32
	for i, name := range []string{"token_embd.weight", "position_embd.weight", "token_types.weight"} {
		t := *m.tensors[slices.IndexFunc(m.tensors, func(t *tensor) bool { return t.Name == name })]
		t.Type = gguf.F32
		raw := bytes.NewBuffer(make([]byte, 0, t.Size()))
		if err := t.copy(ctx, raw, progress.Discard.Start("", 0, 0)); err != nil {
			return embeddings{}, err
		}
		tables[i] = m.zeros(t.Shape[1])
		ones := slices.Repeat([]float32{1}, int(m.cfg.Width))
		for _, row := range tables[i] {
			source{Type: "F32"}.decode(row, raw.Next(4*len(row)))
			addScaled(row, ones, -dot(row, ones)/float64(len(row)))
		}
	}
	e, firstType := embeddings{words: tables[0], positions: tables[1], secondType: tables[2][1]}, tables[2][0]
	addScaled(e.secondType, firstType, -1)
	for _, row := range e.positions {
		addScaled(row, firstType, 1)
	}
	return e, nil
}
