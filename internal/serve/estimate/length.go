package estimate

import (
	"cmp"
	"math"
	"slices"
)

// A reply's length is forecast from its nearest neighbours: the earlier replies whose requests were most like this one.
// Each is weighted by the inverse square of its distance.

const (
	neighbours = 32

	// The distance between two requests is the relative difference of their prompts' sizes, from 0 to 1, plus these.
	otherTurn    = 2.0
	otherOpening = 0.1
	perAge       = 0.1 / repliesKept // for each reply that has come since
	// leastDistance keeps one very near neighbour from outweighing all the others.
	leastDistance = 0.05

	// highShare is the share of replies that the high length is meant to cover.
	highShare = 0.9
	// stretch is how many times longer a reply is assumed to have been able to grow, had `max_tokens` not cut it off.
	stretch = 16
	// With no earlier reply to go by, a `max_tokens` up to plannedLimit is taken as the expected length. Otherwise the
	// guess is the short hopefulLength, so that a deadline is not refused without evidence.
	plannedLimit  = 256
	hopefulLength = 16
	unknownLength = 4096 // the assumed maximum for such a reply if it has no `max_tokens`
)

// length is the forecast of a whole reply, in tokens. Its fields correspond to those of Times.
type length struct{ mean, median, high, longest float64 }

// neighbour is an earlier reply, at the length that it would have had under this request's limit.
type neighbour struct {
	tokens, distance float64
	cut              bool
}

func (n neighbour) weight() float64 { return 1 / (n.distance * n.distance) }

// length forecasts the total length of a reply that has generated made tokens so far.
func (r *Record) length(w Work, made int) length {
	replies := r.Replies.ByKey[w.Key]
	if len(replies) == 0 {
		replies = r.Outputs
	}
	near := nearest(make([]neighbour, 0, neighbours+1), replies, w, made)
	if len(near) == 0 {
		return lengthWithoutEvidence(w.MaxTokens, made)
	}
	slices.SortFunc(near, func(a, b neighbour) int { return cmp.Compare(a.tokens, b.tokens) })
	var sum, weight float64
	for _, n := range near {
		sum, weight = sum+n.tokens*n.weight(), weight+n.weight()
	}
	return length{
		mean: sum / weight, median: quantile(near, weight/2), high: quantile(near, weight*highShare),
		longest: longestOf(near, w.MaxTokens),
	}
}

// nearest fills the empty slice near with the most similar earlier replies, by rising distance. It leaves out those
// that this one has already caught up with. The caller makes the slice, so that it can stay on the stack.
func nearest(near []neighbour, replies []Reply, w Work, made int) []neighbour {
	for i, reply := range slices.Backward(replies) {
		distance := reply.distance(w, len(replies)-1-i)
		if len(near) == neighbours && distance >= near[neighbours-1].distance {
			continue
		}
		tokens := reply.under(w.MaxTokens)
		if made > 0 && tokens <= made {
			continue
		}
		at := len(near)
		for at > 0 && near[at-1].distance > distance {
			at--
		}
		near = slices.Insert(near, at, neighbour{float64(tokens), distance, reply.Cut})
		near = near[:min(len(near), neighbours)]
	}
	return near
}

func (r Reply) distance(w Work, age int) float64 {
	// A few tokens more or less do not set two tiny prompts apart.
	const smallPrompt = 32
	distance := leastDistance + perAge*float64(age) + math.Abs(float64(r.Prompt-w.Prompt))/float64(r.Prompt+w.Prompt+smallPrompt)
	if r.Turn != w.Turn {
		distance += otherTurn
	}
	if r.Opening != w.Opening {
		distance += otherOpening
	}
	return distance
}

// under returns the length that the reply would have had under another token limit, where zero means none. A reply that
// was cut off is assumed to reach that limit too, but to grow by at most a factor of stretch: callers set very high
// limits as a safeguard, and do not expect to reach them.
func (r Reply) under(limit int) int {
	switch {
	case limit == 0:
		return r.Tokens
	case r.Cut:
		return min(r.Tokens*stretch, limit)
	}
	return min(r.Tokens, limit)
}

// quantile returns the length at which the cumulative weight of the neighbours, sorted by length, exceeds weight.
func quantile(near []neighbour, weight float64) float64 {
	for _, n := range near {
		weight -= n.weight()
		if weight < 0 {
			return n.tokens
		}
	}
	return near[len(near)-1].tokens
}

// longestOf is the longest of the neighbours. If none of them ended by itself, nothing is known of where the
// model stops, and only the limit bounds it.
func longestOf(near []neighbour, limit int) (longest float64) {
	if limit > 0 && !slices.ContainsFunc(near, func(n neighbour) bool { return !n.cut }) {
		return float64(limit)
	}
	for _, n := range near {
		if n.cut && limit == 0 {
			n.tokens *= stretch
		}
		longest = max(longest, n.tokens)
	}
	return longest
}

// lengthWithoutEvidence is the forecast when there are no earlier replies, or when this one is already longer than all
// of them. In the second case it is assumed to be half done.
func lengthWithoutEvidence(limit, made int) length {
	if limit > 0 && limit <= plannedLimit && made == 0 {
		n := float64(limit)
		return length{n, n, n, n}
	}
	longest := cmp.Or(limit, made*stretch, unknownLength)
	expected := float64(min(max(2*made, hopefulLength), longest))
	return length{mean: expected, median: expected, high: float64(min(4*made, longest)), longest: float64(longest)}
}
