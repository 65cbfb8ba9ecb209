package node

import (
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

// SleepOf tells the scheduler how a launch sleeps, from what is known of it. Load is the time that it takes to load.
func SleepOf(l *launch.Launch, record *estimate.Record, load time.Duration) sched.SleepSpec {
	if l.Sleep == nil {
		return sched.SleepSpec{}
	}
	known := knownSleep(l, record)
	spec := sched.SleepSpec{
		Possible: true, Holds: known.Holds, Guess: !known.KnowsWake(),
		KeepsRequests: l.Sleep.KeepsRequests, LendsLeases: !l.Sleep.Freezes(), Freezes: l.Sleep.Freezes(),
	}
	spec.Takes, spec.Wake = known.Times(load)
	if spec.Holds == nil {
		spec.Holds = expectedAsleep(l)
	}
	return spec
}

func knownSleep(l *launch.Launch, record *estimate.Record) *estimate.Sleep {
	// A hash, because a command's arguments may hold secrets.
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v %#v %v", l.Sleep.Steps, l.Sleep.Wake, l.Sleep.Memory))
	return record.SleepBy(fmt.Sprintf("%x", sum[:8]))
}

// expectedAsleep is what a launch counts as asleep before it has been measured so.
func expectedAsleep(l *launch.Launch) size.Pools {
	switch {
	case l.Sleep.Memory != nil:
		return l.Sleep.Memory
	case l.Sleep.Freezes():
		return l.Memory // until a worker has been measured, which can be done while it is awake
	}
	// Its own steps are taken to free everything, but they may move all that is on the cards to RAM.
	var all int64
	for _, n := range l.Memory {
		all += n
	}
	if l.URL != "" || all == l.Memory[size.RAM] {
		return size.Pools{}
	}
	return size.Pools{size.RAM: all}
}

// checkMemory is check for a model that is to be woken, and so needs no files.
func (n *Node) checkMemory(a sched.Check, m *model) {
	need, running := m.plan.Launch.Memory, n.started()
	n.tasks.Go(func() {
		free := n.reallyFree(m.ctx, need, running)
		n.post(func() {
			if n.models[a.Model] == m {
				n.step(sched.Checked{Check: a, Free: free})
			}
		})
	})
}

func (n *Node) sleep(a sched.Sleep) {
	r := n.replicas[a.Worker]
	r.stage, r.sleptFor = sleeping, a.Why
	r.suspender.sleep(r.plan.Launch.Sleep.Freezes())
	n.notifyWorker(r, activity.Worker{Change: activity.FallingAsleep, Paused: a.Paused, Why: a.Why})
	r.model.log.Note("going to sleep: %s", a.Why.Message)
}

func (n *Node) wake(a sched.Wake) {
	r := n.replicas[a.Worker]
	r.stage, r.yielding = starting, nil
	r.suspender.wake()
	n.prefetch(r.asked, r.model)
	n.notifyWorker(r, activity.Worker{Change: activity.Waking})
}

// putToSleep waits until the worker is asleep, and measures it: a worker may say that it sleeps and free nothing.
func (n *Node) putToSleep(r *replica, p Process) {
	began := time.Now()
	if err := p.Sleep(r.asked); err != nil {
		n.post(func() { n.step(sched.Slept{Worker: r.id, Err: sleepFailed(r, err)}) })
		return
	}
	// Each question to a card takes tens of milliseconds, so the one that the next wake would ask is asked now too.
	var pools map[string]host.Pool
	var reading sync.WaitGroup
	if len(onCards(r.plan.Launch.Memory)) > 0 {
		reading.Go(func() { pools, _ = n.Host.Memory(r.asked) }) // without them, the wake has its own check
	}
	usage := n.Host.Usage(r.asked, p.PIDs())
	reading.Wait()
	holds, took := worker.HoldsAsleep(r.plan.Launch, usage), time.Since(began)
	n.post(func() {
		r.holds, r.mappedAsleep = holds, usage.FileBacked
		if r.plan.Launch.Sleep.Freezes() {
			r.mappedAsleep -= usage.Reclaimable
		}
		n.notifyWorker(r, activity.Worker{Change: activity.Asleep, Took: took})
		n.step(sched.Slept{Worker: r.id, Holds: holds, Free: n.freeOf(pools)})
		knownSleep(r.plan.Launch, r.record).LearnFall(took, holds)
		n.remember(r)
		n.Log.Info("asleep", "model", r.model.name, "memory", holds.String(), "took", took.Round(time.Millisecond))
	})
}

// freeOf computes the same as reallyFree, from the workers' last measurements. It is nil without a reading of the
// pools.
func (n *Node) freeOf(pools map[string]host.Pool) size.Pools {
	if pools == nil {
		return nil
	}
	free := size.Pools{}
	for name, pool := range pools {
		free[name] = pool.Free
	}
	for _, r := range n.replicas {
		if r.stage == sleeping {
			free[size.RAM] -= r.mappedAsleep
		} else {
			free[size.RAM] -= r.pages.mapped
		}
	}
	return free
}

func (n *Node) wakeFromSleep(r *replica, p Process) {
	began := time.Now()
	if err := p.Wake(r.asked); err != nil {
		n.post(func() {
			r.stage = sleeping
			n.step(sched.Woke{Worker: r.id, Err: sleepFailed(r, err)})
		})
		return
	}
	took := time.Since(began)
	r.suspender.awake()
	n.post(func() {
		r.stage, r.servingSince = serving, time.Now()
		r.used()
		n.notifyWorker(r, activity.Worker{Change: activity.Awake, Took: took})
		n.step(sched.Woke{Worker: r.id})
		n.measureMappers()
		n.Log.Info("awake", "model", r.model.name, "took", took.Round(time.Millisecond))
		n.timeWake(r, began)
	})
}

// timeWake learns how long a wake took. A frozen worker is awake at once, but it is of little use until the weights
// that have left the page cache are back, and that decides whether a swap pays.
func (n *Node) timeWake(r *replica, began time.Time) {
	learn := func() {
		took := time.Since(began)
		n.step(sched.WakeTimed{Worker: r.id, Took: took})
		knownSleep(r.plan.Launch, r.record).LearnWake(took)
		n.remember(r)
	}
	reading := n.reading
	if reading == nil || !r.wakesFromFiles() {
		learn()
		return
	}
	n.tasks.Go(func() {
		<-reading.done
		n.post(learn)
	})
}

func sleepFailed(r *replica, err error) *reason.Error {
	return reason.New(reason.SleepFailed, "model %q: %v", r.model.name, err)
}

// letYield records whether a request is being interrupted. A worker that sleeps by freezing is thawed while any is,
// so that it can save their checkpoints. That needs only pages of its mapped files, which the kernel can take back.
func (r *replica) letYield(id sched.RequestID, interrupted bool) {
	if r.stage != sleeping || !r.plan.Launch.Sleep.Freezes() || r.yielding[id] == interrupted {
		return
	}
	if r.yielding == nil {
		r.yielding = map[sched.RequestID]bool{}
	}
	if interrupted {
		r.yielding[id] = true
	} else {
		delete(r.yielding, id)
	}
	r.suspender.freeze(len(r.yielding) == 0)
}

// sleepsToStop reports whether the worker is an awake server that runs elsewhere, whose memory only a sleep frees.
func (r *replica) sleepsToStop() bool {
	l := r.plan.Launch
	return l.URL != "" && l.Sleep != nil && !r.suspender.isAsleep() && r.why.Code != reason.ShuttingDown && r.why.Code != reason.Reconfigured
}
