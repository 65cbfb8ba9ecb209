package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

// Status is what runs, what waits and why. Its JSON form is public.
type Status struct {
	Pools    []PoolStatus    `json:"pools"`
	Models   []ModelStatus   `json:"models"`
	Requests []RequestStatus `json:"requests"`
}

// PoolStatus is one memory pool.
type PoolStatus struct {
	Name     string `json:"name"`
	Budget   int64  `json:"budget_bytes"`
	Reserved int64  `json:"reserved_bytes"`
}

// ModelStatus is one model.
type ModelStatus struct {
	Name string `json:"name"`
	// State is that of its most useful worker, or else Preparing, Unavailable or Unloaded.
	State   string      `json:"state"`
	Kind    launch.Kind `json:"kind,omitempty"`
	Hot     bool        `json:"hot"`
	Pinned  bool        `json:"pinned"`
	Memory  size.Pools  `json:"memory_bytes,omitempty"` // what its newest worker holds awake, or else its next will
	Slots   int         `json:"slots"`                  // for each worker
	Running int         `json:"running"`
	Waiting int         `json:"waiting"`
	// Context and Placement are those of its newest worker, or else of its next.
	Context   int    `json:"context,omitempty"`
	Placement string `json:"placement,omitempty"`
	// Loads and Interruptions count since the server started.
	Loads         int            `json:"loads"`
	Interruptions int            `json:"interruptions"`
	Workers       []WorkerStatus `json:"workers"`
	// Reason is why it sleeps, or why it has no worker if it has had one or cannot have one.
	Reason *reason.Error `json:"reason,omitempty"`
}

// The states of a model without a worker.
const (
	Preparing   = "preparing"
	Unavailable = "unavailable"
	Unloaded    = "unloaded"
)

// Barred reports whether Reason keeps the model from being loaded now. After a single crash it is Unavailable
// too, but the next request would be served.
func (m ModelStatus) Barred() bool {
	return m.Reason != nil && slices.Contains([]reason.Code{reason.NeverFits, reason.BackingOff, reason.Quarantined}, m.Reason.Code)
}

// WorkerStatus is one replica.
type WorkerStatus struct {
	PID     int         `json:"pid,omitempty"`
	State   sched.State `json:"state"`
	Memory  size.Pools  `json:"memory_bytes"`
	Running int         `json:"running"`
	AgeMs   int64       `json:"age_ms"`
	IdleMs  int64       `json:"idle_ms"`
	// IdleLimit is the idle time at which it is stopped, or zero if there is none.
	IdleLimit time.Duration `json:"-"`
}

// RequestStatus is one request.
type RequestStatus struct {
	ID         uint64        `json:"id"`
	Model      string        `json:"model"`
	Class      string        `json:"class"`
	Key        string        `json:"key,omitempty"` // its name
	Job        string        `json:"job,omitempty"`
	Trace      string        `json:"trace_id,omitempty"`
	State      string        `json:"state"`
	AgeMs      int64         `json:"age_ms"`
	StartsMs   int64         `json:"starts_ms"` // these two are from now
	EtaMs      int64         `json:"eta_ms"`
	EtaBoundMs int64         `json:"eta_bound_ms"`
	EtaGuess   bool          `json:"eta_guess,omitempty"`
	EtaDoubt   reason.Doubt  `json:"eta_doubt,omitempty"`
	Reason     *reason.Error `json:"reason,omitempty"`
}

// Status neither loads a model nor keeps one loaded.
func (n *Node) Status() (Status, error) {
	return n.look(func() sched.View { return n.sched.View(time.Now()) })
}

// Front is Status with a limit on the number of waiting requests. Code that polls should use it, since the scheduler
// is blocked while a long queue is listed.
func (n *Node) Front(waiting int) (Status, error) {
	return n.look(func() sched.View { return n.sched.Front(time.Now(), waiting) })
}

