package node

import (
	"sync"
	"time"
)

// freezer holds whether a worker should be frozen, and for how long it has been.
type freezer struct {
	changed chan struct{}

	mu    sync.Mutex
	since time.Time // zero while it runs
	total time.Duration
}

// set never blocks: signalling a process tree takes a moment, which is obey's to spend.
func (f *freezer) set(frozen bool) {
	f.mu.Lock()
	if frozen {
		f.since = time.Now()
	} else {
		f.total, f.since = f.total+time.Since(f.since), time.Time{}
	}
	f.mu.Unlock()
	poke(f.changed)
}

// read returns whether the worker is frozen, and its frozen time so far.
func (f *freezer) read() (bool, time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.since.IsZero() {
		return false, f.total
	}
	return true, f.total + time.Since(f.since)
}

// stopwatch returns a function that tells the frozen time from now on.
func (f *freezer) stopwatch() func() time.Duration {
	_, start := f.read()
	return func() time.Duration {
		_, now := f.read()
		return now - start
	}
}

// obey freezes and thaws the process as the scheduler says, until it ends.
func (n *Node) obey(r *replica, p Process) {
	for {
		select {
		case <-r.freezer.changed:
		case <-r.asked.Done():
			return // stopping thaws it
		}
		act := p.Thaw
		if frozen, _ := r.freezer.read(); frozen {
			act = p.Freeze
		}
		if err := act(); err != nil {
			n.Log.Warn("cannot freeze or thaw a worker", "model", r.model.name, "error", err)
		}
	}
}

func poke(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
