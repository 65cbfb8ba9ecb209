package tune

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"drayman/internal/tools/bench"
)

const (
	// Each changed knob, and a lossy cache, must gain this factor. Otherwise
	// noise would add useless flags to the winner.
	changePrice, lossyPrice = 1.02, 1.03
	finalists               = 4
	exploreShare            = 0.75 // of the time before the confirmation; halving has the rest
	// A run is stopped after one of these multiples of the leader's run time,
	// plus a second to allow for a busy machine.
	loserFactor, hangFactor = 2, 4
	// The shortest search: the default, one other, and their confirmation.
	leastTrials = 2 + 2*leastPairs
)

// Lab runs trials, and has the clock.
type Lab interface {
	// Elapsed is the time since the search began.
	Elapsed() time.Duration
	// Try runs one trial, and fills in its end, cause, figures, launch and RunMs.
	// It gives up with TooSlow if the workload takes longer than run, and with
	// OutOfTime if the trial, including the load, takes longer than whole.
	Try(ctx context.Context, s Setting, run, whole time.Duration) Trial
}

// Plan is what to search for.
type Plan struct {
	Workload Workload
	Limit    Latency
	Budget   time.Duration
	Space    Space
	First    []Setting   // to try right after the default, such as an earlier winner
	OnTrial  func(Trial) // may be nil
}

type search struct {
	Plan
	ctx         context.Context
	lab         Lab
	result      *Result
	base        *Candidate // the default
	shortOnTime bool       // the budget is short, so time is reserved for a confirmation only if one fits
}

// Search is a coordinate search with successive halving. It changes one knob at
// a time on the leading launch, and reruns the best few, halving their number.
// It ends when no change is left, or the remaining time is needed to confirm
// the leader against the default.
func Search(ctx context.Context, lab Lab, p Plan) *Result {
	s := &search{Plan: p, ctx: ctx, lab: lab, result: &Result{Version: Version, Workload: p.Workload, Limit: p.Limit, BudgetMs: bench.Ms(p.Budget)}}
	r := s.result
	r.Outcome, r.Summary = s.run()
	if ctx.Err() != nil {
		r.Outcome, r.Summary, r.Chosen = Interrupted, "The search was interrupted, and chose nothing.", ""
	}
	switch r.Outcome {
	case Better:
		r.Chosen = r.Confirmation.Candidate
	case WithinNoise, DefaultBest:
		r.Chosen = s.base.Name
	}
	r.SpentMs = bench.Ms(lab.Elapsed())
	r.markFront()
	return r
}

func (s *search) run() (Outcome, string) {
	s.base = s.add(Setting{})
	// The first load may be from a cold disk, so this trial has more than its share. If even that is too little,
	// another launch may still be fast enough.
	left := s.end() - s.lab.Elapsed()
	first := s.try(s.base, Explore, left, left*2/3)
	if first.End != OutOfTime {
		s.explore()
	}
	// While the default leads there is nothing to confirm, so the time that was kept for that goes to other launches.
	if s.leader() == s.base && (s.result.Untried > 0 || first.End == OutOfTime) {
		s.shortOnTime, s.result.Untried = true, 0
		s.explore()
	}
	switch {
	case len(s.ranked()) > 0:
		return s.conclude()
	case first.End == OutOfTime:
		return ShortBudget, fmt.Sprintf("The budget is too short: no launch finished a run, and the default had not after %s. "+
			"Raise --budget, or lower --concurrency, --isl or --osl.", roughly(duration(first.WallMs)))
	}
	return AllFailed, "No launch worked. The default: " + s.base.Dropped
}

func (s *search) explore() {
	for _, setting := range s.First {
		if s.Space.Has(setting) {
			s.meet(setting, s.deadline())
		}
	}
	for s.pass() > 0 {
		s.halve()
	}
	for _, k := range Knobs {
		for _, near := range s.Space.turn(s.leader().Setting, k.Name) {
			if s.result.candidate(near.String()) == nil {
				s.result.Untried++
			}
		}
	}
}

