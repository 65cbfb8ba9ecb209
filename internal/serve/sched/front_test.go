package sched

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"drayman/internal/text/size"
)

// crowded has two models of which one fits, and so many requests in several classes and keys.
func crowded(t testing.TB, requests int) *world {
	w := newWorld(t)
	w.settings.MaxQueue = requests
	for _, name := range []string{"A", "B"} {
		w.settings.Models = append(w.settings.Models, Spec{Name: name, Version: "1", Size: size.Pools{size.RAM: 6 * size.GiB}, Load: time.Second, Slots: 2, Replicas: 1})
		w.traits[name] = &traits{load: time.Second}
	}
	w.configure()
	for i := range requests {
		if i == 1 {
			w.runUntil(w.now.Add(2 * time.Second))
		}
		run := time.Duration(10+i%7) * time.Second
		w.ask(&call{takes: run, Arrive: Arrive{Model: "AAB"[i%3 : i%3+1], Class: []string{"batch", "background"}[i%2], Key: fmt.Sprint(i % 5 / 4), Run: run}})
	}
	if w.refusals > 0 {
		t.Fatalf("%.2000s", w.log.String())
	}
	return w
}

func TestFrontAndOutlookAgreeWithView(t *testing.T) {
	w := crowded(t, 100)
	all := w.s.View(w.now).Requests
	running := slices.IndexFunc(all, func(r RequestView) bool { return r.Worker == 0 })
	var starts []time.Duration
	for _, want := range all {
		if got := w.s.Outlook(w.now, want.ID); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		starts = append(starts, want.Starts)
	}
	slices.Sort(starts[running:])
	for _, most := range []int{0, 10, 1000} {
		front := w.s.Front(w.now, most).Requests
		if running < 1 || len(front) != min(running+most, len(all)) {
			t.Fatalf("%d run, and %d more were asked for; got %d", running, most, len(front))
		}
		for i, got := range front {
			if want := w.s.Outlook(w.now, got.ID); !reflect.DeepEqual(got, want) || got.Starts != starts[i] {
				t.Errorf("at %d of %d: got %+v, want %+v starting in %s", i, most, got, want, starts[i])
			}
		}
	}
}

func TestFrontDoesNoMoreForALongerQueue(t *testing.T) {
	allocations := func(requests int) float64 {
		w := crowded(t, requests)
		return testing.AllocsPerRun(10, func() { w.s.Front(w.now, 3) })
	}
	if short, long := allocations(100), allocations(500); long > 1.5*short {
		t.Errorf("%v allocations for a short queue, and %v for a long one", short, long)
	}
}

func BenchmarkLookAtALongQueue(b *testing.B) {
	w := crowded(b, 10_000)
	for name, look := range map[string]func(){
		"View": func() { w.s.View(w.now) }, "Front": func() { w.s.Front(w.now, 30) }, "Outlook": func() { w.s.Outlook(w.now, w.lastCall) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				look()
			}
		})
	}
}
