package tune

import (
	"testing"
	"time"

	"drayman/internal/tools/bench"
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
		if got := asked.fitted(asked.scaled(probeScale), probe, budget, usefulTrials); got != want {
			t.Errorf("in %s: got %s, want %s", budget, got, want)
		}
	}
}

func TestAProbeThatDoesNotFinishShortensTheWorkload(t *testing.T) {
	for _, c := range []struct {
		isl      int
		perToken time.Duration // of the prompt
		want     int
	}{{512, time.Second, leastISL}, {8192, 20 * time.Millisecond, 140}, {512, time.Microsecond, 512}} {
		left := time.Minute
		got := Workload{ISL: c.isl, OSL: c.isl / 4, Concurrency: 4, Rounds: 1}.fitTo(usefulTrials, func() time.Duration { return left }, func(w Workload, limit time.Duration) Trial {
			run := time.Duration(w.ISL) * c.perToken
			left -= time.Second + min(run, limit)
			if run > limit {
				return Trial{End: TooSlow}
			}
			return Trial{End: Measured, RunMs: bench.Ms(run), WallMs: bench.Ms(run + time.Second)}
		})
		if got.ISL > c.want || got.ISL < c.want*9/10 || left < 50*time.Second {
			t.Errorf("at %s a token: %s, with %s left", c.perToken, got, left)
		}
	}
}
