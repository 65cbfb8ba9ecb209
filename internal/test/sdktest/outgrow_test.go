package sdktest

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"drayman/internal/core/ticket"
	"drayman/internal/model/gguf/gguftest"
)

// A longer and longer prompt makes the context end all over a reply that reasons, speaks and calls a tool.
func TestAStreamGoesOnWhereverItFillsTheContext(t *testing.T) {
	const context = 2048 // of a stage's slot
	model := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{
		Call: gguftest.Thought("A note, then.") + "One moment." + gguftest.ToolCall("note", `{"path": "A.txt", "mode": 644, "text": "THE-HORSE-RAN-AWAY"}`),
	}})
	small, large := newStage(t, model, roomy), newStage(t, model, roomy)
	large.args = append(large.args, "-c", "8192")
	large.swap()
	large.node.Turn.Launch.Context = 2 * context
	asking := func(padding int64) string {
		return `{"model":"m","temperature":0,"max_tokens":200,` + says(strings.Repeat("a", int(padding))+question) + chatTools + streamed + `}`
	}
	whole := saidOn(t, chatPath, small.plain(chatPath, asking(0)))
	first := small.node.Turn
	first.Launch.Context = context

	for left := int64(4); left < whole.Output; left++ {
		small.node.Turn, first.Launch.MaxContext = first, 0
		small.node.OnReport = func(p ticket.Progress) {
			if p.Output > 0 { // any earlier, room would be made for the reply before it began
				small.node.Turn, first.Launch.MaxContext = large.node.Turn, 2*context
			}
		}
		got := saidOn(t, chatPath, small.send(chatPath, asking(context-whole.Prompt-left)))
		if diff := cmp.Diff(whole, got, cmpopts.IgnoreFields(said{}, "Prompt")); diff != "" || got.Prompt+got.Output <= context {
			t.Errorf("with room for %d tokens after %d (-whole +paused):\n%s", left, got.Prompt, diff)
		}
	}
}
