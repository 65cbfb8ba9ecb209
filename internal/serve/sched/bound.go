package sched

import (
	"cmp"
	"math"
	"slices"
	"time"

	"drayman/internal/serve/estimate"
)

// An ETA is the time that a request is as likely to beat as to miss. Its bound adds a margin, so that about
// nine requests in ten are done by then. The margin has two parts: how much longer the reply may be, and a share
// of the ETA for all else. How many such margins it takes is learned from what each key's requests really took.

const (
	// boundPercentile aims a little above nine in ten, since a bound that is learned lags behind a change of load.
	boundPercentile = 91
	// otherMargin is the share of an ETA that is its margin for speeds, loads and the queue.
	otherMargin = 0.25
	// waitMargin is the least margin, as a share of the wait. The requests in a long queue are all early or all late
	// together, and that is learned only once they have ended.
	waitMargin = 0.15
	// overrunsKept is how many answers the number of margins is learned from, and fewestOverruns how many it takes.
	overrunsKept, fewestOverruns = 1024, 16
)

// Spread is how far a request's time on the worker may lie from the expected one, which is a mean.
type Spread struct {
	Median time.Duration // zero if that is the expected time
	High   time.Duration // what nine such requests in ten need at most; zero if there is no evidence
	// Hopeful is set if the times are extrapolated from far smaller requests. It is the optimistic estimate.
	Hopeful time.Duration
}

// etaEstimate is an ETA, the part of it that is a wait, and its margin.
type etaEstimate struct{ eta, wait, margin time.Duration }

// overruns are how many margins after their ETAs the latest requests ended, of one key in one class on one model.
type overruns struct {
	latest, sorted []float64
}

type modelClass struct{ model, class string }

func (o *overruns) add(margins float64) {
	if len(o.latest) == overrunsKept {
		i, _ := slices.BinarySearch(o.sorted, o.latest[0])
		o.latest, o.sorted = slices.Delete(o.latest, 0, 1), slices.Delete(o.sorted, i, i+1)
	}
	i, _ := slices.BinarySearch(o.sorted, margins)
	o.latest, o.sorted = append(o.latest, margins), slices.Insert(o.sorted, i, margins)
}

// margins is how many a bound needs. The overruns may be nil.
func (o *overruns) margins() float64 {
	if o == nil || len(o.sorted) < fewestOverruns {
		return 1
	}
	return max(estimate.Percentile(o.sorted, boundPercentile), 0)
}

// learnOverrun notes how an answered request did against its promise.
func (s *Scheduler) learnOverrun(r *request) {
	if !r.estimated || r.initialETA.margin == 0 {
		return
	}
	k, of := r.key, modelClass{r.Model, r.Class}
	if k.overruns == nil {
		k.overruns = map[modelClass]*overruns{}
	}
	if k.overruns[of] == nil {
		k.overruns[of] = &overruns{}
	}
	k.overruns[of].add(float64(s.now.Sub(r.arrived)-r.initialETA.eta) / float64(r.initialETA.margin))
}

// outlook is the ETA of a request that has so long to wait before it runs, or goes on.
func (s *Scheduler) outlook(r *request, wait time.Duration) etaEstimate {
	median, high := s.ownTime(r)
	eta := s.slowed(r, wait+median)
	margin := math.Hypot(float64(s.slowed(r, max(high-median, 0))), otherMargin*float64(eta))
	return etaEstimate{eta, wait, time.Duration(min(margin, float64(never)))}
}

// bound is the time within which the request is very likely to be done. What was learned of waiting requests
// does not hold for one that runs, and one whose reply or size is new gets no less than its whole margin.
func (r *request) bound(p etaEstimate) time.Duration {
	margins := 1.0
	if r.worker == nil && r.High > 0 && r.Hopeful == 0 {
		margins = r.key.overruns[modelClass{r.Model, r.Class}].margins()
	}
	return p.eta + time.Duration(min(max(margins*float64(p.margin), waitMargin*float64(p.wait)), float64(never)))
}

// ownTime is the median and the high end of the time that the request still needs on the worker.
func (s *Scheduler) ownTime(r *request) (median, high time.Duration) {
	var elapsed time.Duration
	if r.worker != nil {
		elapsed = r.elapsed(s.now)
	}
	median, high = cmp.Or(r.Median, r.runTime())-elapsed, r.High-elapsed
	if r.worker != nil && (median <= 0 || r.Run == 0) {
		median = s.leftAlone(r)
	}
	if high <= 0 {
		high = s.cautiously(func() time.Duration { return s.length(r) }) - elapsed
	}
	return s.timeWithWaiters(r, median), s.timeWithWaiters(r, high)
}

// SpreadOf takes the spread from an estimate.
func SpreadOf(t estimate.Times) Spread {
	return Spread{Median: t.Median, High: t.High, Hopeful: t.Hopeful}
}

// LeftOf is the Left of a request with this estimate, whose progress would usually have taken so long.
func LeftOf(t estimate.Times, done time.Duration) Left {
	return Left{Expected: t.Mean, Longest: t.Longest, Spread: SpreadOf(t), Done: done}
}
