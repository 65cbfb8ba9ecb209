package plan_test

import (
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

func TestWhoGetsDrafts(t *testing.T) {
	chat := gguftest.File(t, gguftest.Spec{Vocabulary: 100_000, Sparse: true})
	bare := mustPlan(t, plan.Input{Weights: chat, Version: "b11669"}).Memory
	args := func(line string) func(*plan.Input) { return func(in *plan.Input) { in.Args = strings.Fields(line) } }
	for name, c := range map[string]struct {
		change func(*plan.Input)
		want   launch.Speculation
	}{
		"the default":        {args(""), launch.OptionalDrafts},
		"a size of its own":  {args("--spec-ngram-simple-size-m 31"), launch.OptionalDrafts},
		"a kind of its own":  {args("--spec-type ngram-mod"), launch.FixedDrafts},
		"none by its args":   {args("--spec-type none"), launch.NoDrafts},
		"a small batch":      {args("-b 8"), launch.NoDrafts},
		"turned off":         {func(in *plan.Input) { in.Speculate = false }, launch.NoDrafts},
		"an old build":       {func(in *plan.Input) { in.Version = "b9222" }, launch.NoDrafts},
		"an embedder":        {func(in *plan.Input) { in.Kind = launch.Embedding }, launch.NoDrafts},
		"no memory to spare": {func(in *plan.Input) { in.Budget = bare }, launch.NoDrafts},
	} {
		in := plan.Input{Weights: chat, Version: "b11669", Speculate: true}
		c.change(&in)
		l := mustPlan(t, in)
		command := strings.Join(l.Command, " ")
		if l.Speculation != c.want || strings.Contains(command, "--spec-type ngram-simple") != (c.want == launch.OptionalDrafts) ||
			!strings.HasSuffix(command, strings.Join(in.Args, " ")) {
			t.Errorf("%s: got %v with %s", name, l.Speculation, command)
		}
		const scores = 15 * 100_000 * 4
		if more := l.Memory[size.RAM] - bare[size.RAM]; c.want != launch.NoDrafts && more < scores {
			t.Errorf("%s: drafts add only %d bytes", name, more)
		}
	}
}
