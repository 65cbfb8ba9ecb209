package plan_test

import (
	"slices"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

func TestSlotsShareOneContext(t *testing.T) {
	l := mustPlan(t, plan.Input{Weights: wide(t, gguf.Metadata{}), ShareCache: true})
	wantFlags(t, l, "--ctx-size 32768 --parallel 32")
	wantFlags(t, l, "--kv-unified")
	if l.Slots != 32 || l.Context != 32768 || l.SharedCache != 32768 {
		t.Errorf("%d slots, a context of %d, %d shared", l.Slots, l.Context, l.SharedCache)
	}
}

func TestSlotsAreGivenUpFirst(t *testing.T) {
	hybrid := gguftest.File(t, gguftest.Spec{Family: gguftest.Qwen35, Type: gguf.Q4, Layers: 8, Width: 64, Heads: 16, KVHeads: 4, HeadSize: 64, StateSize: 128, Context: 32768})
	one := mustPlan(t, plan.Input{Weights: hybrid})
	l := mustPlan(t, plan.Input{Weights: hybrid, ShareCache: true})
	if growth := float64(l.Memory[size.RAM]) / float64(one.Memory[size.RAM]); l.Slots < 2 || l.Slots > 8 || growth > 1.2 {
		t.Errorf("a state for each slot: %d slots in %.2f times the memory", l.Slots, growth)
	}
	for name, in := range map[string]plan.Input{
		"in the budget of one slot": {Weights: hybrid, Budget: one.Memory},
		"in its declared memory":    {Weights: hybrid, Declared: one.Memory},
		"with separate caches":      {Weights: hybrid, Args: []string{"--no-kv-unified"}},
		"with a cache in RAM":       {Weights: hybrid, Args: []string{"--cache-ram", "100"}},
		"an embedder":               {Weights: gguftest.Embedder(t)},
	} {
		want := mustPlan(t, in)
		in.ShareCache = true
		if got := mustPlan(t, in); got.SharedCache != 0 || !slices.Equal(got.Command, want.Command) {
			t.Errorf("%s: %v", name, got.Command)
		}
	}
}
