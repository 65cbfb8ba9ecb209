package sweep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/tools/bench"
)

// timings returns the result's samples for the scheduler's estimates, including
// those from before a resumption. Only requests that ran alone count.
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

// Timing returns a workload's median request as a sample for the scheduler's
// estimates. It uses the server's own times, which exclude the wait for a slot,
// and is empty if the server gave none.
func (s *Server) Timing(ctx context.Context, f Figures) []estimate.Sample {
	timed := slices.DeleteFunc(slices.Clone(f.Samples), func(got bench.Sample) bool { return got.Error != "" || got.OwnPrefill <= 0 })
	if len(timed) == 0 {
		return nil
	}
	slices.SortFunc(timed, func(a, b bench.Sample) int { return cmp.Compare(a.OwnPrefill+a.OwnDecode, b.OwnPrefill+b.OwnDecode) })
	got := timed[len(timed)/2]
	return []estimate.Sample{{
		Prompt: estimate.Rough(int(float64(got.Prompt) * s.bytesPerToken(ctx))), MaxTokens: got.Output, Output: got.Output,
		Took: seconds((got.OwnPrefill + got.OwnDecode) / 1000), Decode: seconds(got.OwnDecode / 1000),
	}}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