// pass tries the first new value of every knob, then the second, so that a short budget reaches many knobs.
func (s *search) pass() (tried int) {
	began := s.lab.Elapsed()
	for before := -1; before < tried; {
		before = tried
		for _, k := range s.Space.order {
			by := s.deadline()
			if tried >= finalists {
				by = began + time.Duration(exploreShare*float64(by-began))
			}
			if slices.ContainsFunc(s.Space.turn(s.leader().Setting, k.Name), func(near Setting) bool { return s.meet(near, by) }) {
				tried++
			}
		}
	}
	return tried
}

// meet runs a launch if it is untried and should finish before by. It reports
// whether it did.
func (s *search) meet(setting Setting, by time.Duration) bool {
	leader := s.leader()
	cost := leader.wall
	if s.shortOnTime && !s.canConfirm(leader) {
		// The remaining time has no other use, and a much faster launch would still
		// finish in it.
		cost /= 3
	}
	if s.result.candidate(setting.String()) != nil || !s.fits(cost, by) {
		return false
	}
	left := s.deadline() - s.lab.Elapsed()
	switch {
	case leader.Runs == 0 && s.shortOnTime:
		s.try(s.add(setting), Explore, left, left)
	case leader.Runs == 0: // nothing says yet how long a run should take
		s.try(s.add(setting), Explore, left, min(left, s.Budget/leastTrials))
	case leader.MeetsLimit:
		s.within(s.add(setting), Explore, loserFactor*leader.runTime, left)
	default: // a slower launch may be the one that keeps the limit
		s.within(s.add(setting), Explore, hangFactor*max(leader.runTime, s.base.runTime), left)
	}
	return true
}

// halve runs the best few again, then the better half of those.
func (s *search) halve() {
	// One lucky run must not make all the others look hopeless.
	if c := s.leader(); c.Runs == 1 && len(s.ranked()) > 1 && s.fits(2*c.wall, s.deadline()) {
		s.within(c, Halve, hangFactor*c.runTime, s.deadline()-s.lab.Elapsed())
	}
	field := s.ranked()
	for n := finalists; n > 1; n /= 2 {
		field = slices.DeleteFunc(field[:min(n, len(field))], s.hopeless)
		if len(field) < 2 {
			return
		}
		for _, c := range field {
			if s.fits(c.wall, s.deadline()) {
				s.within(c, Halve, hangFactor*c.runTime, s.deadline()-s.lab.Elapsed())
			}
		}
		field = slices.DeleteFunc(s.ranked(), func(c *Candidate) bool { return !slices.Contains(field, c) })
	}
}

// hopeless reports whether a candidate is too far behind for more runs to put
// it ahead.
func (s *search) hopeless(c *Candidate) bool {
	const reach = 1.25
	leader := s.leader()
	return c.share(s.Limit) > reach*max(1, leader.share(s.Limit)) || leader.MeetsLimit && c.Throughput*reach < leader.Throughput
}

func (s *search) fits(cost, by time.Duration) bool {
	return s.ctx.Err() == nil && s.lab.Elapsed()+cost < by
}

// end returns the end of the budget, less the time needed to stop a running
// trial.
func (s *search) end() time.Duration { return s.Budget - min(time.Second, s.Budget/50) }

// deadline is when the search must leave the rest of the budget to the confirmation.
func (s *search) deadline() time.Duration {
	leader := s.leader()
	if !leader.MeetsLimit && len(s.result.Candidates) > 1 || s.shortOnTime && !s.canConfirm(leader) {
		return s.end() // there is nothing to confirm yet, or no time for it
	}
	pair := s.pairCost(leader)
	if s.shortOnTime {
		return s.Budget - leastPairs*pair
	}
	return s.Budget - max(leastPairs*pair, min(usualPairs*pair, s.Budget*2/5))
}

// canConfirm reports whether a launch is not the default, and there is still time to confirm it.
func (s *search) canConfirm(c *Candidate) bool {
	return c != s.base && s.fits(leastPairs*s.pairCost(c), s.Budget)
}

func (s *search) add(setting Setting) *Candidate {
	c := &Candidate{Name: setting.String(), Setting: setting, Lossy: setting.lossy()}
	s.result.Candidates = append(s.result.Candidates, c)
	return c
}

