package plan_test

import (
	"encoding/base64"
	"fmt"
	"image/color"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/library/librarytest"
	"drayman/internal/text/size"
)

// weighing is a model whose estimate is compared with its peak.
type weighing struct {
	name      string
	spec      gguftest.Spec
	in        plan.Input
	projector *gguftest.ProjectorSpec
	imageSide int // in pixels
}

// In these, a large vocabulary makes the weights outweigh the program, and costs no time.
func TestEstimateIsNearThePeak(t *testing.T) {
	for _, w := range []weighing{
		{name: "hybrid", spec: gguftest.Spec{Family: gguftest.Qwen35, Type: gguf.Q4, Width: 1024, Vocabulary: 248_320, Tied: true, Heads: 4, StateSize: 128}},
		{name: "experts and a window", spec: gguftest.Spec{Family: gguftest.GPTOSS, Type: gguf.MXFP4, Width: 256, Vocabulary: 201_088, Experts: 256, Heads: 4}},
		{name: "embedder", spec: gguftest.Spec{Kind: launch.Embedding, Width: 256, Vocabulary: 250_002}},
	} {
		w.in.Context = 256
		t.Run(w.name, w.run)
	}
}

// The shapes are those of the models named, but most have fewer layers.
func TestSoakEstimateIsNearThePeakAtRealWidths(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("takes some minutes; `make soak` runs it")
	}
	qwen := gguftest.Spec{
		Family: gguftest.Qwen35, Type: gguf.Q4K, Layers: 4, Width: 2560, FeedForward: 9216, Heads: 16, KVHeads: 4, HeadSize: 256, StateSize: 128,
		Vocabulary: 248_320, Tied: true,
	}
	gemma := gguftest.Spec{
		Family: gguftest.Gemma3, Type: gguf.Q4, Layers: 6, Width: 1152, FeedForward: 6912, Heads: 4, KVHeads: 1, HeadSize: 256, Window: 512,
		Vocabulary: 262_144, Tied: true,
	}
	// These two are narrow and deep, so that caches and context checkpoints outweigh the weights.
	deepHybrid := gguftest.Spec{Family: gguftest.Qwen35, Type: gguf.Q4, Layers: 32, Width: 64, Heads: 16, KVHeads: 4, HeadSize: 64, StateSize: 128}
	deepWindow := gguftest.Spec{Family: gguftest.Gemma3, Type: gguf.Q4, Layers: 30, Width: 64, Heads: 4, HeadSize: 256, Window: 512}
	for _, w := range []weighing{
		{name: "Qwen3.5-4B", spec: qwen, in: plan.Input{Context: 1024}},
		{name: "Gemma 3 1B", spec: gemma, in: plan.Input{Context: 2048}},
		{name: "gpt-oss-20b", in: plan.Input{Context: 1024}, spec: gguftest.Spec{
			Family: gguftest.GPTOSS, Type: gguf.MXFP4, Width: 2880, FeedForward: 2880, Heads: 64, KVHeads: 8, HeadSize: 64, Window: 128,
			Experts: 32, ExpertsUsed: 4, Vocabulary: 201_088,
		}},
		{name: "Qwen3-30B-A3B", in: plan.Input{Context: 1024}, spec: gguftest.Spec{
			Family: gguftest.Qwen3MoE, Type: gguf.Q4K, Width: 2048, FeedForward: 768, Heads: 32, KVHeads: 4, HeadSize: 128,
			Experts: 128, ExpertsUsed: 8, Vocabulary: 151_936,
		}},
		{name: "Mamba 790M", in: plan.Input{Context: 1024}, spec: gguftest.Spec{Family: gguftest.Mamba, Type: gguf.Q6K, Layers: 12, Width: 1536, Vocabulary: 50_280}},
		{name: "Llama 3.2 3B", in: plan.Input{Context: 512, Slots: 2, Args: []string{"-ctk", "q8_0", "-ub", "256"}}, spec: gguftest.Spec{
			Type: gguf.Q4K, Layers: 3, Width: 3072, FeedForward: 8192, Heads: 24, KVHeads: 8, Vocabulary: 128_256, Tied: true,
		}},
		{name: "Qwen3.5-0.8B", in: plan.Input{Context: 1024}, spec: gguftest.Spec{
			Family: gguftest.Qwen35, Type: gguf.Q4, Layers: 24, Width: 1024, FeedForward: 3584, Heads: 8, KVHeads: 2, HeadSize: 256, StateSize: 128,
			Vocabulary: 248_320, Tied: true,
		}},
		{name: "BERT base", spec: gguftest.Spec{Kind: launch.Embedding, Type: gguf.Q4, Context: 4096, Width: 768, FeedForward: 3072, Heads: 12, Vocabulary: 30_522}},
		{name: "deep hybrid", spec: deepHybrid, in: plan.Input{Context: 1024, Slots: 2}},
		{name: "Qwen3.5-4B in one cache", spec: qwen, in: plan.Input{Context: 2048, ShareCache: true}},
		{name: "Gemma 3 1B in one cache", spec: gemma, in: plan.Input{Context: 4096, ShareCache: true}},
		{name: "deep window", spec: deepWindow, in: plan.Input{Context: 1536}},
		{name: "Gemma 3 with vision", spec: gemma, in: plan.Input{Context: 1024}, imageSide: 896, projector: &gguftest.ProjectorSpec{
			Family: gguftest.Gemma3, ModelWidth: gemma.Width, ImageSize: 896, PatchSize: 14, Width: 1152, FeedForward: 4304, Heads: 16, Type: gguf.F16,
		}},
		{name: "Qwen3.5 with vision", spec: qwen, in: plan.Input{Context: 1280, Args: []string{"--image-max-tokens", "1024"}}, imageSide: 1024, projector: &gguftest.ProjectorSpec{
			Family: gguftest.Qwen35, ModelWidth: qwen.Width, ImageSize: 768, PatchSize: 16, Width: 1024, FeedForward: 4096, Heads: 16, Type: gguf.F16,
		}},
	} {
		t.Run(w.name, w.run)
	}
	t.Run("SmolLM2-135M", func(t *testing.T) {
		weighing{in: plan.Input{Weights: librarytest.Real(t, "hf:HuggingFaceTB/SmolLM2-135M-Instruct").Path, Context: 2048}}.run(t)
	})
}

