package tune

import (
	"context"
	"time"

	"drayman/internal/tools/rig"
)

const (
	// usefulTrials is the default, six other launches, and a confirmation with room to spare.
	usefulTrials = 7 + 2*leastPairs + 1
	// probeScale is the part of the workload that is run to learn how long the whole would take.
	probeScale = 1.0 / 8
	// Below these input and output lengths a run measures little but the overhead
	// of a request.
	leastISL, leastOSL = 32, 8
)

// scaled returns one round of the workload, with prompts and replies shortened
// to the given fraction.
func (w Workload) scaled(part float64) Workload {
	w.ISL, w.OSL = max(int(float64(w.ISL)*part), min(w.ISL, leastISL)), max(int(float64(w.OSL)*part), min(w.OSL, leastOSL))
	w.Rounds = 1
	return w
}

// fitted returns the workload, shortened if the given number of trials would
// take longer than left. probe is a trial of the smaller workload small.
func (w Workload) fitted(small Workload, probe Trial, left time.Duration, trials int) Workload {
	round := probe.RunMs * max(float64(w.ISL)/float64(small.ISL), float64(w.OSL)/float64(small.OSL))
	each, load := float64(left.Milliseconds())/float64(trials), probe.WallMs-probe.RunMs
	// If loading dominates, very short runs would save little and measure badly,
	// so allow a quarter of the load time.
	allowed := max(each-load, min(load/4, each))
	if allowed >= round {
		w.Rounds = min(w.Rounds, int(allowed/round))
		return w
	}
	return w.scaled(allowed / round)
}

// fitTo probes with ever smaller parts of the workload until one finishes soon enough, and returns the workload that
// suits the time left. try runs the default launch, and gives up once the workload has taken the given time.
func (w Workload) fitTo(trials int, left func() time.Duration, try func(Workload, time.Duration) Trial) Workload {
	shortest := w.scaled(0)
	for part := probeScale; ; part *= probeScale {
		small := w.scaled(part)
		// A probe that takes longer than one trial's share of the time is too
		// large.
		probe := try(small, left()/time.Duration(trials))
		switch {
		case probe.End == Measured:
			return w.fitted(small, probe, left(), trials)
		case probe.End == Failed:
			return w // the search reports the cause
		case probe.End == OutOfTime || w.scaled(part*probeScale) == shortest:
			return shortest
		}
	}
}

// fit shortens the lab's workload to suit the budget. It does not if there is a
// latency limit or the user gave prompts, since those apply only to the full
// workload.
func (l *lab) fit(ctx context.Context, about rig.About) {
	asked := l.Workload
	if l.Limit != (Latency{}) || len(l.Prompts) > 0 || asked.scaled(probeScale) == asked {
		return
	}
	trials := usefulTrials
	if needsWidth(about, asked) {
		trials += widthTrials
	}
	left := func() time.Duration { return l.Budget - l.Elapsed() }
	l.Workload = asked.fitTo(trials, left, func(small Workload, run time.Duration) Trial {
		l.Workload = small
		began := l.Elapsed()
		probe := l.Try(ctx, nil, run, left()/3)
		probe.WallMs = float64((l.Elapsed() - began).Milliseconds())
		return probe
	})
}