// within runs a trial with a time limit on its load too, so that a load that
// hangs cannot use up the budget.
func (s *search) within(c *Candidate, phase Phase, run, left time.Duration) Trial {
	run += time.Second
	return s.try(c, phase, run, min(left, run+hangFactor*max(c.wall, s.base.wall, s.leader().wall)+20*time.Second))
}

func (s *search) try(c *Candidate, phase Phase, run, whole time.Duration) Trial {
	began := s.lab.Elapsed()
	t := s.lab.Try(s.ctx, c.Setting, run, whole)
	t.Candidate, t.Phase, t.AtMs, t.WallMs = c.Name, phase, bench.Ms(began), bench.Ms(s.lab.Elapsed()-began)
	switch {
	case s.ctx.Err() != nil:
		t.End, t.Cause = OutOfTime, "interrupted"
	case t.End == Measured && c.Runs > 0 && t.Fingerprint != c.Fingerprint:
		t = Trial{Candidate: t.Candidate, Phase: phase, AtMs: t.AtMs, WallMs: t.WallMs, End: Failed, Cause: "its files or its configuration changed during the search"}
	case t.End == TooSlow:
		t.Cause = "too slow, or hung: stopped after " + roughly(run)
	case t.End == OutOfTime:
		t.Cause = "not finished in the " + roughly(whole) + " that it could have"
	}
	s.note(c, t)
	s.result.Trials = append(s.result.Trials, t)
	if s.OnTrial != nil {
		s.OnTrial(t)
	}
	return t
}

func (s *search) note(c *Candidate, t Trial) {
	if c.Runs == 0 {
		c.Launch = t.Launch
	}
	if t.End != Measured {
		// Drop a launch that has failed even once, except the default, which is
		// judged by the runs that it finished.
		if c.Runs == 0 || c != s.base && t.End != OutOfTime {
			c.Dropped = t.Cause
		}
		c.wall = cmp.Or(c.wall, duration(t.WallMs))
		return
	}
	c.measured = append(c.measured, t)
	c.Runs, c.Figures = len(c.measured), medians(c.measured)
	c.MeetsLimit = c.share(s.Limit) <= 1
	c.wall = duration(bench.Median(bench.Each(c.measured, func(t Trial) float64 { return t.WallMs })))
	c.runTime = duration(bench.Median(bench.Each(c.measured, func(t Trial) float64 { return t.RunMs })))
}

// score ranks a candidate. It is positive within the latency limit. Outside the
// limit it is negative and rises as the latency falls, which leads the search
// towards the limit.
func (s *search) score(c *Candidate) float64 {
	price := math.Pow(changePrice, float64(len(c.Setting)))
	if c.Lossy {
		price *= lossyPrice
	}
	if c.MeetsLimit {
		return c.Throughput / price
	}
	return -c.share(s.Limit) * price
}

// ranked returns the candidates that can still win, best first.
func (s *search) ranked() []*Candidate {
	live := slices.DeleteFunc(slices.Clone(s.result.Candidates), func(c *Candidate) bool { return c.Runs == 0 || c.Dropped != "" })
	slices.SortStableFunc(live, func(a, b *Candidate) int { return cmp.Compare(s.score(b), s.score(a)) })
	return live
}

// leader returns the best candidate, or the default if none has worked yet.
func (s *search) leader() *Candidate { return append(s.ranked(), s.base)[0] }

// markFront marks the Pareto front: the launches that no other beats in both
// latency and throughput.
func (r *Result) markFront() {
	latency := r.metric().of
	sound := func(c *Candidate) bool { return c.Runs > 0 && c.Dropped == "" }
	for _, c := range r.Candidates {
		c.Front = sound(c) && !slices.ContainsFunc(r.Candidates, func(o *Candidate) bool {
			ours, theirs := latency(c.Latency), latency(o.Latency)
			return sound(o) && o.Throughput >= c.Throughput && theirs <= ours && (o.Throughput > c.Throughput || theirs < ours)
		})
	}
}
