package llamacpp

import (
	"fmt"
	"testing"
	"time"

	"drayman/internal/core/ticket"
)

func TestDraftMeter(t *testing.T) {
	const ms = time.Millisecond
	// Each call has a first token, eight steps of 10 ms without a draft, and one of 50 ms with a draft of 15.
	for name, c := range map[string]struct {
		accepted, width int
		want            ticket.Drafts
	}{
		"all accepted":             {15, 1, ticket.Drafts{Decoded: 130 * ms, Saved: 110 * ms}},
		"none accepted":            {0, 1, ticket.Drafts{Decoded: 130 * ms, Saved: -40 * ms}},
		"accepted in a wide batch": {15, 10, ticket.Drafts{Decoded: 13 * ms, Saved: -25 * ms}},
	} {
		var m draftMeter
		var now time.Duration
		tokens, drafted, accepted := 0, 0, 0
		step := func(took time.Duration, gives int) {
			now += took
			for range gives {
				tokens++
				m.note(fmt.Appendf(nil, `{"predicted_n":%d,"draft_n":%d,"draft_n_accepted":%d}`, tokens, drafted, accepted), now, c.width)
			}
		}
		step(time.Second, 1)
		for i := range 8 {
			if i == 4 {
				drafted, accepted = 15, c.accepted
				step(50*ms, 1+accepted)
			}
			step(10*ms, 1)
		}
		var got ticket.Drafts
		if m.addTo(&got); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
