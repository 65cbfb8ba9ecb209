package plan_test

import (
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

func TestRepackedWeightsAreCountedOnceUnlessTheyStayMapped(t *testing.T) {
	path := gguftest.File(t, gguftest.Spec{Type: gguf.Q4, Width: 1024, Layers: 4})
	const weights, repacked = 25 * size.MiB, 22 * size.MiB
	once := mustPlan(t, plan.Input{Weights: path, Version: "b11669"}).Memory[size.RAM]
	for _, c := range []struct {
		name, mode    string
		in            plan.Input
		extra, mapped int64
	}{
		{"by default", "none", plan.Input{}, 0, 0},
		{"mapped on request", "", plan.Input{Args: []string{"--load-mode", "mmap"}}, repacked, weights},
		{"not repacked", "", plan.Input{Args: []string{"--no-repack"}}, 0, weights},
	} {
		c.in.Weights, c.in.Version = path, "b11669"
		l := mustPlan(t, c.in)
		extra, mapped := l.Memory[size.RAM]-once, l.Memory[size.RAM]-l.Sleep.Memory[size.RAM]
		near := func(got, want int64) bool { return max(got-want, want-got) < 2*size.MiB }
		if l.Env["LLAMA_ARG_LOAD_MODE"] != c.mode || !near(extra, c.extra) || !near(mapped, c.mapped) {
			t.Errorf("%s: %s more, %s mapped, with %v", c.name, size.Format(extra), size.Format(mapped), l.Env)
		}
	}
	if l := mustPlan(t, plan.Input{Weights: path, Version: "b11669", GPUs: []int{0}}); l.Env["LLAMA_ARG_LOAD_MODE"] != "" || l.Sleep != nil {
		t.Errorf("on a card: %v, %+v", l.Env, l.Sleep)
	}
}

func TestSlotsAreNotRestoredWithAFullWindowCache(t *testing.T) {
	for family, want := range map[gguftest.Family]bool{gguftest.Gemma3: true, gguftest.Qwen35: false} {
		path := gguftest.File(t, gguftest.Spec{Family: family})
		if mustPlan(t, plan.Input{Weights: path}).SavesPartly || mustPlan(t, plan.Input{Weights: path, Args: []string{"--swa-full"}}).SavesPartly != want {
			t.Errorf("%s: want SavesPartly only with --swa-full, and then %v", family, want)
		}
	}
}
