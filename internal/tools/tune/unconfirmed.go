package tune

import (
	"fmt"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/tools/report"
)

// clearLead is how much faster than the default a launch has to be, to be chosen without a confirmation.
const clearLead = 1.10

// unconfirmed chooses the best launch found when the budget had no room for
// paired runs, and describes the evidence.
func (s *search) unconfirmed() (Outcome, string) {
	leader, base, tried := s.leader(), s.base, len(s.ranked())
	figure := func(c *Candidate) string {
		return fmt.Sprintf("%s tokens/s in %s", report.Number(c.Throughput), phrase.Count(c.Runs, "run"))
	}
	var found string
	s.result.Chosen = leader.Name
	switch {
	case leader == base && tried == 1:
		found = fmt.Sprintf("The default is kept, at %s: no other launch finished a run.", figure(base))
	case leader == base:
		found = fmt.Sprintf("The default was the best of %d launches, at %s.", tried, figure(base))
	case base.Runs == 0:
		found = fmt.Sprintf("The best found is %s, at %s. The default has no figure: %s.", leader.Name, figure(leader), base.Dropped)
	case !base.MeetsLimit:
		found = fmt.Sprintf("The best found is %s, at %s. It kept to the limit (%s) and the default did not (%s).",
			leader.Name, figure(leader), leader.under(s.Limit), base.under(s.Limit))
	case leader.Throughput < clearLead*base.Throughput:
		s.result.Chosen = base.Name
		found = fmt.Sprintf("The default is kept, at %s. %s led with %s, which is too near to go by.", figure(base), leader.Name, figure(leader))
	default:
		found = fmt.Sprintf("The best found is %s, at %s, against the default's %s (%+.0f%%).",
			leader.Name, figure(leader), figure(base), 100*(leader.Throughput/base.Throughput-1))
	}
	trial := max(base.wall, leader.wall)
	return Unconfirmed, fmt.Sprintf("%s This is not confirmed and could be chance: a trial takes up to %s, so paired runs need a --budget of about %s.",
		found, roughly(trial), roughly((trial*usefulTrials).Truncate(time.Minute)+time.Minute))
}
