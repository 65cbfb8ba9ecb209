package tune

import (
	"context"
	"fmt"

	"drayman/internal/serve/estimate"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/report"
	"drayman/internal/tools/rig"
)

const (
	// usualConcurrency is the default concurrency for a model whose slots share a
	// cache, since their number says nothing about its load.
	usualConcurrency = estimate.FewCallers
	// widthGain is how much faster a greater width has to be, as in the scheduler's own learning.
	widthGain = 1.05
	// widthTrials is about how many trials it takes to find the width.
	widthTrials = 3
)

// needsWidth reports whether the scheduler would keep some of the workload's requests waiting if that were faster.
func needsWidth(about rig.About, w Workload) bool {
	return sweep.SharedCache(about) > 0 && w.Concurrency > estimate.FewCallers
}

// findWidth returns the width that the scheduler would learn, or zero if
// nothing could be measured. Measuring at that width keeps a launch with fewer
// slots from winning by a gain that drayman gets anyway. try returns the
// throughput at a width, or zero.
func findWidth(most int, try func(width int) float64) (chosen int) {
	var best float64
	for width := most; width >= 1; width /= 2 {
		got := try(width)
		if got == 0 || got*widthGain < best {
			break
		}
		chosen, best = width, max(best, got)
	}
	return chosen
}

// settleWidth spends up to a quarter of the budget on the width, which all launches with a shared cache then have.
func (l *lab) settleWidth(ctx context.Context, slots int) {
	end := l.Elapsed() + l.Budget/4
	l.width = findWidth(min(l.Workload.Concurrency, slots), func(width int) float64 {
		left := end - l.Elapsed()
		if left <= l.last {
			return 0
		}
		l.width = width
		t := l.Try(ctx, nil, left, left)
		if t.End == Measured {
			progress.Note(l.progress, fmt.Sprintf("the default at a width of %d: %s tokens/s", width, report.Number(t.Throughput)))
		}
		return t.Throughput
	})
}
