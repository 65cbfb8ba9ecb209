// Package gguftest generates models with seeded random weights, which the real llama-server loads.
// Only tests and benchmarks import it.
//
// Text costs one token per ASCII character. A chat model answers with one lower-case letter per
// token and never stops by itself, whatever the sampler, so that max_tokens decides the length.
// A model with a Script writes what the test chooses instead, such as a tool call.
package gguftest

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
)

// Spec describes a model. The zero value is a tiny chat model.
type Spec struct {
	Kind    launch.Kind // Chat, Embedding or Rerank
	Seed    uint64
	Context int // default 4096 for chat, otherwise 512

	// Family is a chat model's architecture.
	Family Family

	Layers, Width, FeedForward, Heads, KVHeads int
	// HeadSize is Width/Heads unless it is set. A Qwen35's recurrent heads have StateSize, 32 by default.
	HeadSize, StateSize int
	// Experts of each layer, and how many a token uses, in a family that has them: 4 and 2 by default.
	// FeedForward is then one expert's.
	Experts, ExpertsUsed int
	// Window is how many tokens a sliding layer looks back, in a family that has those: 64 by default.
	Window int
	// PredictionHead gives a Qwen35 one more layer, with which it can draft its next tokens (MTP).
	PredictionHead bool
	// Vocabulary fills the few hundred tokens up to this many, with ones that no text uses.
	Vocabulary int
	// LetterPairs gives a chat model a token for each two letters, which halves the length of prose.
	LetterPairs bool

	// Tied makes a chat model score its tokens with its embeddings. It then writes any token, and not only letters.
	Tied bool

	Type gguf.Type     // of the matrices: F32, F16, Q8, Q4, Q4K, Q6K or MXFP4
	Meta gguf.Metadata // added to the model's own, or replacing it; a nil value removes a key
	// Shards above 1 splits the model; Write's path must then end in -00001-of-0000N.gguf.
	Shards int
	// Sparse leaves the weights out of the file, which then takes no time and no disk. They read as zeros.
	Sparse bool
	// Script, if it is set, decides a chat model's replies.
	Script Script
}

const defaultWidth = 64

// Q8_0 chat models for benchmarks, of about 100 MB and 1 GB.
var (
	Small = Spec{Layers: 8, Width: 1024, FeedForward: 2816, Heads: 16, KVHeads: 8, Type: gguf.Q8}
	Large = Spec{Layers: 21, Width: 2048, FeedForward: 5632, Heads: 32, KVHeads: 4, Type: gguf.Q8}
)

// Chat returns the path of a new tiny chat model, whose template shows tools.
func Chat(t testing.TB) string { return File(t, Spec{}) }

// Embedder returns the path of a new tiny BERT embedder, whose vectors have 64 dimensions.
func Embedder(t testing.TB) string { return File(t, Spec{Kind: launch.Embedding}) }

// Reranker returns the path of a new tiny BERT cross-encoder.
func Reranker(t testing.TB) string { return File(t, Spec{Kind: launch.Rerank}) }

// File writes a model into a temporary folder, and returns the path of its first file.
func File(t testing.TB, s Spec) string {
	t.Helper()
	prefix := filepath.Join(t.TempDir(), string(cmp.Or(s.Kind, launch.Chat)))
	path := prefix + ".gguf"
	if s.Shards > 1 {
		path = gguf.ShardName(prefix, 1, s.Shards)
	}
	if err := Write(path, s); err != nil {
		t.Fatal(err)
	}
	return path
}

// Write generates a model at path. The same Spec gives the same bytes.
func Write(path string, s Spec) error {
	s.Layers, s.Width, s.Heads = cmp.Or(s.Layers, s.Family.period()), cmp.Or(s.Width, defaultWidth), cmp.Or(s.Heads, 2)
	s.FeedForward, s.KVHeads = cmp.Or(s.FeedForward, 2*s.Width), cmp.Or(s.KVHeads, s.Heads)
	s.HeadSize, s.StateSize, s.Window = cmp.Or(s.HeadSize, s.Width/s.Heads), cmp.Or(s.StateSize, 32), cmp.Or(s.Window, 64)
	s.Experts, s.ExpertsUsed = cmp.Or(s.Experts, 4), cmp.Or(s.ExpertsUsed, 2)
	m := newModel(s)
	switch s.Kind {
	case launch.Unknown, launch.Chat:
		if err := m.chat(); err != nil {
			return err
		}
	case launch.Embedding, launch.Rerank:
		m.bert()
	default:
		return fmt.Errorf("cannot generate a %s model", s.Kind)
	}
	maps.Copy(m.meta, s.Meta)
	maps.DeleteFunc(m.meta, func(_ string, v any) bool { return v == nil })
	if s.Sparse {
		return writeSparse(path, m.meta, m.tensors)
	}
	if s.Shards > 1 {
		return writeShards(path, s.Shards, m.meta, m.tensors)
	}
	return writeFile(path, m.meta, m.tensors)
}

func writeShards(path string, count int, meta gguf.Metadata, tensors []gguf.Tensor) error {
	prefix, ok := strings.CutSuffix(path, gguf.ShardName("", 1, count))
	if !ok {
		return fmt.Errorf("%s must end in %s", path, gguf.ShardName("", 1, count))
	}
	for i := range count {
		meta["split.no"], meta["split.count"], meta["split.tensors.count"] = uint16(i), uint16(count), int32(len(tensors))
		part := tensors[i*len(tensors)/count : (i+1)*len(tensors)/count]
		if err := writeFile(gguf.ShardName(prefix, i+1, count), meta, part); err != nil {
			return err
		}
		meta = gguf.Metadata{}
	}
	return nil
}

func writeFile(path string, meta gguf.Metadata, tensors []gguf.Tensor) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(gguf.Write(f, meta, tensors), f.Close())
}
