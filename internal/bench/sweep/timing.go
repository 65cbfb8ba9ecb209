package sweep

import (
	"cmp"
	"context"
	"slices"

	"drayman/internal/bench"
	"drayman/internal/estimate"
)

// Timing is what the scheduler may learn from a measured workload: its middle request, by the server's own
// times, which leave out the wait for a slot. It is empty if the server gave none.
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
