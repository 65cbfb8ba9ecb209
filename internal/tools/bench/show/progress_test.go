package show

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/tools/bench/sweep"
)

func TestALogIsNeverLongSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		p := NewProgress(&log)
		p.Begin(sweep.Step{Name: "loading"})
		time.Sleep(11 * time.Second)
		p.Begin(sweep.Step{Name: "prefill", Number: 1, Total: 3, Takes: 15 * time.Second, After: 30 * time.Second})
		time.Sleep(35 * time.Second)
		p.Stop()
		time.Sleep(time.Minute)
		const want = `loading
loading: 10s so far
[1/3, about 45s left] prefill
[1/3, about 35s left] prefill: 10s so far
[1/3, about 40s left] prefill: 20s so far
[1/3, about 1m0s left] prefill: 30s so far
`
		if log.String() != want {
			t.Errorf("got\n%s", &log)
		}
	})
}
