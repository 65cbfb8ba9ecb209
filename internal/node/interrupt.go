package node

import (
	"cmp"
	"sync"
	"time"

	"drayman/internal/activity"
	"drayman/internal/sched"
	"drayman/internal/ticket"
	"drayman/internal/worker"
)

func (n *Node) interrupt(a sched.Interrupt) {
	p := n.tickets[a.ID]
	p.evicting = a.Evict
	select {
	case p.interrupt <- ticket.Interruption{Evict: a.Evict}:
	default: // its carrier has not looked at the last one, which says the same
	}
}

func (p *place) Hold() {
	p.node.post(func() { p.node.step(sched.Hold{ID: p.id}) })
}

func (p *place) Report(progress ticket.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.progress = progress
}

func (p *place) Yield(progress ticket.Progress) {
	n := p.node
	if !progress.Resumable {
		progress = ticket.Progress{}
	}
	p.Report(progress)
	err := n.call(func() {
		r, before := p.replica, p.kept
		if r == nil {
			return
		}
		p.replica, p.kept = nil, progress
		r.midBatch = progress.Prompt < 1
		why := slotWanted
		if p.evicting {
			why = memoryWanted
		}
		n.tellOfRequest(p, activity.Request{Change: activity.Interrupted, Why: why})
		n.step(sched.Yield{
			ID: p.id, Advanced: progress.Prompt > before.Prompt || progress.Output > before.Output,
			Left: cmp.Or(p.ask.Sole, r.record.Left(p.work, progress.Prompt, progress.Output)),
		})
	})
	if err != nil {
		p.deliver(ticket.Turn{Err: errStopped})
	}
}

// refreshETAs tells the scheduler how far the running requests have really come.
func (n *Node) refreshETAs() {
	left := map[sched.RequestID]time.Duration{}
	for id := range n.sched.Running() {
		p := n.tickets[id]
		if p.replica == nil {
			continue
		}
		p.mu.Lock()
		progress := p.progress
		p.mu.Unlock()
		// Within a prefill batch nothing is reported, and the clock is the better guide.
		if d := p.replica.record.Left(p.work, progress.Prompt, progress.Output); d > 0 && progress.Output > 0 {
			left[id] = d
		}
	}
	n.step(sched.Progress{Left: left})
}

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
func (n *Node) obey(r *replica, p *worker.Process) {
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
