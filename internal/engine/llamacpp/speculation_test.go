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
				m.note(fmt.Appendf(nil, `{"predicted_n":%d,"draft_n":%d,"draft_n_accepted":%d}`, tokens, drafted, accepted), now, c.width, false)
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

func TestDraftsThatSlowSteps(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		plain, drafted time.Duration // zero for no such steps
		besidePrompt   bool
		want           bool
	}{
		"on a processor":       {15 * ms, 120 * ms, false, true},
		"every step drafted":   {0, 120 * ms, false, true},
		"on a card":            {10 * ms, 14 * ms, false, false},
		"slow without drafts":  {200 * ms, 240 * ms, false, false},
		"beside a long prompt": {10 * ms, 160 * ms, true, false},
		"never drafted":        {200 * ms, 0, false, false},
	} {
		var m draftMeter
		var now time.Duration
		tokens, drafted := 0, 0
		step := func(took time.Duration, draft int) {
			if took > 0 {
				now, tokens, drafted = now+took, tokens+1, drafted+draft
				m.note(fmt.Appendf(nil, `{"predicted_n":%d,"draft_n":%d}`, tokens, drafted), now, 1, c.besidePrompt)
			}
		}
		for range 5 {
			step(c.plain, 0)
			step(c.drafted, 15)
		}
		if got := m.slowsSteps(); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
