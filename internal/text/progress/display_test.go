package progress

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestPlainLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		r, stop := New(&out)
		task := r.Start("a\x1bb", 100, 1000)
		task.Add(150)
		time.Sleep(time.Second)
		task.Add(750)
		task.End(nil)
		r.Start("c", 5, 10).End(errors.New("cut"))
		Note(r, "hello")
		time.Sleep(time.Minute)
		stop()
		Note(r, "too late")
		const want = `a b [=====---------------] 25% 250 B / 1000 B, 500 B/s, 2s left
a b [====================] 100% 1000 B in 1.0s
c stopped at 5 B / 10 B
hello
`
		if out.String() != want {
			t.Errorf("got\n%s", &out)
		}
	})
}

// synctest fails the test if a goroutine outlives it, and nothing here closes the display.
func TestBarsEndWithTheirLastTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := &display{out: &out, terminal: true}
		for range 2 {
			a, b := d.Start("a", 0, 10), d.Start("b", 0, 0)
			time.Sleep(time.Second)
			a.Add(10)
			a.End(nil)
			b.End(nil)
		}
		if n := strings.Count(out.String(), "100%"); n != 2 {
			t.Errorf("got %q", &out)
		}
	})
}
