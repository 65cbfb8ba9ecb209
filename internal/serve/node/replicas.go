package node

import (
	"context"
	"maps"
	"sync"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

const (
	// stopGrace is how long an idle worker has to exit after SIGTERM.
	stopGrace = 5 * time.Second
	// A worker is measured soon after it has worked, and now and then otherwise.
	measureSoon   = time.Second
	measureRarely = 30 * time.Second
)

// replica is one worker, from its start to its exit. It has a goroutine of its own, live, which does all the
// waiting.
type replica struct {
	id     sched.WorkerID
	model  *model
	plan   *Plan
	record *estimate.Record

	// asked is canceled when the worker should stop, and killed when it should stop at once.
	asked, killed context.Context
	ask, kill     context.CancelFunc
	worked        chan struct{}
	ended         chan struct{}
	suspender     suspender

	// These belong to Run.
	process Process // nil until it has been started
	stage   stage
	// servingSince is the end of its load or of its last wake.
	servingSince time.Time
	sleptFor     *reason.Error            // why it last went to sleep; nil if it never has
	yielding     map[sched.RequestID]bool // see letYield
	peak         size.Pools               // since this worker started
	holds        size.Pools               // at its last measurement
	session      ticket.Session           // nil until it is ready
	pages        pages
	// mappedAsleep is the part of its mapped files that counted as held when it last fell asleep.
	mappedAsleep int64
	// midBatch says that the worker is still computing for a request that has yielded, and would not answer.
	midBatch bool
	// These are set before asked ends, and only read afterwards.
	why  *reason.Error  // why it was asked to stop
	keep ticket.Session // whose prompt caches to save first
}

// stage says whether a replica can be used and measured.
type stage int

const (
	starting stage = iota // it loads or wakes
	serving
	sleeping
)

func (n *Node) start(a sched.Start) {
	m := n.models[a.Model]
	r := &replica{id: a.Worker, model: m, plan: m.plan, record: m.record, worked: make(chan struct{}, 1), ended: make(chan struct{})}
	r.suspender.changed = make(chan struct{}, 1)
	r.killed, r.kill = context.WithCancel(n.background)
	r.asked, r.ask = context.WithCancel(r.killed)
	n.replicas[r.id] = r
	n.readNeeded(r.asked, m)
	n.notifyWorker(r, activity.Worker{Change: activity.Loading})
	n.Log.Info("loading", "model", m.name, "memory", a.Size.String(), "placement", m.plan.Launch.Placement)
	loaded, cached, restores := m.source.Loaded, !m.onDisk, m.record.Restores
	n.tasks.Go(func() {
		cause := n.live(r, cached, restores, loaded)
		n.post(func() { n.exited(r, cause) })
	})
}

func (r *replica) stop(kill bool, why *reason.Error) {
	if r.why == nil {
		r.why = why
		answers := !r.midBatch && (r.stage == serving || r.plan.Launch.Sleep.Freezes())
		if !kill && answers {
			r.keep = r.session
		}
	}
	if kill {
		r.kill() // first, or live could begin a gentle stop
	}
	r.ask()
}

// used notes that the worker's memory may have grown.
func (r *replica) used() { signal(r.worked) }

// live runs the worker to its end, and returns the cause unless that was a call of stop.
func (n *Node) live(r *replica, cached bool, restores *bool, loaded func(context.Context)) *reason.Error {
	began, name := time.Now(), r.model.name
	p, err := n.Start(r.plan.Launch, r.model.log)
	if err != nil {
		return about(name, err)
	}
	defer client.For(p.Endpoint()).Close()
	defer context.AfterFunc(r.killed, p.Kill)()
	n.post(func() { r.process = p })

	if err := p.WaitReady(r.asked); err != nil {
		p.Kill()
		<-p.Done()
		if r.asked.Err() != nil {
			return nil
		}
		return about(name, err)
	}
	took := time.Since(began)
	session := n.Attach(r.asked, r.plan, p.Endpoint(), restores)
	n.post(func() {
		r.stage, r.servingSince, r.session = serving, time.Now(), session
		n.notifyWorker(r, activity.Worker{Change: activity.Ready, Took: took})
		n.step(sched.Ready{Worker: r.id})
		n.measureMappers()
		r.record.LearnLoad(took, cached)
		n.remember(r)
		n.Log.Info("ready", "model", name, "pid", p.PID(), "took", took.Round(time.Millisecond))
		n.tasks.Go(func() { loaded(r.model.ctx) })
	})

	var suspending sync.WaitGroup
	suspending.Go(func() { n.applySuspensions(r, p) })
	asked := n.watch(r, p, session)
	suspending.Wait()
	if asked {
		n.end(r, p)
		return nil
	}
	exit := p.Exit()
	return reason.New(exit.Reason(), "model %q: the worker %s", name, exit)
}

// end stops a worker that was asked to.
func (n *Node) end(r *replica, p Process) {
	if r.keep != nil && p.Thaw() == nil {
		r.flush()
	}
	if r.killed.Err() == nil && r.sleepsToStop() {
		if err := p.Sleep(r.killed); err != nil {
			n.Log.Warn("the server keeps its memory", "model", r.model.name, "error", err)
		}
	}
	client.For(p.Endpoint()).Close()
	if r.killed.Err() != nil || (r.plan.Disposable && len(r.plan.Launch.Stop) == 0) {
		p.Kill()
	}
	p.Stop(stopGrace)
}

// lastFlushLimit bounds the saving of prompt caches when drayman stops. The end of the drain cuts it short.
const lastFlushLimit = 20 * time.Second

// flush has the worker's prompt caches saved. That may take longer at a shutdown, where no request waits for the room.
func (r *replica) flush() {
	ctx := r.killed
	if r.why.Code == reason.ShuttingDown {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lastFlushLimit)
		defer cancel()
	}
	r.keep.Flush(ctx)
}

