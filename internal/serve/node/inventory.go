package node

import (
	"slices"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

// latenciesKept is how many of a model's answers its percentiles are taken from.
const latenciesKept = 256

// history is what has happened to a model since the server started.
type history struct {
	latencies  []time.Duration // oldest first
	last       estimate.Work   // the size of the last request that was answered
	answeredAt time.Time
	fault      *reason.Error
	faultAt    time.Time
}

func (h *history) answered(ask ticket.Ask, result ticket.Result) {
	if ask.Trivial {
		return
	}
	h.latencies = append(h.latencies[max(len(h.latencies)+1-latenciesKept, 0):], result.Ran)
	h.last, h.answeredAt = workOf(ask), time.Now()
}

// Inventory is the machine without its requests. Its cost does not depend on how many there are.
type Inventory struct {
	Pools  []PoolStatus
	Models map[string]ModelFacts
}

// ModelFacts is all that is known of one model.
type ModelFacts struct {
	ModelStatus
	Launch      *launch.Launch // read-only; nil until its files have been found
	Unavailable *reason.Error  // what it lacks, such as an engine
	OldestWait  time.Duration

	Load time.Duration // expected; of a sleeping model, its wake
	Run  time.Duration // expected of a request like the last; zero if there is no evidence
	// Latencies are the times on the worker of the latest answers, oldest first.
	Latencies  []time.Duration
	AnsweredAt time.Time
	Fault      *reason.Error // the latest, whether or not it is over
	FaultAt    time.Time
}

// Inventory neither loads a model nor keeps one loaded.
func (n *Node) Inventory() (Inventory, error) {
	inv := Inventory{Models: map[string]ModelFacts{}}
	err := n.call(func() {
		view := n.sched.Machine(time.Now())
		for _, p := range view.Pools {
			inv.Pools = append(inv.Pools, PoolStatus(p))
		}
		for _, v := range view.Models {
			m := n.models[v.Name]
			if m == nil {
				continue // it was removed, and only drains
			}
			h := &m.history
			facts := ModelFacts{
				ModelStatus: n.modelStatus(v), Unavailable: m.unavailable(), OldestWait: v.OldestWait,
				Load: m.loadTime(), Run: m.record.Run(h.last),
				Latencies: slices.Clone(h.latencies), AnsweredAt: h.answeredAt, Fault: h.fault, FaultAt: h.faultAt,
			}
			if facts.State == string(sched.Asleep) {
				facts.Load = v.ReadyIn
			}
			if m.plan != nil {
				facts.Launch = m.plan.Launch
			}
			inv.Models[v.Name] = facts
		}
	})
	if err != nil {
		return Inventory{}, err
	}
	return inv, nil
}
