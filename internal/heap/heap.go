// Package heap fits the garbage collector to a server whose heap is nearly empty at one moment, and full of
// prompts or streams at the next.
//
// Go's own rule lets a heap double. That collects a small one hundreds of times a second under load, and lets
// a large one take memory that models need. Here the room for garbage is some tens of megabytes at most, plus
// a small share, and it goes back to the system once the work is over.
package heap

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	room, roomPercent = 12 << 20, 10
	// floor is the size to which any busy heap may grow.
	floor = 36 << 20
	// mostPercent bounds how far a sudden burst overshoots before the next look.
	mostPercent, usualPercent = 800, 100
	look                      = 50 * time.Millisecond
	// The work is over when less than trickle is allocated within calm.
	calm, trickle = time.Second, 256 << 10
	// worthwhile is the least garbage for which the heap is given back, since that takes some milliseconds.
	worthwhile = 1 << 20
)

// Keeper sets the collector's pace for the whole process. It sleeps while the server is idle.
type Keeper struct {
	stirred   chan struct{}
	percent   int
	allocated uint64 // when the heap was last given back
}

// New returns a keeper that does nothing until Run.
func New() *Keeper { return &Keeper{stirred: make(chan struct{}, 1), percent: usualPercent} }

// Stir says that there is work. It never blocks, and takes no lock while the keeper is awake.
func (k *Keeper) Stir() {
	select {
	case k.stirred <- struct{}{}:
	default:
	}
}

// Run returns when ctx ends, or at once if the environment sets GOGC.
func (k *Keeper) Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	for ctx.Err() == nil {
		select {
		case <-k.stirred:
			if k.follow(ctx) {
				k.giveBack()
			}
		case <-ctx.Done():
		}
	}
}

// follow keeps the pace in step with the heap until the work is over, or ctx ends.
func (k *Keeper) follow(ctx context.Context) (over bool) {
	ticker := time.NewTicker(look)
	defer ticker.Stop()
	for since, then := time.Now(), read(); ; {
		now := read()
		k.pace(percentFor(now.live))
		if now.allocated-then.allocated >= trickle {
			since, then = time.Now(), now
		} else if time.Since(since) >= calm {
			return true
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return false
		}
	}
}

func (k *Keeper) giveBack() {
	select {
	case <-k.stirred: // by the work that is over
	default:
	}
	if read().allocated > k.allocated+worthwhile {
		runtime.GC() // what is in a sync.Pool outlives one collection
		debug.FreeOSMemory()
		k.allocated = read().allocated
	}
	k.pace(min(percentFor(read().live), usualPercent))
}

func (k *Keeper) pace(percent int) {
	if percent != k.percent {
		k.percent = percent
		debug.SetGCPercent(percent)
	}
}

// percentFor goes in coarse steps, because each change stops every goroutine for a moment.
func percentFor(live uint64) int {
	garbage := max(room+live*roomPercent/100, floor-min(live, floor))
	percent := int(min(100*garbage/max(live, 1), mostPercent))
	if percent > usualPercent {
		return percent - percent%50
	}
	return max(percent-percent%5, roomPercent)
}

// reading is in bytes.
type reading struct{ allocated, live uint64 }

func read() reading {
	samples := [...]metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples[:])
	value := func(i int) uint64 { return samples[i].Value.Uint64() }
	return reading{allocated: value(0), live: value(1) + value(2)}
}
