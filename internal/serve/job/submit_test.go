package job

import (
	"context"
	"testing"

	"drayman/internal/config"
)

func TestAModelIsHeldUntilItsJobIsCounted(t *testing.T) {
	onBoth(t, func(t *testing.T, open opener) {
		r := open(gated(nil))
		var counts []int
		r.Hold = func(_ context.Context, _ *config.Config, model string) (func(), error) {
			count := func() { counts = append(counts, r.Backlogs()[model].Open) }
			count()
			return count, nil
		}
		r.submit(spec("gate"))
		if len(counts) != 2 || counts[0] != 0 || counts[1] == 0 {
			t.Errorf("the open jobs at the hold and at its release were %v, want none and then some", counts)
		}
	})
}
