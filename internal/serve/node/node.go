// Package node runs the scheduler on the real machine. It turns requests and the workers' changes into the events of
// package sched, and carries out the actions that come back.
//
// One goroutine, Run, owns the scheduler and all related state, and never waits for a process, a disk or a caller.
// Slow work goes to other goroutines, which report back by posting a function for Run to call.
package node

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/trace"
)

// Options are the parts that a node works with.
type Options struct {
	Start     Starter
	Host      Host
	DB        *sql.DB
	Arrivals  *trace.Recorder
	Observers activity.Observers
	// Attach returns the engine's session with a worker that has become ready, and may wait for it. It is told
	// what earlier workers of the launch have shown of Session.Restores.
	Attach func(ctx context.Context, p *Plan, e launch.Endpoint, restores *bool) ticket.Session
	// Log must not block.
	Log *slog.Logger
	// DrainLimit is how long running requests may go on after Run's context has ended. Zero is no limit.
	DrainLimit func() time.Duration
}

// Node is one machine's scheduler. Its methods are safe for concurrent use, and wait for Run to begin.
type Node struct {
	Options
	inbox   chan func()
	stopped chan struct{}

	// The rest belongs to Run.
	sched       *sched.Scheduler
	models      map[string]*model
	replicas    map[sched.WorkerID]*replica
	tickets     map[sched.RequestID]*request
	lastID      sched.RequestID
	saver       saver
	reading     *readAhead      // nil if there is none
	settings    sched.Configure // the latest
	leftCardAt  time.Time       // when a worker on a card last exited
	refreshedAt time.Time       // see refreshETAs
	// background bounds the slow work, and tasks counts it.
	background context.Context
	tasks      sync.WaitGroup
}

// New returns a node without models.
func New(o Options) *Node {
	return &Node{
		Options:  o,
		inbox:    make(chan func(), 256),
		stopped:  make(chan struct{}),
		sched:    sched.New(),
		models:   map[string]*model{},
		replicas: map[sched.WorkerID]*replica{},
		tickets:  map[sched.RequestID]*request{},
	}
}

// Run schedules until ctx ends. It then refuses the waiters, lets running requests finish within the
// drain limit, and returns once every worker has exited.
func (n *Node) Run(ctx context.Context) error {
	background, cancel := context.WithCancel(context.WithoutCancel(ctx))
	n.background = background
	n.loop(ctx)
	close(n.stopped)
	cancel()
	n.tasks.Wait()
	n.save(n.saver.take())
	return nil
}

func (n *Node) loop(ctx context.Context) {
	tick := time.NewTimer(time.Hour)
	defer tick.Stop()
	var armed time.Time
	var drained <-chan time.Time
	var limit time.Duration
	for closing := ctx.Done(); closing != nil || len(n.replicas) > 0; {
		select {
		case work := <-n.inbox:
			work()
		case <-tick.C:
			armed = time.Time{}
			n.step(sched.Tick{})
		case <-closing:
			closing, limit = nil, n.DrainLimit()
			if limit > 0 {
				drained = time.After(limit)
			}
			n.step(sched.Shutdown{})
		case <-drained:
			for _, r := range n.replicas {
				r.stop(true, reason.New(reason.ShuttingDown, "drayman shut down after waiting %s for running requests, which is its `drain_limit`", limit))
			}
		}
		// A timer that is no longer needed is left to fire: a spare Tick is harmless.
		if next := n.sched.NextTick(); !next.IsZero() && !next.Equal(armed) {
			armed = next
			tick.Reset(time.Until(next))
		}
	}
}

// post hands work to Run. It reports false if Run has ended.
func (n *Node) post(work func()) bool {
	select {
	case n.inbox <- work:
		return true
	case <-n.stopped:
		return false
	}
}

// call has Run do the work, and waits for it.
func (n *Node) call(work func()) error {
	done := make(chan struct{})
	if n.post(func() { work(); close(done) }) {
		select {
		case <-done:
			return nil
		case <-n.stopped:
		}
	}
	return errStopped
}

var errStopped = &reason.Error{Code: reason.ShuttingDown, Message: "drayman is shutting down", RetryAfter: time.Second}

// step gives the scheduler an event and carries out its actions.
func (n *Node) step(event sched.Event) {
	for _, action := range n.sched.Step(time.Now(), event) {
		switch a := action.(type) {
		case sched.Admit:
			p := n.tickets[a.ID]
			p.eta, p.bound, p.guess = a.ETA, a.Bound, a.Guess
			n.notifyRequest(n.tickets[a.ID], activity.Request{Change: activity.Admitted})
		case sched.Refuse:
			n.refuse(a.ID, a.Err)
		case sched.Run:
			n.grant(a)
		case sched.Interrupt:
			n.interrupt(a)
		case sched.Freeze:
			n.replicas[a.Worker].suspender.freeze(true)
			n.notifyWorker(n.replicas[a.Worker], activity.Worker{Change: activity.Frozen})
		case sched.Thaw:
			n.replicas[a.Worker].suspender.freeze(false)
			n.notifyWorker(n.replicas[a.Worker], activity.Worker{Change: activity.Thawed})
		case sched.Sleep:
			n.sleep(a)
		case sched.Wake:
			n.wake(a)
		case sched.Prefetch:
			n.prefetch(n.models[a.Model].ctx, n.models[a.Model])
		case sched.Check:
			n.check(a, false)
		case sched.Start:
			n.start(a)
		case sched.Stop:
			n.replicas[a.Worker].stop(a.Kill, a.Why)
		case sched.Shrink:
			m := n.models[a.Model]
			m.source.Fitter.RanOut(m.smaller)
		case sched.Report:
			if m := n.models[a.Model]; m != nil {
				m.history.fault, m.history.faultAt = a.Why, time.Now()
			}
			n.Log.Warn(a.Why.Message, "model", a.Model, "reason", a.Why.Code)
		}
	}
}
