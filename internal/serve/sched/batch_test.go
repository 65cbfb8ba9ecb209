package sched

import (
	"testing"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

func BenchmarkDeadlinesOnASharedCache(b *testing.B) {
	const waiting = 500
	w := newWorld(b)
	w.settings.MaxQueue = 2 * waiting
	w.settings.Models = []Spec{{
		Name: "A", Version: "1", Size: size.Pools{size.RAM: size.GiB}, Load: time.Second, Slots: 32, Replicas: 1, Hot: true,
		Shared: SharedCache{Tokens: 1 << 15, Widths: new(estimate.Record).Widths(estimate.GPU, 32)},
	}}
	w.traits["A"] = &traits{load: time.Second}
	w.configure()
	w.runUntil(w.now.Add(2 * time.Second))
	arrive := Arrive{Model: "A", Class: "batch", Run: time.Second, Deadline: time.Hour, Footprint: Footprint{Prompt: 40, Tokens: 300}}
	for range waiting {
		w.ask(&call{takes: arrive.Run, Arrive: arrive})
	}
	if w.refusals > 0 {
		b.Fatalf("%.2000s", w.log.String())
	}
	for b.Loop() {
		if _, err := w.s.Forecast(w.now, arrive); err != nil {
			b.Fatal(err)
		}
	}
}
