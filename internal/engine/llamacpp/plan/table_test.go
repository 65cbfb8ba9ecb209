package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

// cell is one real model on one machine.
type cell struct {
	model, machine string
	in             plan.Input
}

// withCards is a machine with 32 GiB of RAM and cards of so many GiB. A desktop holds 0.7 GiB of the first.
// The budgets are those that a server arrives at.
func withCards(gib ...int64) plan.Input {
	in := plan.Input{Choose: true, Budget: size.Pools{size.RAM: 32 * size.GiB * 9 / 10}}
	for i, total := range gib {
		free := total * size.GiB
		if i == 0 {
			free -= 717 * size.MiB
		}
		in.GPUs = append(in.GPUs, i)
		in.Budget[size.GPU(i)] = min(total*size.GiB*95/100, placement.RoomIn(free))
	}
	return in
}

func table(t *testing.T) (cells []cell) {
	mac := plan.Input{GPUs: []int{0}, Unified: true, UnifiedLimit: 10922 * size.MiB, Budget: size.Pools{size.RAM: 16 * size.GiB * 9 / 10}}
	machines := []cell{
		{machine: "8 GiB", in: withCards(8)}, {machine: "12 GiB", in: withCards(12)}, {machine: "24 GiB", in: withCards(24)},
		{machine: "12 + 8 GiB", in: withCards(12, 8)}, {machine: "16 GiB Mac", in: mac},
	}
	// In 4 bits the 30B model is larger than that Mac, whose users take a smaller file.
	twoBits := gguftest.Qwen30BA3B
	twoBits.Type = gguf.Q2K
	for _, m := range []struct {
		name, projector string
		spec            gguftest.Spec
	}{
		{"Llama 3.1 8B", "", gguftest.Llama8B}, {"gpt-oss-20b", "", gguftest.GPTOSS20B},
		{"Qwen3 30B A3B", "", gguftest.Qwen30BA3B}, {"Gemma 3 12B", gguftest.ProjectorFile(t, gguftest.Gemma12BProjector), gguftest.Gemma12B},
	} {
		weights := gguftest.File(t, m.spec)
		for _, c := range machines {
			c.model, c.in.Weights, c.in.Projector, c.in.Version = m.name, weights, m.projector, "b11669"
			c.in.ShareCache, c.in.Speculate = true, true
			if c.in.Unified && m.spec.Family == gguftest.Qwen3MoE {
				c.model, c.in.Weights = m.name+", 2-bit", gguftest.File(t, twoBits)
			}
			cells = append(cells, c)
		}
	}
	return cells
}

func wantWithin(t *testing.T, name string, l launch.Launch, budget size.Pools) {
	t.Helper()
	for pool, bytes := range l.Memory {
		if bytes > budget[pool] {
			t.Errorf("%s takes %s of %s, which has %s", name, size.Format(bytes), pool, size.Format(budget[pool]))
		}
	}
}

// After a change to the estimate or the policy, run this with -rewrite and read the diff.
func TestTableOfPlacements(t *testing.T) {
	var out strings.Builder
	for _, c := range table(t) {
		name, l := c.model+" on "+c.machine, mustPlan(t, c.in)
		wantWithin(t, name, l, c.in.Budget)
		if l.Context < 8192 || strings.Contains(l.Placement, plan.OnCPU) {
			t.Errorf("%s has %s", name, l.Placement)
		}
		fmt.Fprintf(&out, "%s: %s; a context of up to %d; slots: %d\n    %s\n", name, l.Memory, l.MaxContext, l.Slots, l.Placement)

		c.in.Needed = l.MaxContext
		grown := mustPlan(t, c.in)
		wantWithin(t, name+" with its largest context", grown, c.in.Budget)
		if grown.Context != l.MaxContext {
			t.Errorf("%s offers a context of %d, but is given %d", name, l.MaxContext, grown.Context)
		}
	}
	datadriven.RunTest(t, "testdata/placements", func(*testing.T, *datadriven.TestData) string { return out.String() })
}
