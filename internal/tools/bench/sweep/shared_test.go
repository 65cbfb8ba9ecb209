package sweep

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"drayman/internal/tools/rig"
)

func sharing(flags string) rig.About {
	return rig.About{Slots: 8, Context: 1024, Command: strings.Fields(flags)}
}

func TestOnlyOneContextForAllSlotsIsShared(t *testing.T) {
	for flags, want := range map[string]int{"--ctx-size 1024 --kv-unified": 1024, "--ctx-size 8192 --kv-unified": 0, "--ctx-size 8192": 0, "--kv-unified --ctx-size": 0} {
		if got := SharedCache(sharing(flags)); got != want {
			t.Errorf("%s: %d tokens", flags, got)
		}
	}
}

func TestRequestsEnterASharedCacheInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &sharedCache{size: 1000, width: 2, slots: make([]int, 8)}
		for _, tokens := range []int{100, 200, 300, 900, 50, 60} {
			go c.enter(tokens)
			synctest.Wait()
		}
		for _, step := range []struct {
			holds  []int
			leaves int
		}{
			{[]int{100, 200, 300}, 1}, // the first few go beyond the width, and none passes the large one
			{[]int{100, 0, 300}, 2},
			{[]int{100, 900, 0}, 1},
			{[]int{100, 50, 0}, 0},
			{[]int{60, 50, 0}, 0},
		} {
			if !slices.Equal(c.slots[:3], step.holds) {
				t.Errorf("the slots hold %v, want %v", c.slots, step.holds)
			}
			c.leave(step.leaves)
		}
	})
}

type sharedTarget struct {
	Remote
	about rig.About
}

func (s sharedTarget) About() rig.About { return s.about }

func TestARunNeverOverflowsASharedCache(t *testing.T) {
	t.Parallel()
	flags := "--ctx-size 1024 --parallel 8 --kv-unified --cache-ram 0"
	target := sharedTarget{Remote{Endpoint: llamaServer(t, flags+" --slot-save-path "+t.TempDir())}, sharing(flags)}
	for name, o := range map[string]Options{
		"C4":   {Prefill: []int{64}},
		"C8":   {Prefill: []int{}, Conc: []int{8}},
		"load": {Rates: []float64{1000}, Requests: 8, InputTokens: 300},
	} {
		o.Served, o.Reps, o.DecReps, o.OutputTokens = "tiny", 1, 1, new(200)
		r, err := Run(t.Context(), Job{Target: target, Options: o})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if levels := r.Drayman.Options.Conc; name == "C4" && !slices.Equal(levels, []int{1, 2, 4}) {
			t.Errorf("the usual concurrencies are %v", levels)
		}
		if notes := strings.Join(r.Drayman.Notes, " "); name == "C8" && !strings.Contains(notes, "do not fit together") || name == "load" && r.Loads[0].Failed > 0 {
			t.Errorf("%s: the notes are %q", name, notes)
		}
	}
}
