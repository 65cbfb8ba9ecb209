package tune

import (
	"context"
	"time"

	"drayman/internal/rig"
)

const (
	// usefulTrials is the default, six other launches, and a confirmation with room to spare.
	usefulTrials = 7 + 2*leastPairs + 1
	// probeScale is the part of the workload that is run to learn how long the whole would take.
	probeScale = 1.0 / 8
	// Below these sizes a run measures little but the cost of a request.
	leastISL, leastOSL = 32, 8
)

// scaled is one round of the workload, with prompts and replies of a part of their length.
func (w Workload) scaled(part float64) Workload {
	w.ISL, w.OSL = max(int(float64(w.ISL)*part), min(w.ISL, leastISL)), max(int(float64(w.OSL)*part), min(w.OSL, leastOSL))
	w.Rounds = 1
	return w
}

// fitted returns the workload, or a shorter one if so many trials of it would take longer than left.
// probe is a trial of w.scaled(probeScale).
func (w Workload) fitted(probe Trial, left time.Duration, trials int) Workload {
	small := w.scaled(probeScale)
	round := probe.RunMs * max(float64(w.ISL)/float64(small.ISL), float64(w.OSL)/float64(small.OSL))
	allowed := float64(left.Milliseconds())/float64(trials) - (probe.WallMs - probe.RunMs) // for a run, beside its load
	if allowed >= round {
		w.Rounds = min(w.Rounds, int(allowed/round))
		return w
	}
	return w.scaled(allowed / round)
}

// fit shortens the lab's workload to suit the budget. A limit on latency and the user's own prompts hold only
// for the workload as it is.
func (l *lab) fit(ctx context.Context, about rig.About) {
	asked := l.Workload
	if l.Limit != (Latency{}) || len(l.Prompts) > 0 || asked.scaled(probeScale) == asked {
		return
	}
	l.Workload = asked.scaled(probeScale)
	began := l.Elapsed()
	probe := l.Try(ctx, nil, l.Budget, l.Budget/3)
	probe.WallMs = float64((l.Elapsed() - began).Milliseconds())
	l.Workload = asked
	trials := usefulTrials
	if needsWidth(about, asked) {
		trials += widthTrials
	}
	if probe.End == Measured {
		l.Workload = asked.fitted(probe, l.Budget-l.Elapsed(), trials)
	}
}
