package sched

import (
	"os"
	"strconv"
	"testing"
)

// TestSoakPromisesHold searches once for each round, each time from a new seed.
func TestSoakPromisesHold(t *testing.T) {
	rounds, _ := strconv.Atoi(os.Getenv("DRAYMAN_SOAK_ROUNDS"))
	if rounds == 0 {
		t.Skip("set DRAYMAN_SOAK_ROUNDS")
	}
	for round := range rounds {
		if !t.Run(strconv.Itoa(round), TestPromisesHold) || !t.Run(strconv.Itoa(round)+"/deadlines", TestAdmittedDeadlinesAreKept) {
			return
		}
	}
}
