package sweep

import (
	"cmp"
	"math"
)

const (
	// promptGrowth is the exponent by which a prompt's time grows with its
	// length, since attention makes later tokens slower.
	promptGrowth = 1.2
	// questionTokens is about the length of a decode question in its chat template.
	questionTokens = 50
	// ownAnswer is a guess at the length of an answer that ends by itself.
	ownAnswer = 1500
	// guessedToken is the seconds that a generated token is taken to need until one has been timed.
	guessedToken = 0.05
)

// pace is how fast the server was last seen to be. It predicts the seconds that a step will take.
type pace struct {
	promptTokens  int // of the last prompt that was timed
	promptSeconds float64
	token         float64 // seconds for each token of one stream; zero until it has been timed
	perStream     float64 // what each further stream adds to that; zero until it has been timed
	answer        int     // the tokens of the last answers
}

func (p pace) prompt(tokens int) float64 {
	ratio := float64(tokens) / float64(max(p.promptTokens, 1))
	return p.promptSeconds * max(ratio, math.Pow(ratio, promptGrowth))
}

// round predicts the seconds for that many concurrent answers. answer is their
// length, or zero if they end by themselves.
func (p pace) round(streams, answer int) float64 {
	token := cmp.Or(p.token, guessedToken)
	// A further stream is one more token in each batch, which costs somewhat more than a token of a prompt.
	perStream := cmp.Or(p.perStream, min(2*p.prompt(1), token))
	return p.prompt(questionTokens)*float64(streams) + float64(cmp.Or(answer, p.answer, ownAnswer))*(token+perStream*float64(streams-1))
}

// sawRound learns from a round in which the streams together made rate tokens a second.
func (p *pace) sawRound(streams, tokens int, rate float64) {
	step := float64(streams) / max(rate, 0.001)
	p.answer = tokens / streams
	if streams == 1 || p.token == 0 {
		p.token = step
	}
	if streams > 1 {
		p.perStream = max(step-p.token, 1e-9) / float64(streams-1)
	}
}
