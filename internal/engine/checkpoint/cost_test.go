package checkpoint

import (
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// The sizes are Qwen3.5-4B's.
func TestShortSavesOfAHybridModelDoNotRuleOutLongOnes(t *testing.T) {
	const state, token = 50 * size.MiB, 32 * size.KiB
	f := facts{cost: newCost(&launch.FixedState{TokenBytes: token}), perToken: 500 * time.Microsecond}
	f.cost.learn(300, 2*state+300*token, 0)
	f.cost.learn(600, 5*state+600*token, 0)
	if got, want := f.cost.bytes(20_000), 5*state+20_000*token; got != want {
		t.Errorf("expected %s for 20,000 tokens, want %s", size.Format(got), size.Format(want))
	}
	if !f.pays(20_000) || f.pays(300) {
		t.Errorf("saving pays for 20,000 tokens: %v; for 300: %v", f.pays(20_000), f.pays(300))
	}
}

func TestTheSpeedOfSavesIsLearnedButNotFromOneStall(t *testing.T) {
	const tokens, bytes = 1000, 100_000_000
	c := newCost(nil)
	near := func(want time.Duration) {
		t.Helper()
		if got := c.time(2 * tokens); (got - want).Abs() > want/100 {
			t.Errorf("expected %v, want %v", got, want)
		}
	}
	c.learn(tokens, bytes, time.Minute)
	near(200 * time.Millisecond)
	c.learn(tokens, bytes, time.Second)
	c.learn(tokens, bytes, time.Second)
	near(2 * time.Second)
}
