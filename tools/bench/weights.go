package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"drayman/internal/model/gguf"
	"drayman/internal/sys/atomicfile"
)

// The large models have the width and the vocabulary of Qwen2.5-3B, and enough layers for over 2 GB at four bits.
// They are written block by block, because quantising real numbers would take minutes.
const (
	largeLayers      = 44
	largeWidth       = 2048
	largeFeedForward = 11008
	largeHeads       = 16
	largeKVHeads     = 2
	largeVocabulary  = 151_936
	largeContext     = 2048

	// Their chat template is the message alone, so that no two prompts share a start that a server could cache.
	largeTemplate       = "{% for message in messages %}{{ message.content }}{% endfor %}"
	largeOllamaTemplate = "{{ range .Messages }}{{ .Content }}{{ end }}"
)

// fourBit is a type of weights whose blocks are an F16 scale, followed by bytes that may have any value.
type fourBit struct {
	kind     gguf.Type
	fileType uint32
	block    int64   // numbers in a block
	spread   float64 // their deviation at a scale of 1, if the bytes are random
}

var (
	q40   = fourBit{kind: 2, fileType: 2, block: 32, spread: 4.6}
	iq4XS = fourBit{kind: 23, fileType: 30, block: 256, spread: 1300}
)

// largeModel writes a model with seeded random weights, unless an earlier run has. Like the smaller generated
// models, it has a token for each lower-case letter, writes only those, and never stops by itself.
func (h *harness) largeModel(name string, weights fourBit, seed uint64) (model, error) {
	path := h.path(fmt.Sprintf("large-%s-%d.gguf", weights.kind.Name(), seed))
	m := model{name: name, path: path, context: largeContext, ollamaTemplate: largeOllamaTemplate}
	if _, err := os.Stat(path); err == nil {
		return m, nil
	}
	h.say("generating %s", path)
	f, err := os.Create(path + ".part")
	if err != nil {
		return m, err
	}
	tokens, merges := largeTokens()
	meta := largeMetadata(weights, tokens, merges)
	if err := errors.Join(gguf.Write(f, meta, largeTensors(weights, random(seed, workStream, 0))), f.Close()); err != nil {
		return m, err
	}
	return m, atomicfile.Commit(path+".part", path)
}

const alphabet = 26

// largeTokens returns a byte-pair vocabulary, since reading its merges is a good part of a real model's load.
// The lower-case letters come first, and the token that would end a reply last.
func largeTokens() (tokens, merges []string) {
	for letter := range alphabet {
		tokens = append(tokens, string(rune('a'+letter)))
	}
	tokens = append(tokens, "Ġ", "Ċ") // a space and a newline
	words := []string{""}
	for i := 0; len(tokens) < largeVocabulary-1; i++ {
		start, last := words[i/alphabet], string(rune('A'+i%alphabet))
		words, tokens = append(words, start+last), append(tokens, start+last)
		if start != "" {
			merges = append(merges, start+" "+last)
		}
	}
	return append(tokens, "<|endoftext|>"), merges
}

func largeMetadata(weights fourBit, tokens, merges []string) gguf.Metadata {
	last := uint32(len(tokens) - 1)
	return gguf.Metadata{
		"general.architecture":                   "llama",
		"general.file_type":                      weights.fileType,
		"llama.context_length":                   uint32(largeContext),
		"llama.block_count":                      uint32(largeLayers),
		"llama.embedding_length":                 uint32(largeWidth),
		"llama.feed_forward_length":              uint32(largeFeedForward),
		"llama.attention.head_count":             uint32(largeHeads),
		"llama.attention.head_count_kv":          uint32(largeKVHeads),
		"llama.attention.layer_norm_rms_epsilon": float32(1e-5),
		"tokenizer.chat_template":                largeTemplate,
		"tokenizer.ggml.model":                   "gpt2",
		"tokenizer.ggml.pre":                     "qwen2",
		"tokenizer.ggml.tokens":                  tokens,
		"tokenizer.ggml.token_type":              append(slices.Repeat([]int32{gguf.TokenNormal}, int(last)), gguf.TokenControl),
		"tokenizer.ggml.merges":                  merges,
		"tokenizer.ggml.add_bos_token":           false,
		"tokenizer.ggml.bos_token_id":            last,
		"tokenizer.ggml.eos_token_id":            last,
	}
}

func largeTensors(weights fourBit, r *rand.Rand) (tensors []gguf.Tensor) {
	loud, quiet := weights.noise(r, 1/math.Sqrt(largeWidth)), weights.noise(r, 0)
	// Each row is a piece of the noise. Rows after the first few give zero, if there are quiet ones.
	matrix := func(name string, in, out, loudRows int64) {
		rowSize, step := int(weights.kind.Size(in)), int(weights.kind.Size(weights.block))
		tensors = append(tensors, gguf.Tensor{Name: name + ".weight", Shape: []int64{in, out}, Type: weights.kind, Data: func(w io.Writer) error {
			for row := range out {
				noise := loud
				if row >= loudRows {
					noise = quiet
				}
				if _, err := w.Write(noise[r.IntN((len(noise)-rowSize)/step)*step:][:rowSize]); err != nil {
					return err
				}
			}
			return nil
		}})
	}
	dense := func(name string, in, out int64) { matrix(name, in, out, out) }
	norm := func(name string) {
		tensors = append(tensors, gguf.Tensor{Name: name + ".weight", Shape: []int64{largeWidth}, Type: gguf.F32, Data: func(w io.Writer) error {
			_, err := w.Write(gguf.F32.Append(nil, slices.Repeat([]float32{1}, largeWidth)))
			return err
		}})
	}
	const kvWidth = largeWidth / largeHeads * largeKVHeads
	dense("token_embd", largeWidth, largeVocabulary)
	for layer := range largeLayers {
		block := fmt.Sprintf("blk.%d.", layer)
		norm(block + "attn_norm")
		dense(block+"attn_q", largeWidth, largeWidth)
		dense(block+"attn_k", largeWidth, kvWidth)
		dense(block+"attn_v", largeWidth, kvWidth)
		dense(block+"attn_output", largeWidth, largeWidth)
		norm(block + "ffn_norm")
		dense(block+"ffn_gate", largeWidth, largeFeedForward)
		dense(block+"ffn_up", largeWidth, largeFeedForward)
		dense(block+"ffn_down", largeFeedForward, largeWidth)
	}
	norm("output_norm")
	matrix("output", largeWidth, largeVocabulary, alphabet) // only letters score, and the best of them is above zero
	return tensors
}

// noise returns some megabytes of random blocks, whose numbers have that deviation and a mean of zero.
func (t fourBit) noise(r *rand.Rand, deviation float64) (data []byte) {
	for len(data) < 4<<20 {
		sign := float64(1 - 2*r.IntN(2))
		data = gguf.F16.Append(data, []float32{float32(sign * deviation / t.spread)})
		for range t.kind.Size(t.block) - gguf.F16.Size(1) {
			data = append(data, byte(r.Uint32()))
		}
	}
	return data
}