func about(model string, err error) *reason.Error {
	cause := reason.Of(err, reason.LoadFailed)
	return reason.New(cause.Code, "model %q: %s", model, cause.Message)
}

// watch measures a serving worker until it dies or is asked to stop. It reports true in the second case.
func (n *Node) watch(r *replica, p Process, session ticket.Session) (asked bool) {
	next := time.NewTimer(measureSoon / 10)
	defer next.Stop()
	var worked chan struct{} // nil while a measurement is already due soon
	for {
		select {
		case <-r.asked.Done():
			return true
		case <-p.Done():
			return r.asked.Err() != nil
		case <-worked:
			worked = nil
			next.Reset(measureSoon)
		case <-next.C:
			n.noteRestores(r, session)
			if !r.suspender.isAsleep() {
				n.measure(r.asked, r.id, p)
				n.post(func() { n.keepWarm(r) })
			}
			worked = r.worked
			next.Reset(measureRarely)
		}
	}
}

// noteRestores records whether restoring a checkpoint saves this launch any work. The next measurement saves that to
// disk.
func (n *Node) noteRestores(r *replica, session ticket.Session) {
	if restores, known := session.Restores(); known {
		n.post(func() { r.record.Restores = &restores })
	}
}

// measure tells the scheduler how much memory a worker uses.
func (n *Node) measure(ctx context.Context, id sched.WorkerID, p Process) host.Usage {
	began := time.Now()
	usage := n.Host.Usage(ctx, p.PIDs())
	peak := maps.Clone(usage.Peak)
	n.post(func() {
		r := n.replicas[id]
		if r == nil || len(peak) == 0 || r.stage != serving || began.Before(r.servingSince) {
			return // what it held in a sleep is not what it needs to serve
		}
		if len(peak) > 1 || len(onCards(r.plan.Launch.Memory)) > 0 {
			// Weights pass through RAM on their way to a card, and do not stay.
			peak[size.RAM] = usage.Resident
		}
		r.pages.note(r.plan, usage)
		r.holds = maps.Clone(peak)
		r.holds[size.RAM] = usage.Resident
		r.peak, r.record.Peak = r.peak.Max(peak), r.record.Peak.Max(peak)
		n.remember(r)
		measured := sched.Measured{Worker: id, Peak: peak}
		if r.plan.Launch.Sleep.Freezes() {
			measured.Asleep = worker.HoldsAsleep(r.plan.Launch, usage)
		}
		n.step(measured)
	})
	return usage
}

// started is a worker's process, for use outside Run.
type started struct {
	id           sched.WorkerID
	process      Process
	stage        stage
	mappedAsleep int64
}

func (n *Node) started() []started {
	var all []started
	for id, r := range n.replicas {
		if r.process != nil {
			all = append(all, started{id, r.process, r.stage, r.mappedAsleep})
		}
	}
	return all
}

func (n *Node) exited(r *replica, cause *reason.Error) {
	if cause == nil {
		cause = r.why
		n.Log.Info("unloaded", "model", r.model.name, "reason", cause.Code, "detail", cause.Message)
	}
	r.model.log.Note("stopped (%s): %s", cause.Code, cause.Message)
	if m := n.models[r.model.name]; m != nil {
		m.lastStop = cause
	}
	if l := r.plan.Launch; l.Sleep != nil && r.sleptFor == nil {
		knownSleep(l, r.record).Fade(r.model.loadTime(), l.Memory.Max(r.peak))
	}
	if r.peak != nil {
		r.record.EndLife(r.peak)
		n.remember(r)
	}
	delete(n.replicas, r.id)
	n.notifyWorker(r, activity.Worker{Change: activity.Exited, Why: cause})
	r.kill()
	n.step(sched.Exited{Worker: r.id, Cause: cause, CanShrink: n.noteExit(r)})
	close(r.ended)
}
