package probe

import (
	"fmt"
	"slices"
)

// Verdict is what a reply's token ids say of its thinking budget.
type Verdict string

// The verdicts. Their names are public.
const (
	// Below: the model stopped thinking by itself, so the budget was not put to the test.
	Below Verdict = "natural_below_budget"
	// AtBudget: thinking ended exactly at the budget. Ids cannot show that the engine forced it to.
	AtBudget Verdict = "boundary_consistent_not_forced_provenance"
	Over     Verdict = "invalid_after_budget"
	// Unknown: the reply has no complete pair of markers.
	Unknown     Verdict = "unknown"
	Reopened    Verdict = "invalid_repeated_or_nested_boundary"
	Unopened    Verdict = "invalid_repeated_or_missing_close"
	Overlapping Verdict = "invalid_overlapping_boundary"
	// Miscounted: the reply's usage disagrees with its ids.
	Miscounted Verdict = "invalid_usage"
)

// Markers are the token ids around a model's thinking.
type Markers struct {
	Start, End []int
	// Notice is what the engine puts before End when it cuts thinking short. It does not count as thinking.
	Notice []int
}

// Reading is a Verdict with its grounds.
type Reading struct {
	Verdict  Verdict `json:"verdict"`
	Thinking int     `json:"thinking_tokens"` // after the start marker, and before the end marker if there is one
	Detail   string  `json:"detail"`          // the verdict in plain words
}

// Classify counts the ids between the markers. The start marker may be in the prompt, where many templates put it.
func Classify(prompt, output []int, m Markers, budget int) Reading {
	if len(m.Start) == 0 || len(m.End) == 0 {
		return Reading{Unknown, 0, "the model's reasoning markers are not known"}
	}
	ids := slices.Concat(prompt, output)
	at := func(i int, marker []int) bool { return slices.Equal(ids[i:min(i+len(marker), len(ids))], marker) }
	from, to := -1, -1 // the latest thinking is ids[from:to]
	for i := range ids {
		open := from >= 0 && to < 0
		switch starts, ends := at(i, m.Start), at(i, m.End); {
		case ends && (starts || i < from), starts && to >= 0 && i < to+len(m.End):
			return Reading{Overlapping, 0, "the start and end markers overlap"}
		case starts && (open || (to >= 0 && i >= len(prompt))):
			return Reading{Reopened, 0, "the start marker came a second time"}
		case starts:
			from, to = i+len(m.Start), -1
		case ends && !open:
			return Reading{Unopened, 0, "an end marker came while no thinking was open"}
		case ends:
			to = i
		}
	}
	switch {
	case from < 0:
		return Reading{Unknown, 0, "the model did not think: there is no start marker"}
	case to < 0 && len(ids)-from > budget+len(m.Notice)+len(m.End):
		return Reading{Unknown, len(ids) - from, fmt.Sprintf("the model was still thinking after %d tokens, so the budget of %d did not stop it", len(ids)-from, budget)}
	case to < 0:
		return Reading{Unknown, len(ids) - from, "the reply ended without an end marker"}
	case to < len(prompt):
		return Reading{Unknown, 0, "the chat template closed the thinking before the reply began"}
	}
	n := to - from
	if n == budget+len(m.Notice) && at(from+budget, m.Notice) {
		n = budget
	}
	switch {
	case n < budget:
		return Reading{Below, n, fmt.Sprintf("the model stopped thinking by itself after %d tokens, so the budget of %d was not put to the test", n, budget)}
	case n == budget:
		return Reading{AtBudget, n, fmt.Sprintf("thinking ended exactly at the budget of %d tokens", budget)}
	}
	return Reading{Over, n, fmt.Sprintf("thinking ran to %d tokens, past the budget of %d", n, budget)}
}
