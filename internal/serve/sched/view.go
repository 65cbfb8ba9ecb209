package sched

import (
	"cmp"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

// View is a copy of the state, for people to look at.
type View struct {
	Pools    []PoolView
	Models   []ModelView
	Requests []RequestView // running first, then waiting by class and ETA
}

// PoolView is one memory pool.
type PoolView struct {
	Name             string
	Budget, Reserved int64
}

// ModelView is one model.
type ModelView struct {
	Spec
	ReadyIn              time.Duration // once it has the room: a load, or a wake
	Need                 size.Pools    // nil while unknown
	Workers              []WorkerView
	Running, Waiting     int
	OldestWait           time.Duration
	Loads, Interruptions int
	Preparing            bool
	Trouble              *reason.Error // why it cannot be loaded now, or why it last failed
}

// WorkerView is one replica.
type WorkerView struct {
	ID      WorkerID
	State   State
	Size    size.Pools
	Running int
	Age     time.Duration
	Idle    time.Duration
	// IdleLimit is the Idle at which it is stopped, or zero if there is none.
	IdleLimit time.Duration
}

// RequestView is one request.
type RequestView struct {
	ID                RequestID
	Model, Class, Key string
	Worker            WorkerID // zero while it waits
	Age               time.Duration
	Starts, ETA       time.Duration // from now until it runs, and until it is done
	Bound             time.Duration // from now until it is very likely to be done
	Guess             bool          // the ETA is only a guess
	Doubt             reason.Doubt  // why the ETA should not be shown as a time
	Why               *reason.Error // why it waits, or is frozen or asleep
	priority          int
}

// Serves reports whether the model has a worker that is ready and takes work.
func (s *Scheduler) Serves(model string) bool {
	m := s.models[model]
	return m != nil && slices.ContainsFunc(m.workers, func(w *worker) bool { return w.state == Serving && w.usable() })
}

// Machine is View without the requests, so that its cost does not grow with them.
func (s *Scheduler) Machine(now time.Time) View {
	s.setClock(now)
	var v View
	for _, budget := range s.budget {
		pool := PoolView{Name: budget.pool, Budget: budget.bytes}
		for _, w := range s.workers {
			pool.Reserved += w.holds.in(budget.pool)
		}
		v.Pools = append(v.Pools, pool)
	}
	for _, m := range s.models {
		if !m.removed() || len(m.workers) > 0 {
			v.Models = append(v.Models, s.viewModel(m))
		}
	}
	slices.SortFunc(v.Models, func(a, b ModelView) int { return cmp.Compare(a.Name, b.Name) })
	return v
}

// View describes the state at the given time, which is not before the last step's.
func (s *Scheduler) View(now time.Time) View {
	v := s.Machine(now)
	v.Requests = s.viewWaiters(len(s.requests))
	for _, r := range s.requests {
		if r.worker != nil {
			v.Requests = append(v.Requests, s.viewRunning(r))
		}
	}
	slices.SortFunc(v.Requests, func(a, b RequestView) int {
		return cmp.Or(cmp.Compare(min(b.Worker, 1), min(a.Worker, 1)), cmp.Compare(b.priority, a.priority),
			cmp.Compare(a.ETA, b.ETA), cmp.Compare(a.ID, b.ID))
	})
	return v
}

func (s *Scheduler) viewModel(m *model) ModelView {
	v := ModelView{
		Spec: m.Spec, ReadyIn: m.readyIn(), Need: m.need.pools(), Running: m.running(), Waiting: m.waiting(),
		Loads: m.loads, Interruptions: m.interruptions, Preparing: m.check.pending, Trouble: m.cannotFit,
	}
	switch {
	case m.cannotFit != nil || m.usable() > 0:
	case s.now.Before(m.health.retryAt):
		v.Trouble = s.backingOff(m)
	default:
		v.Trouble = m.health.cause
	}
	for _, l := range m.lanes {
		for _, q := range l.queues {
			v.OldestWait = max(v.OldestWait, s.now.Sub(q.front.arrived))
		}
	}
	for _, w := range m.workers {
		wv := WorkerView{ID: w.id, State: w.state, Size: w.holds.pools(), Running: w.running, Age: s.now.Sub(w.startedAt), IdleLimit: w.idleLimit()}
		if w.state == Serving && w.retire != nil {
			wv.State = Draining
		}
		if w.dormant() {
			wv.State = Asleep
		} else if w.state == Serving && w.frozen() {
			wv.State = Frozen
		}
		if (w.state == Serving || w.dormant()) && w.running == 0 {
			wv.Idle = s.now.Sub(w.idleSince)
		}
		v.Workers = append(v.Workers, wv)
	}
	return v
}

func (s *Scheduler) viewRunning(r *request) RequestView {
	w := r.worker
	switch {
	case w.dormant():
		return s.viewRequest(r, s.untilLoaded(r), s.explainPause(w))
	case w.state == Waking:
		return s.viewRequest(r, s.loadLeft(w), s.explainWake(w))
	case !w.frozen():
		return s.viewRequest(r, 0, nil)
	}
	why := reason.New(reason.Outranked, "frozen for %s, while higher work runs on %s", rounded(s.now.Sub(w.frozenAt)), w.frozenFor.label())
	return s.viewRequest(r, s.untilIdle(w.frozenFor, r), why)
}

func (s *Scheduler) viewRequest(r *request, wait time.Duration, why *reason.Error) RequestView {
	outlook := s.outlook(r, wait)
	v := RequestView{
		ID: r.ID, Model: r.Model, Class: r.Class, Key: r.Key,
		Age: s.now.Sub(r.arrived), Starts: wait, ETA: outlook.eta, Bound: r.bound(outlook),
		Guess: s.runIsGuess(r), Doubt: s.doubtOf(r), Why: why, priority: r.class.Priority,
	}
	if r.worker != nil {
		v.Worker = r.worker.id
	}
	return v
}

// doubtOf says whether the request's ETA rests on something that was never timed, or that has outrun its forecast.
func (s *Scheduler) doubtOf(r *request) reason.Doubt {
	m := r.model
	switch {
	case r.worker != nil && r.Run == 0:
		return reason.Unknown
	case r.worker != nil && r.elapsed(s.now) > r.Run:
		return reason.Overdue
	case r.worker != nil || s.Serves(m.Name):
		return ""
	case m.readyIsGuess(), m.check.pending && s.now.Sub(m.check.at) > checkTimeout:
		return reason.Unknown
	case slices.ContainsFunc(m.workers, func(w *worker) bool { return w.state == Loading && s.now.Sub(w.calledAt) > m.Load }):
		return reason.Overdue
	}
	return ""
}
