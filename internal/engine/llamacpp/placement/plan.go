package placement

import (
	"maps"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/text/size"
)

// Terms are what a launch is planned against, beside the model's configuration.
type Terms struct {
	Budget     size.Pools // the most that the scheduler would ever give the model
	launch.Fit            // its Room is the part of the budget that is available now
	NoDrafts   string     // why the launch must not speculate, or ""
	repeats    bool       // the Fit is an earlier launch's, whose choices hold
}

// Repeating returns the terms that give an earlier launch again, as far as the budget allows.
func (t Terms) Repeating(fit launch.Fit) Terms {
	fit.Room = lowest(t.Budget, fit.Room)
	return Terms{Budget: t.Budget, Fit: fit, repeats: true}
}

// Equal reports whether both give the same plan.
func (t Terms) Equal(other Terms) bool {
	return t.Needed == other.Needed && t.Likely == other.Likely && t.NoDrafts == other.NoDrafts &&
		t.repeats == other.repeats && t.SharedCache == other.SharedCache && t.Drafts == other.Drafts &&
		maps.Equal(t.Budget, other.Budget) && maps.Equal(t.Room, other.Room)
}

// Plan returns the model's launch on these terms.
func (t Terms) Plan(in plan.Input) (launch.Launch, error) {
	in.Budget, in.Needed, in.Likely = t.Room, t.Needed, t.Likely
	in.Speculate = in.Speculate && t.NoDrafts == ""
	if t.repeats {
		in.ShareCache, in.Speculate = in.ShareCache && t.SharedCache, in.Speculate && t.Drafts
	}
	l, err := plan.Plan(in)
	if slices.ContainsFunc(l.Memory.Names(), func(pool string) bool { return l.Memory[pool] > t.Budget[pool] }) {
		// When other programs occupy a card, the layers that move to RAM may exceed the RAM budget, and the model
		// would be refused permanently. Plan its usual launch instead, which is refused only until the card is free.
		in.Budget = t.Budget
		l, err = plan.Plan(in)
		l.Smaller = nil // lower limits would only lead back to this launch
	} else if t.RanOut {
		l.Placement += "; a larger launch ran out of memory"
	}
	if t.NoDrafts != "" {
		l.Placement += "; no speculation, since " + t.NoDrafts
	}
	l.Fit = &t.Fit
	l.Fit.SharedCache, l.Fit.Drafts = l.SharedCache > 0, l.Speculation == launch.OptionalDrafts
	return l, err
}
