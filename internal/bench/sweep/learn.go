package sweep

import (
	"time"

	"drayman/internal/estimate"
)

// timings are what the scheduler may learn from the result, and so also from the steps before a resumption.
// Only requests that ran alone count.
func (r *runner) timings() (samples []estimate.Sample) {
	if r.bytesPerToken == 0 {
		return nil
	}
	for _, p := range r.res.Prompts {
		// Without an output, so that one-token replies are not taken for the usual length.
		samples = append(samples, estimate.Sample{Prompt: estimate.Rough(int(float64(p.Tokens) * r.bytesPerToken)), Took: seconds(p.TTFT)})
	}
	asked := estimate.Rough(len(`[{"role":"user","content":""}]` + question(r.tag(level{streams: 1}), 0)))
	for _, round := range r.res.Decode["C1"].Rounds {
		for _, s := range round.Streams {
			samples = append(samples, estimate.Sample{
				Prompt: asked, MaxTokens: *r.Options.OutputTokens, Output: s.Tokens,
				Took: seconds(s.Last - s.T0), Decode: seconds(float64(s.Tokens-1) / max(round.PerStreamMean, 0.01)),
			})
		}
	}
	return samples
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
