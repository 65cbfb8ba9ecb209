package gguftest

import (
	"os"

	"drayman/internal/model/gguf"
)

// The shapes of real models, from their published configurations, in about the size of their usual 4-bit files.
var (
	Llama8B = Spec{
		Layers: 32, Width: 4096, FeedForward: 14336, Heads: 32, KVHeads: 8,
		Vocabulary: 128256, Context: 131072, Type: gguf.Q4K, Sparse: true,
	}
	GPTOSS20B = Spec{
		Family: GPTOSS, Layers: 24, Width: 2880, FeedForward: 2880, Heads: 64, KVHeads: 8, HeadSize: 64, Experts: 32, ExpertsUsed: 4,
		Window: 128, Vocabulary: 201088, Context: 131072, Type: gguf.MXFP4, Sparse: true,
	}
	Qwen30BA3B = Spec{
		Family: Qwen3MoE, Layers: 48, Width: 2048, FeedForward: 768, Heads: 32, KVHeads: 4, HeadSize: 128, Experts: 128, ExpertsUsed: 8,
		Vocabulary: 151936, Context: 262144, Type: gguf.Q4K, Sparse: true,
	}
	Gemma12B = Spec{
		Family: Gemma3, Layers: 48, Width: 3840, FeedForward: 15360, Heads: 16, KVHeads: 8, HeadSize: 256, Window: 1024,
		Vocabulary: 262208, Context: 131072, Tied: true, Type: gguf.Q4K, Sparse: true,
	}
)

// Gemma12BProjector goes with Gemma12B.
var Gemma12BProjector = ProjectorSpec{
	Family: Gemma3, ModelWidth: 3840, ImageSize: 896, PatchSize: 14, Layers: 27, Width: 1152, FeedForward: 4304, Heads: 16, Type: gguf.F16, Sparse: true,
}

func writeSparse(path string, meta gguf.Metadata, tensors []gguf.Tensor) error {
	header, size, err := gguf.Header(meta, tensors)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path, header, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}