// run fills the worker, and requires the estimate to be within 15% of its peak. Debian's build is the one that it
// is made for; an older one must only not take more.
func (w weighing) run(t *testing.T) {
	if w.in.Weights == "" {
		w.in.Weights = gguftest.File(t, w.spec)
	}
	if w.projector != nil {
		w.in.Projector = gguftest.ProjectorFile(t, *w.projector)
	}
	s := plantest.Start(t, w.in)
	loaded := statusOf(t, s)
	if w.projector != nil {
		image := "data:image/png;base64," + base64.StdEncoding.EncodeToString(gguftest.SquarePNG(t, color.White, w.imageSide))
		content := []any{map[string]any{"type": "image_url", "image_url": map[string]any{"url": image}}}
		s.Post(t, "/v1/chat/completions", map[string]any{"messages": []any{map[string]any{"role": "user", "content": content}}, "max_tokens": 1})
	}
	if s.Kind == launch.Embedding {
		s.Post(t, "/v1/embeddings", map[string]any{"input": strings.Repeat("a ", s.Context-2)})
	} else {
		fillSlots(t, s)
	}
	// A busy machine takes back mapped weights that lie idle. They count all the same.
	full := statusOf(t, s)
	peak, estimate := int64(max(full.VmHWM, full.RssAnon+loaded.RssFile)), s.Memory[size.RAM]
	excess := float64(estimate)/float64(peak) - 1
	t.Logf("%d slots: estimated %d MiB, peak %d MiB: %+.0f%%", s.Slots, estimate/size.MiB, peak/size.MiB, 100*excess)
	if recent := plan.IsRecent(plantest.Version(t)); (recent && (excess < -0.15 || excess > 0.15)) || (!recent && (excess < 0 || excess > 1)) {
		t.Error("the estimate is too far from the peak")
	}
}

// fillSlots fills each slot with a conversation, whose turns give it all of its context checkpoints. It then saves and restores one.
func fillSlots(t *testing.T, s *plantest.Server) {
	says := func(role string, tokens int) any {
		return map[string]any{"role": role, "content": strings.Repeat("7", tokens)}
	}
	const laterTurns = 230 // tokens, with the template's own
	for slot := range s.Slots {
		tokens := s.Context
		if s.SharedCache > 0 && slot > 0 { // the first has had all of the cache, and the worker empties it for the others
			tokens /= s.Slots
		}
		messages := []any{says("system", tokens-laterTurns), says("user", 10)}
		for range 3 {
			s.Post(t, "/v1/chat/completions", map[string]any{"messages": messages, "id_slot": slot, "max_tokens": 1, "logit_bias": [][]any{{"7", 1e6}}})
			messages = append(messages, says("assistant", 10), says("user", 40))
		}
	}
	if s.Kind == launch.Chat || plan.IsRecent(plantest.Version(t)) {
		s.Post(t, fmt.Sprintf("/slots/%d?action=save", s.Slots-1), map[string]any{"filename": "slot"})
		s.Post(t, fmt.Sprintf("/slots/%d?action=restore", s.Slots-1), map[string]any{"filename": "slot"})
	}
}

func statusOf(t *testing.T, s *plantest.Server) procfs.ProcStatus {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("no /proc to read the peak from")
	}
	process, err := procfs.NewProc(s.PID)
	if err != nil {
		t.Fatal(err)
	}
	status, err := process.NewStatus()
	if err != nil {
		t.Fatal(err)
	}
	return status
}
