package main

import (
	"testing"

	"drayman/internal/tools/bench"
)

func TestWhichDeadlinesCouldHaveBeenMet(t *testing.T) {
	const refusal = "status 429: too soon"
	phase := deadlinePhase{Model: commandModel, Stream: true, Work: []bench.Sample{{At: 0, First: 1000, Total: 5000}}}
	for _, chat := range []struct {
		deadline float64
		bench.Sample
	}{
		{2500, bench.Sample{At: 500, Error: refusal}},  // the summary had sent nothing, so it could have given way
		{2500, bench.Sample{At: 2000, Error: refusal}}, // it had 3 s to go
		{2500, bench.Sample{At: 4000, Error: refusal}}, // it had 1 s to go
		{50, bench.Sample{At: 6000, Error: refusal}},   // too short even for the idle server
		{2500, bench.Sample{At: 6000, Total: 2500}},
		{2500, bench.Sample{At: 6000, Total: 2501}},
		{2500, bench.Sample{At: 6000, Total: 10, Error: "status 502: it died"}},
	} {
		phase.Chats, phase.Deadlines = append(phase.Chats, chat.Sample), append(phase.Deadlines, chat.deadline)
	}
	run := deadlineRun{Idle: []bench.Sample{{Total: 200}}, Swaps: []bench.Sample{{Total: 400}}}
	want := deadlineCount{chats: 7, admitted: 3, met: 1, possible: 5, refused: 2, possibleAtAnyCost: 6, refusedAtAnyCost: 3}
	if got := run.count(anyDeadline, phase); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
