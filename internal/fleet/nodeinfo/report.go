// Package nodeinfo describes this node to the rest of its fleet: its load and its models for the choice of a node, and
// what it can run for the job queue.
package nodeinfo

import (
	"cmp"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/fleet"
	"drayman/internal/fleet/peer"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/metrics"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

// usualPrompt is the size, in tokens, of the request for which a node publishes its forecasts.
const usualPrompt = 256

// Reporter describes one node.
type Reporter struct {
	Node   *node.Node
	Member *fleet.Member
	Peers  *peer.Service
	Config func() *config.Config
	// RawVectors reports whether /api/embeddings leaves a model's vectors as they are.
	RawVectors func(config.Model) bool
}

// Report adds the node's current load and models to the part of its report that does not change.
func (r Reporter) Report(self fleet.Report) (fleet.Report, error) {
	self.Load.Forwarded = int(r.Peers.Counts().OpenForwards)
	status, err := r.Node.Front(0)
	if err != nil {
		return self, err
	}
	for _, p := range status.Pools {
		self.Load.Reserved, self.Load.Budget = self.Load.Reserved+p.Reserved, self.Load.Budget+p.Budget
	}
	cfg := r.Config()
	self.Models = []fleet.Model{}
	for _, m := range status.Models {
		self.Load.Running, self.Load.Waiting = self.Load.Running+m.Running, self.Load.Waiting+m.Waiting
		if model, configured := cfg.Models[m.Name]; configured && !model.Incidental() { // this leaves out removed models, and those that tools add
			self.Models = append(self.Models, r.model(model, m))
		}
	}
	return self, nil
}

func (r Reporter) model(model config.Model, status node.ModelStatus) fleet.Model {
	f, err := r.Node.Forecast(ticket.Ask{Model: model.Name, Class: model.Class, PromptTokens: usualPrompt})
	_, timed := r.Member.Traffic.Mark(r.Member.Name, model.Name)
	return fleet.Model{
		Name: model.Name, Aliases: model.Aliases, Variants: slices.Sorted(maps.Keys(model.Variants)), Class: model.Class, Engine: model.Engine,
		Unlisted: model.Unlisted, RawVectors: status.Kind == launch.Embedding && r.RawVectors(model),
		Kind: status.Kind, Context: r.Node.Describe(model.Name).Context, State: status.State,
		Loaded: slices.Contains([]sched.State{sched.Serving, sched.Loading, sched.Frozen, sched.Asleep, sched.Waking}, sched.State(status.State)),
		Slots:  f.Width, Running: status.Running, Waiting: status.Waiting,
		WaitMs: (f.ETA - f.Run).Seconds() * 1000, RunMs: f.Run.Seconds() * 1000, Timed: timed, Refuses: err != nil,
	}
}

// Metrics returns the fleet's figures for /metrics.
func (r Reporter) Metrics() *metrics.Fleet {
	status, counts := r.Member.Status(), r.Peers.Counts()
	f := &metrics.Fleet{
		Nodes: map[string]int{}, Unreached: len(r.Member.Own().Unreached), StoreUp: status.Store.Error == "", Draining: r.Member.Draining(),
		Forwarded: counts.Forwarded, Received: counts.Received, Retried: counts.Retried,
	}
	for _, state := range []fleet.State{fleet.Starting, fleet.Serving, fleet.Draining, fleet.Drained, fleet.Stopped, fleet.Lost} {
		f.Nodes[string(state)] = 0
	}
	for _, n := range status.Nodes {
		f.Nodes[string(n.State)]++
	}
	return f
}

// Kind names the node's kind of hardware, unless the configuration does.
func Kind(cfg *config.Config, machine *hardware.Machine) string {
	memory := machine.Pools()[size.RAM].Total
	if len(machine.Cards) > 0 {
		memory = cmp.Or(machine.Pools()[size.GPU(machine.Cards[0].Index)].Total, memory)
	}
	return cmp.Or(cfg.Fleet.Kind, fleet.KindName(machine.Name(), memory))
}
