package tune

import (
	"fmt"
	"math"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/report"
)

const leastPairs, usualPairs, mostPairs = 3, 6, 10

// Confirmation is a paired comparison of the leader with the default. It uses
// new runs, because the runs that put a launch in the lead are biased in its
// favour.
type Confirmation struct {
	Candidate string  `json:"candidate"`
	Pairs     []Pair  `json:"pairs"`
	Default   Figures `json:"default,omitzero"`
	Leader    Figures `json:"leader,omitzero"`
	Gain      *Change `json:"throughput_gain,omitempty"`
	// Relief is how much higher the default's latency is than the leader's,
	// measured against the limit. It is set only if the default misses the limit.
	Relief *Change `json:"latency_relief,omitempty"`
}

// Pair is two runs, one straight after the other.
type Pair struct {
	Default Figures `json:"default"`
	Leader  Figures `json:"leader"`
}

// Change is a relative change, such as 0.05 for 5% more, with its 95%
// confidence interval.
type Change struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

func (c Change) String() string {
	return fmt.Sprintf("%+.1f%% (95%% interval %+.1f%% to %+.1f%%)", 100*c.Value, 100*c.Low, 100*c.High)
}

// change is the paired t-test on the logarithms of two or more ratios.
func change(pairs []Pair, ratio func(Pair) float64) *Change {
	logs := bench.Each(pairs, func(p Pair) float64 { return math.Log(ratio(p)) })
	mean, margin := bench.Mean(logs), bench.Noise(logs, nil)
	return &Change{math.Expm1(mean), math.Expm1(mean - margin), math.Expm1(mean + margin)}
}

// pairCost estimates the time of one pair of runs, with a margin of 10%.
func (s *search) pairCost(leader *Candidate) time.Duration {
	if s.base.Runs == 0 {
		return leader.wall * 11 / 10
	}
	return (s.base.wall + leader.wall) * 11 / 10
}

// conclude confirms the leader. If that launch fails or misses the limit, it
// tries the next best.
func (s *search) conclude() (Outcome, string) {
	s.retryDefault()
	var fallen *Candidate
	for s.ctx.Err() == nil {
		leader := s.leader()
		switch {
		case leader.Runs == 0:
			return AllFailed, "No launch worked every time. The default: " + s.base.Dropped
		case !leader.MeetsLimit:
			return OverLimit, fmt.Sprintf("No launch kept to the limit (%s). The nearest was %s, with %s. Raise the limit, or lower --concurrency.",
				s.Limit.under(s.Limit), leader.Name, leader.under(s.Limit))
		case s.shortOnTime && !s.canConfirm(leader) && (leader != s.base || leader.Runs < leastPairs):
			return s.unconfirmed()
		case leader == s.base && len(s.result.Candidates) == 1:
			return DefaultBest, "There was nothing else to try, so the default is kept."
		case leader == s.base:
			return DefaultBest, fmt.Sprintf("The default is kept: none of %s did better by enough to lead.", phrase.Count(len(s.result.Candidates)-1, "other candidate"))
		}
		if fallen != nil && s.base.MeetsLimit && !s.fits(2*s.pairCost(leader), s.Budget) {
			return DefaultBest, fmt.Sprintf("The default is kept: %s led but was dropped (%s), and the budget had no room to confirm another.", fallen.Name, fallen.Dropped)
		}
		c, runs := s.confirm(leader)
		s.result.Confirmation = c
		switch {
		case leader.Dropped != "":
		case runs < 2 || s.base.Runs > 0 && c.Gain == nil:
			// Too few runs ended in time, though those that did may have changed the lead.
			s.shortOnTime, s.result.Confirmation = true, nil
			if s.leader().MeetsLimit {
				return s.unconfirmed()
			}
			continue
		case c.Leader.share(s.Limit) > 1:
			leader.MeetsLimit, leader.Dropped = false, "over the limit when it was run again: "+c.Leader.under(s.Limit)
		default:
			return s.judge(c)
		}
		s.result.Confirmation, fallen = nil, leader
	}
	return Interrupted, ""
}

