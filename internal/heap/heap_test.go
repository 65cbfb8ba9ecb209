package heap

import (
	"context"
	"runtime/metrics"
	"testing"
	"time"
)

func TestRoomForGarbageIsNearlyFixed(t *testing.T) {
	for live := uint64(4 << 20); live < 1<<36; live += live / 7 {
		if got := live * uint64(percentFor(live)) / 100; got < room/2 || got > max(floor, room+live*roomPercent/100) {
			t.Errorf("%d bytes of room for %d that are live", got, live)
		}
	}
	if got := percentFor(0); got != mostPercent {
		t.Errorf("an empty heap may grow by %d%%", got)
	}
}

var burst [][]byte

func TestTheHeapGoesBackWhenTheWorkIsOver(t *testing.T) {
	t.Setenv("GOGC", "")
	ctx, cancel := context.WithCancel(t.Context())
	k, done := New(), make(chan struct{})
	go func() { k.Run(ctx); close(done) }()
	defer func() { cancel(); <-done }()
	for range 64 {
		burst = append(burst, make([]byte, 1<<20))
	}
	burst = nil
	k.Stir()
	held := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	for limit := time.Now().Add(time.Minute); ; time.Sleep(look) { // the runtime itself would take two minutes
		metrics.Read(held)
		if bytes := held[0].Value.Uint64() + held[1].Value.Uint64(); bytes < 16<<20 {
			return
		} else if time.Now().After(limit) {
			t.Fatalf("the heap still holds %d bytes", bytes)
		}
	}
}
