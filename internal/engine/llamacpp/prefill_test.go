package llamacpp

import (
	"slices"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
)

// Batches of less than minSlice round differently, so slices must make just those that a whole prompt does.
func TestSlicesMakeNoSmallBatchOfTheirOwn(t *testing.T) {
	small := func(from, to int) (batches [][2]int) {
		if n := (to - from) % ubatch; n > 0 && n < minSlice {
			batches = append(batches, [2]int{to - n, to})
		}
		return batches
	}
	for total := 1; total < 3000; total++ {
		for _, wants := range [][]int{{64}, {128}, {64, 192}, {64, 448}, {64, 704, 64}, {2048}} {
			var got [][2]int
			for at, i := 0, 0; at < total; i++ {
				want := wants[i%len(wants)]
				end := sliceEnd(at, total, want)
				if end <= at || end > total || end-at >= want+minSlice {
					t.Fatalf("sliceEnd(%d, %d, %d) = %d", at, total, want, end)
				}
				got, at = append(got, small(at, end)...), end
			}
			if want := small(0, total); !slices.Equal(got, want) {
				t.Fatalf("%d tokens in slices of %v have the small batches %v, want %v", total, wants, got, want)
			}
		}
	}
}

func TestSlowBatchesThatKeepDyingAreReadInTinySlices(t *testing.T) {
	var quick losses
	for range 10 {
		quick.note(false, sliceTime)
	}
	if quick.tinySlices {
		t.Error("a quick batch was given up, and with it the exact rounding")
	}
	r := &run{job: &job{prompt: &prompt{Tokens: make([]int32, 40)}}, turn: ticket.Turn{Launch: &launch.Launch{}}, worker: &worker{}, at: 8}
	for i, kept := range []bool{false, false, true, false, false, false, true} {
		if r.note(kept, time.Second); r.tinySlices != (i >= 5) {
			t.Errorf("after turn %d, tinySlices is %v", i, r.tinySlices)
		}
	}
	if end := r.nextSlice(40); end != 8+tinySlice {
		t.Errorf("the next slice ends at %d", end)
	}
}
