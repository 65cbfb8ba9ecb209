package estimate

import "math"

// Timings of small requests say little about a large one. If their time was all fixed overhead, the learned line holds
// for the large one too. If it was all work, the time grows with the size. The parameter called doubt interpolates
// between these two cases on a logarithmic scale: 0 is the optimistic one, and 1 the pessimistic.

const (
	// evenDoubt is as likely to be too low as too high.
	evenDoubt = 0.5
	// smallestReach is the size, in tokens, up to which all prompts take about the same time.
	smallestReach = 16
	// growth is the exponent with which prefill time may rise with the prompt's size. It is above 1 because each token
	// attends to those before it.
	growth = 1.1
	// A forecast counts as a guess if its pessimistic case is more than leastDoubt times its optimistic one.
	leastDoubt = 1.25
)

// reach is the largest x for which the line can be trusted: twice the mean of the x values seen, each weighted by
// itself, so that one large point counts for more than many small ones.
func (l Line) reach() float64 {
	if l.X <= 0 {
		return smallestReach
	}
	return max(2*l.XX/l.X, smallestReach)
}

// prefill returns the seconds before the first token, given the number of uncached prompt tokens.
func (r *Record) prefill(tokens int, doubt float64) float64 {
	x, reach := float64(tokens), r.Prompt.reach()
	if x <= reach {
		return r.Prompt.At(x)
	}
	return between(r.Prompt.At(x), r.Prompt.At(reach)*math.Pow(x/reach, growth), doubt)
}

// untimedPace guesses the seconds for each token after the first, on a launch whose replies were all one token long.
// Generating a token takes longer than reading one of the prompt, and no longer than the whole prefill.
func (r *Record) untimedPace(doubt float64) float64 {
	if doubt == 0 || len(r.Replies.Keys) == 0 { // a model that generates no tokens has no replies
		return 0
	}
	reach := r.Prompt.reach()
	return between(r.Prompt.At(reach)/reach, r.Prompt.At(reach), doubt)
}

func between(low, high, doubt float64) float64 {
	return math.Pow(low, 1-doubt) * math.Pow(high, doubt)
}