func (n *Node) look(view func() sched.View) (Status, error) {
	var status Status
	weights := map[*ModelStatus][]string{}
	err := n.call(func() {
		n.refreshETAs()
		status = n.status(view())
		for i, s := range status.Models {
			if m := n.models[s.Name]; m != nil && m.source.Plan != nil && s.State == Unloaded {
				weights[&status.Models[i]] = m.source.Plan.Launch.Weights
			}
		}
	})
	if err != nil {
		return Status{}, err
	}
	for s, files := range weights { // here, because Run must not wait for a disk
		s.noteMissing(files)
	}
	return status, nil
}

// noteMissing marks a model whose weights have been deleted or moved since the configuration was read.
func (m *ModelStatus) noteMissing(files []string) {
	for _, file := range files {
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			m.State, m.Reason = Unavailable, cannotLoad(m.Name, fmt.Errorf("its file %s is missing", file))
			return
		}
	}
}

func (n *Node) status(view sched.View) Status {
	status := Status{Pools: []PoolStatus{}, Models: []ModelStatus{}, Requests: []RequestStatus{}}
	for _, p := range view.Pools {
		status.Pools = append(status.Pools, PoolStatus(p))
	}
	for _, m := range view.Models {
		status.Models = append(status.Models, n.modelStatus(m))
	}
	for _, r := range view.Requests {
		state := "running"
		if r.Worker == 0 {
			state = "waiting"
		} else if r.Why != nil && r.Why.Code == reason.Outranked {
			state = "frozen"
		} else if r.Why != nil {
			state = "sleeping"
		}
		ask := n.tickets[r.ID].ask
		status.Requests = append(status.Requests, RequestStatus{
			ID: uint64(r.ID), Model: r.Model, Class: r.Class, Key: r.Key, Job: ask.Job, Trace: ask.Trace, State: state,
			AgeMs: r.Age.Milliseconds(), StartsMs: r.Starts.Milliseconds(), EtaMs: r.ETA.Milliseconds(),
			EtaBoundMs: r.Bound.Milliseconds(), EtaGuess: r.Guess, EtaDoubt: r.Doubt, Reason: n.withPreparation(r.Model, r.Why),
		})
	}
	return status
}

func (n *Node) modelStatus(v sched.ModelView) ModelStatus {
	m := n.models[v.Name] // nil if it was removed, and still drains
	s := ModelStatus{
		Name: v.Name, Kind: n.describe(m).Kind, Hot: v.Hot, Pinned: v.Pinned, Memory: v.Need, Slots: v.Slots,
		Running: v.Running, Waiting: v.Waiting, Loads: v.Loads, Interruptions: v.Interruptions, Workers: []WorkerStatus{},
	}
	if m != nil && m.plan != nil {
		s.Context, s.Placement = m.next.Context, m.next.Placement
	}
	for _, w := range v.Workers {
		l := n.replicas[w.ID].launch()
		s.Context, s.Placement = l.Context, l.Placement
		if w.State != sched.Asleep {
			s.Memory = w.Size
		}
		ws := WorkerStatus{State: w.State, Memory: w.Size, Running: w.Running, AgeMs: w.Age.Milliseconds(), IdleMs: w.Idle.Milliseconds(), IdleLimit: w.IdleLimit}
		if p := n.replicas[w.ID].process; p != nil {
			ws.PID = p.PID()
		}
		s.Workers = append(s.Workers, ws)
		if s.State != string(sched.Serving) {
			s.State = string(w.State)
		}
	}
	switch {
	case s.State == string(sched.Asleep):
		s.Reason = n.replicas[v.Workers[0].ID].sleptFor
	case len(v.Workers) > 0:
	case v.Preparing:
		s.State = Preparing
	case v.Trouble != nil:
		s.State, s.Reason = Unavailable, v.Trouble
	case m != nil && m.source.Problem != nil:
		s.State, s.Reason = Unavailable, m.unavailable()
	default:
		s.State = Unloaded
		if m != nil {
			s.Reason = m.lastStop
		}
	}
	return s
}
