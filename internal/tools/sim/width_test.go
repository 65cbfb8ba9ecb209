package sim

import (
	"math"
	"slices"
	"testing"
	"time"
)

// sharing is a model on a CPU with a shared cache, and two backlogs for it, an hour apart.
func sharing(prompt int) *Scenario {
	sc := scenario(1)
	spec := sc.model("writer", s, 2000, 100)
	spec.Slots, spec.Shared.Tokens, spec.SlowBatches = 32, 32768, true
	m := sc.Models["writer"]
	m.Crowding = 0.2
	sc.Models["writer"] = m
	sc.ask(0, "writer", "batch", prompt, 256)
	for i := range 128 {
		sc.ask(time.Minute+time.Duration(i/64)*time.Hour, "writer", "batch", prompt, 256)
	}
	return sc
}

func TestABacklogFindsItsWidthAndKeepsItsETAs(t *testing.T) {
	for _, prompt := range []int{40, 400} { // the second starts at a width of 1
		sc := sharing(prompt)
		timings, err := Timings(t.Context(), *sc, time.Hour)
		if err != nil {
			t.Fatal(err)
		}
		var makespan time.Duration
		var misses []float64
		for _, timing := range timings[65:] {
			makespan = max(makespan, timing.Took)
			misses = append(misses, math.Abs(float64(timing.ETA-timing.Took))/float64(timing.Took))
		}
		slices.Sort(misses)
		inTurn := 64 * seconds(sc.Models["writer"].alone(sc.Requests[0]))
		if median := misses[len(misses)/2]; makespan > inTurn*4/10 || median > 0.25 {
			t.Errorf("prompts of %d: the second backlog takes %s, against %s in turn, and the median ETA is off by %.2f", prompt, makespan, inTurn, median)
		}
	}
}
