package sched

import (
	"time"

	"drayman/internal/reason"
	"drayman/internal/size"
)

type class struct {
	Class
	name    string
	lanes   []*lane // only those with waiters
	waiting int
}

type model struct {
	Spec
	exclusive []string       // its exclusive leases
	counted   map[string]int // its counting leases, with the units that a request holds

	need    size.Pools    // what a worker reserves; nil while unknown
	peak    size.Pools    // the most that it was measured, or shown by a crash, to need
	never   *reason.Error // why it cannot fit even alone beside the pinned models
	workers []*worker
	lanes   []*lane
	check   checkState
	health  health

	meanRun  time.Duration // prices requests that came without an estimate
	runs     int
	lastDone time.Time
	// longPauses counts how many pauses in a row outlasted the linger, which is then not worth its cost.
	longPauses int
	// streak is when the first and the latest request came, of those that followed each other without
	// such a pause.
	streak struct{ first, latest time.Time }
	// promised says that others were evicted for its waiters, so the room is theirs.
	promised bool
	// resting keeps a hot or pinned model away after it was unloaded on purpose.
	resting bool
	// nextRestore spaces out unasked loads that failed before they began.
	nextRestore time.Time
}

// State is a stage in a worker's life.
type State string

// The stages.
const (
	Loading  State = "loading"
	Serving  State = "ready"
	Draining State = "draining" // only in views: serving, but taking no more work
	Stopping State = "stopping"
	gone     State = "gone"
)

type worker struct {
	id        WorkerID
	model     *model
	version   string
	exclusive []string
	size      size.Pools // reserved

	state     State
	startedAt time.Time
	readyAt   time.Time
	idleSince time.Time
	slots     []slot
	running   int
	lastClass *class

	retire *reason.Error // why it takes no more work and stops once idle
	ended  *reason.Error // why it was stopped or died
	breaks int           // connections lost since its last answer
	// blameless says that its end was not the doing of the requests that it still had.
	blameless bool

	claim      *claim // who wants its room; derived in each step
	wasClaimed bool
}

type slot struct {
	request      *request
	conversation []uint64 // whose prompt cache it holds
	usedAt       time.Time
}

type request struct {
	Arrive
	model   *model
	class   *class
	arrived time.Time
	// startBy orders the queue, and is when others have to stop passing this request.
	startBy time.Time
	// mustBy is when half of the slack before the caller's own deadline is spent; the other half is the
	// margin for wrong estimates. It is zero without a deadline.
	mustBy  time.Time
	retried bool

	queue      *queue // while it waits
	prev, next *request

	worker  *worker // while it runs
	slot    int
	began   time.Time
	leases  map[string]int
	broke   *Broke
	brokeAt time.Time
}

// runTime is how long the request should take on the worker.
func (r *request) runTime() time.Duration {
	if r.Run > 0 {
		return r.Run
	}
	return r.model.meanRun
}

// remaining is how much longer a running request should take. One that has overrun its estimate is
// taken to go on in proportion.
func (r *request) remaining(now time.Time) time.Duration {
	elapsed := now.Sub(r.began)
	if left := r.runTime() - elapsed; left >= 0 {
		return left
	}
	return (elapsed - r.runTime()) / 2
}

// usable reports whether the worker takes work now or will once it has loaded.
func (w *worker) usable() bool { return w.retire == nil && (w.state == Loading || w.state == Serving) }

// leaving reports whether the worker's room will come free without anyone asking.
func (w *worker) leaving() bool { return !w.usable() }

func (w *worker) loadTook() time.Duration {
	if w.state == Loading {
		return w.model.Load
	}
	return w.readyAt.Sub(w.startedAt)
}

// drainTime is how long until the worker's running requests have all ended.
func (w *worker) drainTime(now time.Time) time.Duration {
	var longest time.Duration
	for i := range w.slots {
		if r := w.slots[i].request; r != nil {
			longest = max(longest, r.remaining(now))
		}
	}
	return longest
}

// loadLeft is how long until the worker is ready.
func (w *worker) loadLeft(now time.Time) time.Duration {
	if w.state != Loading {
		return 0
	}
	return max(w.model.Load-now.Sub(w.startedAt), w.model.Load/10)
}

func (m *model) usable() int {
	n := 0
	for _, w := range m.workers {
		if w.usable() {
			n++
		}
	}
	return n
}

// openSlots counts the free slots of workers that serve or load.
func (m *model) openSlots() int {
	n := 0
	for _, w := range m.workers {
		if w.usable() {
			n += len(w.slots) - w.running
		}
	}
	return n
}

func (m *model) waiting() int {
	n := 0
	for _, l := range m.lanes {
		n += l.count
	}
	return n
}

func (m *model) running() int {
	n := 0
	for _, w := range m.workers {
		n += w.running
	}
	return n
}
