package sched

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"drayman/internal/reason"
	"drayman/internal/size"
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
	Need                 size.Pools // nil while unknown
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
}

// RequestView is one request.
type RequestView struct {
	ID                RequestID
	Model, Class, Key string
	Worker            WorkerID // zero while it waits
	Age               time.Duration
	Starts, ETA       time.Duration // from now until it runs, and until it is done
	Why               *reason.Error // why it waits, or is frozen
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
			pool.Reserved += w.size.in(budget.pool)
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
	for _, m := range s.models {
		for _, l := range m.lanes {
			v.Requests = s.appendWaiters(v.Requests, l)
		}
	}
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
		Spec: m.Spec, Need: m.need.pools(), Running: m.running(), Waiting: m.waiting(),
		Loads: m.loads, Interruptions: m.interruptions, Preparing: m.check.pending, Trouble: m.never,
	}
	switch {
	case m.never != nil || m.usable() > 0:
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
		wv := WorkerView{ID: w.id, State: w.state, Size: w.size.pools(), Running: w.running, Age: s.now.Sub(w.startedAt)}
		if w.state == Serving && w.retire != nil {
			wv.State = Draining
		}
		if w.frozen() {
			wv.State = Frozen
		}
		if w.state == Serving && w.running == 0 {
			wv.Idle = s.now.Sub(w.idleSince)
		}
		v.Workers = append(v.Workers, wv)
	}
	return v
}

func (s *Scheduler) viewRunning(r *request) RequestView {
	w := r.worker
	if !w.frozen() {
		return s.viewRequest(r, 0, r.remaining(s.now), nil)
	}
	why := reason.New(reason.Outranked, "frozen for %s, while higher work runs on %s", rounded(s.now.Sub(w.frozenAt)), w.frozenFor.Name)
	return s.viewRequest(r, s.untilIdle(w.frozenFor, r), r.remaining(s.now), why)
}

func (s *Scheduler) viewRequest(r *request, wait, run time.Duration, why *reason.Error) RequestView {
	v := RequestView{
		ID: r.ID, Model: r.Model, Class: r.Class, Key: r.Key,
		Age: s.now.Sub(r.arrived), Starts: wait, ETA: s.slowed(r, wait+run), Why: why, priority: r.class.Priority,
	}
	if r.worker != nil {
		v.Worker = r.worker.id
	}
	return v
}

func (s *Scheduler) appendWaiters(views []RequestView, l *lane) []RequestView {
	for _, q := range l.queues {
		why, loaded := s.explain(l, q.key), s.untilLoaded(q.front)
		var own time.Duration
		for r, place := q.front, 0; r != nil; r, place = r.next, place+1 {
			wait := loaded + s.untilSlot(r, own+s.othersAhead(r, place))
			views = append(views, s.viewRequest(r, wait, r.runTime(), why))
			own += r.runTime()
		}
	}
	return views
}

// explain puts a lane's wait into words.
func (s *Scheduler) explain(l *lane, k *key) *reason.Error {
	m, wait := l.model, l.wait
	if k.full() {
		return reason.New(reason.KeyLimit, "key %q is at its `max_running` of %d", k.name, k.limit)
	}
	if t := s.turn; t != nil && !t.began.IsZero() && s.turnDelay(l.queues[0].front) > 0 {
		d := t.demand
		return reason.New(reason.ProtectedTurn, "%s work for %s reached its `max_wait` of %s without progress, and has had a protected turn for %s",
			d.class.name, d.model.Name, d.class.MaxWait, rounded(s.now.Sub(t.began)))
	}
	if why := s.explainSole(l.queue(k).front); why != nil {
		return why
	}
	var text string
	switch wait.code {
	case reason.Outranked:
		text = fmt.Sprintf("higher work has the device: %s has %d running and %d waiting", wait.model.Name, wait.model.running(), wait.model.waiting())
	case reason.AwaitingLull:
		w := wait.workers[0]
		text = fmt.Sprintf("a higher class uses %s too often for a swap of %s to pay", w.model.Name, rounded(m.Load+w.loadTook()))
	case reason.Preparing:
		text = fmt.Sprintf("%s's files have been fetched or checked for %s", m.Name, rounded(s.now.Sub(m.check.at)))
	case reason.Loading:
		text = fmt.Sprintf("%s has been loading for %s of about %s", m.Name, rounded(s.now.Sub(wait.workers[0].startedAt)), rounded(m.Load))
	case reason.BackingOff:
		return s.backingOff(m)
	case reason.LeaseBusy:
		text = fmt.Sprintf("needs %d of lease %q; %d of %d are in use", m.counted[wait.lease], wait.lease, s.leased[wait.lease], s.leases[wait.lease].Count)
	case reason.GivingWay:
		text = fmt.Sprintf("%s is draining to make room for %s, which needs %s", m.Name, wait.model.Name, wait.model.need)
	case reason.MakingRoom:
		text = fmt.Sprintf("%s needs %s, which is being freed", m.Name, m.need)
	case reason.NoRoom:
		text = s.explainNoRoom(m, wait) + draining(wait.workers, l.class)
	default:
		text = fmt.Sprintf("%s has %d of %d slots busy and %d waiting", m.Name, m.running(), m.width(), m.waiting()) + draining(m.workers, l.class)
	}
	return &reason.Error{Code: wait.code, Message: text}
}

// draining says why lower work on the workers is not simply interrupted, if there is any such.
func draining(workers []*worker, waiting *class) string {
	for _, w := range workers {
		for r := range w.requests() {
			if r.held && r.preemptible && r.class.Priority < waiting.Priority {
				return fmt.Sprintf("; %s request %d has to finish, because it has begun a reply that cannot be resumed", r.Class, r.ID)
			}
		}
	}
	return ""
}

func (s *Scheduler) explainNoRoom(m *model, wait wait) string {
	if wait.model != nil {
		return fmt.Sprintf("%s needs %s; %s has its turn first", m.Name, m.need, wait.model.Name)
	}
	need := m.need.String()
	var holders []string
	for _, w := range wait.workers {
		if w.blocksByLease(m) {
			need = fmt.Sprintf("the lease %q", shared(w.exclusive, m.exclusive))
		}
		holders = append(holders, fmt.Sprintf("%s (%d running, %d waiting)", w.model.Name, w.running, w.model.waiting()))
	}
	return fmt.Sprintf("%s needs %s, held by %s", m.Name, need, strings.Join(holders, ", "))
}
