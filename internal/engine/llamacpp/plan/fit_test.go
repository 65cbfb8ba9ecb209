package plan_test

import (
	"maps"
	"strings"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

func TestWhatIsGivenUp(t *testing.T) {
	dense, experts := gguftest.File(t, gguftest.Llama8B), gguftest.File(t, gguftest.Qwen30BA3B)
	onCard := func(weights string, change func(*plan.Input)) plan.Input {
		in := withCards(8)
		in.Weights = weights
		change(&in)
		return in
	}
	inRAM := func(context int) plan.Input {
		need := mustPlan(t, plan.Input{Weights: dense, Context: context}).Memory
		return plan.Input{Weights: dense, Budget: need}
	}
	for name, c := range map[string]struct {
		in      plan.Input
		context int
		want    string
	}{
		"RAM is short":      {inRAM(16384), 16384, "all layers on the CPU, a context of 16384 instead of 32768: in full it needs"},
		"RAM is very short": {inRAM(2048), 2048, "of ram, and can have"},
		"a context that is set stays": {
			onCard(dense, func(in *plan.Input) { in.Context = 32768 }), 32768, "of 33 layers on gpu0: in full",
		},
		"a waiting prompt keeps its context": {
			onCard(dense, func(in *plan.Input) { in.Likely = 24000 }), 24576, "of 33 layers on gpu0, a context of 24576 instead",
		},
		"a long prompt costs experts before layers": {
			onCard(experts, func(in *plan.Input) { in.Needed = 20000 }), 28672, "all 49 layers on gpu0, the experts of 4",
		},
		"no layer gives way to a context that is only rounded up": {
			onCard(dense, func(in *plan.Input) { in.Needed = 9000 }), 12288, "all 33 layers on gpu0",
		},
		"a long prompt gets more than the default": {plan.Input{Weights: dense, Needed: 40000}, 65536, "a context of 65536 for a long prompt"},
		"but no more than the model's":             {plan.Input{Weights: dense, Needed: 1 << 20}, 131072, "for a long prompt"},
		"layers that are set stay": {
			onCard(experts, func(in *plan.Input) { in.Args = []string{"-ngl", "99"} }), 8192, "all 49 layers on gpu0, the experts of",
		},
		"tensors that are placed by hand": {
			onCard(experts, func(in *plan.Input) { in.Args = []string{"-ngl", "99", "-ot", "exps=CPU"} }), 32768, "all 49 layers on gpu0: in full",
		},
	} {
		if l := mustPlan(t, c.in); l.Context != c.context || !strings.Contains(l.Placement, c.want) {
			t.Errorf("%s: a context of %d, with %s", name, l.Context, l.Placement)
		}
	}
	if l := mustPlan(t, inRAM(16384)); l.MaxContext != 16384 {
		t.Errorf("a context of %d is offered where 16384 fills the RAM", l.MaxContext)
	}
	if l := mustPlan(t, plan.Input{Weights: dense, Context: 4096, Needed: 9000}); l.Window() != 4096 {
		t.Errorf("a context that is set grows to %d", l.Window())
	}
}

// A card that runs out of memory whatever it is given must lead to the CPU, in few steps.
func TestSmallerLaunchesComeToAnEnd(t *testing.T) {
	weights := gguftest.File(t, gguftest.GPTOSS20B)
	for _, in := range []plan.Input{withCards(24), withCards(12, 8), {Unified: true, Budget: size.Pools{}}} {
		in.Weights = weights
		for step := 0; ; step++ {
			l := mustPlan(t, in)
			delete(l.Smaller, size.RAM)
			if len(l.Smaller) == 0 || step > 24 {
				if !strings.HasPrefix(l.Placement, plan.OnCPU) {
					t.Errorf("after %d steps it has %s", step, l.Placement)
				}
				break
			}
			maps.Copy(in.Budget, l.Smaller)
		}
	}
}