// retryDefault gives a default that failed one more run. Otherwise a chance
// failure would let the leader win without a comparison.
func (s *search) retryDefault() {
	leader := s.leader()
	if s.base.Runs > 0 || !leader.MeetsLimit || !s.fits(leastPairs*leader.wall, s.end()) {
		return
	}
	cause, left := s.base.Dropped, s.end()-s.lab.Elapsed()
	// It may be much slower than the leader, but has to leave time for that to be confirmed.
	switch t := s.try(s.base, Halve, left, left/leastPairs); t.End {
	case Measured:
		s.base.Dropped = ""
	case OutOfTime:
		s.base.Dropped = cause
	}
}

// confirm runs the leader and the default in the order AB BA AB, which cancels
// any drift in the machine's speed. The number of pairs is fixed beforehand,
// because stopping when the result looks good would let noise pass as a gain.
func (s *search) confirm(leader *Candidate) (c *Confirmation, runs int) {
	c = &Confirmation{Candidate: leader.Name, Pairs: []Pair{}}
	pairs := min(mostPairs, max(2, int((s.Budget-s.lab.Elapsed())/max(s.pairCost(leader), 1))))
	if s.base.Runs == 0 {
		pairs = min(pairs, leastPairs)
	}
	measured := map[*Candidate][]Trial{}
	for i := 0; i < pairs && leader.Dropped == ""; i++ {
		if i >= 2 && !s.fits(s.pairCost(leader), s.Budget) {
			break // the machine has slowed
		}
		order := [2]*Candidate{s.base, leader}
		var pair []Figures
		for _, next := range []*Candidate{order[i%2], order[1-i%2]} {
			if next.Runs == 0 || next.Dropped != "" || !s.fits(0, s.end()) {
				continue
			}
			if t := s.within(next, Confirm, hangFactor*next.runTime, s.end()-s.lab.Elapsed()); t.End == Measured {
				measured[next], pair = append(measured[next], t), append(pair, t.Figures)
			}
		}
		if len(pair) == 2 {
			c.Pairs = append(c.Pairs, Pair{pair[i%2], pair[1-i%2]})
		}
	}
	c.Default, c.Leader = medians(measured[s.base]), medians(measured[leader])
	if len(c.Pairs) >= 2 {
		c.Gain = change(c.Pairs, func(p Pair) float64 { return p.Leader.Throughput / p.Default.Throughput })
		if c.Default.share(s.Limit) > 1 {
			c.Relief = change(c.Pairs, func(p Pair) float64 { return p.Default.share(s.Limit) / p.Leader.share(s.Limit) })
		}
	}
	return c, len(measured[leader])
}

func (s *search) judge(c *Confirmation) (Outcome, string) {
	if c.Gain == nil {
		return Better, fmt.Sprintf("%s works, at %s tokens/s, and the default does not: %s", c.Candidate, report.Number(c.Leader.Throughput), s.base.Dropped)
	}
	// Geometric means, whose ratio is the gain.
	usual := math.Exp(bench.Mean(bench.Each(c.Pairs, func(p Pair) float64 { return math.Log(p.Default.Throughput) })))
	gain := fmt.Sprintf("%s over %d pairs of runs, %s against the default's %s tokens/s",
		c.Gain, len(c.Pairs), report.Number(usual*(1+c.Gain.Value)), report.Number(usual))
	switch {
	case c.Relief != nil && (c.Relief.Low > 0 || c.Gain.Low > 0):
		return Better, fmt.Sprintf("%s keeps to the limit (%s) and the default does not (%s). Throughput: %s.",
			c.Candidate, c.Leader.under(s.Limit), c.Default.under(s.Limit), gain)
	case c.Relief != nil:
		return OverLimit, fmt.Sprintf("The default misses the limit (%s). %s just keeps it (%s), but the difference is within the noise. Raise the limit a little.",
			c.Default.under(s.Limit), c.Candidate, c.Leader.under(s.Limit))
	case c.Gain.Low > 0:
		return Better, fmt.Sprintf("%s is faster: %s.", c.Candidate, gain)
	case c.Gain.High < 0:
		return DefaultBest, fmt.Sprintf("The default is kept: %s led, but was slower when run again: %s.", c.Candidate, gain)
	}
	return WithinNoise, fmt.Sprintf("The default is kept: %s led, but its gain is within the noise: %s.", c.Candidate, gain)
}
