package sim

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// unknownLengths are replies without a limit, whose lengths differ by a factor of several.
func unknownLengths(gap, deadline time.Duration) Scenario {
	sc := scenario(1)
	sc.model("a", s, 2000, 50)
	r := rand.New(rand.NewPCG(1, 1))
	var at time.Duration
	for range 1500 {
		at += time.Duration(r.ExpFloat64() * float64(gap))
		output := 1 + int(100*math.Exp(0.6*r.NormFloat64()))
		sc.Requests = append(sc.Requests, Request{At: at, Model: "a", Class: "interactive", Deadline: deadline, Prompt: 200, Output: output})
	}
	return *sc
}

func TestBoundsHoldForNineInTen(t *testing.T) {
	timings, err := Timings(t.Context(), unknownLengths(4*s, 0), s)
	if err != nil {
		t.Fatal(err)
	}
	var held, revisions, revisionsHeld float64
	for _, got := range timings {
		if got.Took <= got.Bound {
			held++
		}
		for _, r := range got.Revisions {
			revisions++
			if got.Took-r.Age <= r.Bound {
				revisionsHeld++
			}
		}
	}
	if first, live := held/float64(len(timings)), revisionsHeld/revisions; first < 0.88 || first > 0.95 || !(live > 0.85 && live < 0.95) {
		t.Errorf("%.3f of the bounds held, and %.3f of the live ones", first, live)
	}
}

// The mean reply takes 2.5 s, and one in four takes more than 3 s.
func TestADeadlineAllowsForALongReply(t *testing.T) {
	for deadline, wantAdmitted := range map[time.Duration]bool{3200 * time.Millisecond: false, 8 * s: true} {
		sc := unknownLengths(time.Minute, deadline)
		for i := 0; i < len(sc.Requests); i += 2 {
			sc.Requests[i].Deadline = 0 // these go on teaching the lengths
		}
		result, err := Run(t.Context(), sc, Drayman, func(int) {})
		if err != nil {
			t.Fatal(err)
		}
		c, asked := result.Classes[0], len(sc.Requests)/2
		if admitted := c.Refused < asked/10; admitted != wantAdmitted || c.Broken > asked/25 {
			t.Errorf("of %d deadlines of %s, %d were refused and %d broken", asked, deadline, c.Refused, c.Broken)
		}
	}
}
