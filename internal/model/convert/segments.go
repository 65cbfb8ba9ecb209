package convert

import (
	"bytes"
	"context"
	"math"
	"slices"

	"drayman/internal/model/gguf"
	"drayman/internal/text/progress"
)

// A cross-encoder tells the document from the query by a token type, but llama.cpp gives every
// token the first type, which ruins the scores. So the converted model finds the types itself,
// in one more layer before its own. Without that layer, the scores of ms-marco-MiniLM-L6-v2 on 50
// pairs were off by 3.6 on average, and the best document changed for one query in five.
//
// Three directions that the embeddings hardly use are cleared. One then carries the position, one
// marks the separator, and one holds a constant so large that a layer norm leaves all else as it
// is. One attention head scores key j, for the token at i, as
//
//	isSeparator(j) * (i - 1/2) - j
//
// which is highest at the first separator for the tokens after it, and at position 0 for the rest.
// The head adds the second type's embedding in the first case. The layer then takes the position
// and the mark out again, and ends with the model's own embedding norm.
//
// The scales keep every product's operands within F16, which some backends multiply in.
const (
	positionScale = 1.0 / 64
	markScale     = 4
	sharpness     = 16   // of queries and of keys; also far enough into GELU's straight part
	lastPosition  = 1023 // half steps are exact in F16 up to here; only a longer query would notice
	largeConstant = 1e4
)

// embeddings are the rows that BERT adds up for each token.
type embeddings struct {
	words, positions [][]float32
	secondType       []float32 // its difference from the first, which is folded into positions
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

	wordType := gguf.F16 // Q8_0's rounding would drown the two signals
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

// putLinear fills the bias up with zeros.
func (m *model) putLinear(name string, weight [][]float32, bias []float32) {
	m.put(name+".weight", gguf.F32, weight...)
	m.put(name+".bias", gguf.F32, append(bias, make([]float32, len(weight)-len(bias))...))
}

func (m *model) zeros(rows int64) [][]float32 {
	return slices.Collect(slices.Chunk(make([]float32, rows*m.cfg.Width), int(m.cfg.Width)))
}

// readEmbeddings centres each row, as the model's first norm would centre their sum.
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
