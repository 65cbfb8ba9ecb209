package estimate

import "math"

// What was timed on small requests says little of a large one. Their time may have been all overhead, and then the
// learned speeds hold. Or it may have been all work, and then it grows with the size. A doubt picks a point between
// the two, on a logarithmic scale: 0 is the first, and 1 the second.

const (
	// evenDoubt is as likely to be too low as too high.
	evenDoubt = 0.5
	// smallestReach is the size, in tokens, up to which all prompts take about the same time.
	smallestReach = 16
	// growth is the power of its size by which a prompt's time may rise. Each token attends to those before it.
	growth = 1.1
	// leastDoubt is how many times longer a request may take before it is a guess. Every bound allows for that much.
	leastDoubt = 1.25
)

// reach is the largest x that the line is evidence for: twice the mean of those seen, each weighted by itself, so
// that one large point counts for more than many small ones.
func (l Line) reach() float64 {
	if l.X <= 0 {
		return smallestReach
	}
	return max(2*l.XX/l.X, smallestReach)
}

// prefill is the seconds before the first token, for a prompt with so many uncached tokens.
func (r *Record) prefill(tokens int, doubt float64) float64 {
	x, reach := float64(tokens), r.Prompt.reach()
	if x <= reach {
		return r.Prompt.At(x)
	}
	return between(r.Prompt.At(x), r.Prompt.At(reach)*math.Pow(x/reach, growth), doubt)
}

// untimedPace is the seconds for each further token, on a launch whose replies all ended at their first. Writing a
// token takes longer than reading one, and no longer than the first did.
func (r *Record) untimedPace(doubt float64) float64 {
	if doubt == 0 || len(r.Replies.Keys) == 0 { // a model that never writes has no replies
		return 0
	}
	reach := r.Prompt.reach()
	return between(r.Prompt.At(reach)/reach, r.Prompt.At(reach), doubt)
}

func between(low, high, doubt float64) float64 {
	return math.Pow(low, 1-doubt) * math.Pow(high, doubt)
}
