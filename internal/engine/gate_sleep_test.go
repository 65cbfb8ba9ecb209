package engine

import (
	"io"
	"testing"

	"drayman/internal/core/ticket"
)

func TestABreakInASleepIsAnEvictionUnlessTheReplyCannotGiveWay(t *testing.T) {
	for _, c := range []struct {
		asleep bool
		when   When
		want   bool
	}{{true, Always, true}, {true, NotNow, true}, {true, Never, false}, {false, Always, false}} {
		turn := ticket.Turn{Interrupt: make(chan ticket.Interruption), Asleep: func() bool { return c.asleep }}
		_, gate := Watch(t.Context(), turn, nil)
		if err := gate.Allow(c.when); err != nil {
			t.Fatal(err)
		}
		if cut, evict := gate.Cut(io.ErrUnexpectedEOF); cut != c.want || evict != c.want {
			t.Errorf("%+v: cut is %t, and evict %t", c, cut, evict)
		}
		gate.Close()
	}
}
