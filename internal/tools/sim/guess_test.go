package sim

import (
	"testing"
	"time"
)

// largeAfterShort runs one short request, and then twelve large ones with a deadline of 3 s.
func largeAfterShort(overhead, prefill float64) ClassResult {
	sc := scenario(1)
	sc.model("a", s, prefill, 50)
	m := sc.Models["a"]
	m.Overhead = overhead
	sc.Models["a"] = m
	sc.ask(0, "a", "interactive", 8, 4)
	for i := range 12 {
		sc.ask(time.Duration(i+1)*time.Minute, "a", "interactive", 2000, 4).Deadline = 3 * s
	}
	return sc.run(Drayman).Classes[0]
}

func TestAGuessRefusesEightDeadlinesAndThenTimesOne(t *testing.T) {
	if got := largeAfterShort(0.3, 10000); got.Refused != 8 || got.Broken != 0 {
		t.Errorf("where they can be met: got %+v", got)
	}
	if got := largeAfterShort(0, 100); got.Refused != 11 || got.Broken != 1 {
		t.Errorf("where they cannot: got %+v", got)
	}
}
