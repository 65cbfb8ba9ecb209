package tune

import (
	"testing"
	"time"
)

func TestWorkloadIsFittedToTheBudget(t *testing.T) {
	asked := Workload{ISL: 512, OSL: 128, Concurrency: 4, Rounds: 3}
	probe := Trial{WallMs: 3000, RunMs: 2000} // so a round takes 16 s, and a load one
	for budget, want := range map[time.Duration]Workload{
		time.Hour:                       asked,
		usefulTrials * 40 * time.Second: {ISL: 512, OSL: 128, Concurrency: 4, Rounds: 2},
		usefulTrials * 5 * time.Second:  {ISL: 128, OSL: 32, Concurrency: 4, Rounds: 1},
		time.Second:                     {ISL: leastISL, OSL: leastOSL, Concurrency: 4, Rounds: 1},
	} {
		if got := asked.fitted(probe, budget, usefulTrials); got != want {
			t.Errorf("in %s: got %s, want %s", budget, got, want)
		}
	}
}
