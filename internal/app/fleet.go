package app

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/fleet"
	"drayman/internal/fleet/peer"
	"drayman/internal/serve/metrics"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/runner"
)

// usualPrompt is the size, in tokens, of the request for which a node publishes its forecasts.
const usualPrompt = 256

// member is this node's part in a fleet.
type member struct {
	name  string        // the same for the whole run, whatever is reloaded
	fleet *fleet.Member // these two are nil without `store`
	peers *peer.Service

	stoppedAt func() time.Time // its first call is when the node is told to stop
	campaigns *runner.Node
}

func (s *server) openFleet(ctx context.Context, cfg *config.Config) error {
	hostname, _ := os.Hostname() // NodeName copes without
	cfg.Fleet.Node = cfg.NodeName(hostname)
	s.member.name, s.member.stoppedAt = cfg.Fleet.Node, sync.OnceValue(time.Now)
	if s.shared == nil {
		return nil
	}
	place, err := fleet.Place(cfg.StateDir, hostname)
	if err != nil {
		return err
	}
	identity, err := peer.NewIdentity()
	if err != nil {
		return err
	}
	s.member.fleet, err = fleet.Join(ctx, fleet.Options{
		DB: s.shared, Name: cfg.Fleet.Node, Dir: cfg.StateDir, Place: place, Key: identity.Key, Lease: cfg.Fleet.Lease, Log: s.log,
	})
	if err != nil {
		return err
	}
	s.member.campaigns = &runner.Node{Machine: s.machine, Config: s.config.Load, ConfigPath: s.ConfigPath}
	s.member.peers = peer.New(peer.Options{Member: s.member.fleet, Identity: identity, Scheduler: s.node, Config: s.config.Load})
	return nil
}

// runFleet keeps the node in the fleet until its last request has ended.
func (s *server) runFleet(ctx context.Context) error {
	m, peers := s.member.fleet, s.member.peers
	if m == nil {
		return nil
	}
	self := s.aboutNode(ctx)
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop()
	parts.Go(func() { m.Run(serving, func() (fleet.Report, error) { return s.report(self) }) })
	parts.Go(func() { peers.Run(serving) })
	parts.Go(func() { s.member.campaigns.Run(ctx, m, self.Kind) })
	m.Refresh(ctx) // its address and models are in the table now
	peers.Announce(ctx)

	<-ctx.Done()
	m.Stopping()
	s.member.stoppedAt()
	<-s.node.Stopped()
	s.settleFleet()
	return nil
}

// leaveFleet follows openFleet, also when the start fails.
func (s *server) leaveFleet() {
	if s.member.fleet != nil {
		s.member.fleet.Leave()
	}
}

// settleFleet waits for the requests that are on their way to or from other nodes, until the drain's limit.
func (s *server) settleFleet() {
	if s.member.peers == nil {
		return
	}
	limit := s.config.Load().DrainLimit
	if limit > 0 { // the ends of the last replies always get a moment
		limit = max(limit-time.Since(s.member.stoppedAt()), time.Second)
	}
	s.member.peers.Settle(limit)
}

// aboutNode is the part of the node's report that does not change.
func (s *server) aboutNode(ctx context.Context) fleet.Report {
	cfg := s.config.Load()
	site := fleet.Site{URL: s.url, Listen: cfg.Listen, Advertise: cfg.Fleet.Advertise}
	site.Survey(ctx, s.shared)
	self := fleet.Report{Address: site.Address(), Version: s.Version, Kind: s.kind()}
	self.HardwareID, self.Hardware = s.machine.ID(), s.machine.Name()
	s.log.Info("this is a node of a fleet", "node", s.member.name, "kind", self.Kind, "address", self.Address)
	if site.Hidden() {
		s.log.Warn("nodes on other machines cannot reach this one on loopback, and will send it no requests; set `listen` to an address that they can")
	}
	return self
}

func (s *server) report(self fleet.Report) (fleet.Report, error) {
	self.Room, self.Load.Forwarded = s.member.campaigns.Room(), int(s.member.peers.Counts().Passing)
	status, err := s.node.Front(0)
	if err != nil {
		return self, err
	}
	for _, p := range status.Pools {
		self.Load.Reserved, self.Load.Budget = self.Load.Reserved+p.Reserved, self.Load.Budget+p.Budget
	}
	cfg := s.config.Load()
	self.Models = []fleet.Model{}
	for _, m := range status.Models {
		self.Load.Running, self.Load.Waiting = self.Load.Running+m.Running, self.Load.Waiting+m.Waiting
		if model, configured := cfg.Models[m.Name]; configured && !model.Incidental() { // and not lent to a tool, or removed
			self.Models = append(self.Models, s.reportModel(model, m))
		}
	}
	return self, nil
}

func (s *server) reportModel(model config.Model, status node.ModelStatus) fleet.Model {
	f, err := s.node.Forecast(ticket.Ask{Model: model.Name, Class: model.Class, PromptTokens: usualPrompt})
	_, timed := s.member.fleet.Traffic.Mark(s.member.name, model.Name)
	return fleet.Model{
		Name: model.Name, Aliases: model.Aliases, Variants: slices.Sorted(maps.Keys(model.Variants)), Class: model.Class, Engine: model.Engine,
		Unlisted: model.Unlisted, RawVectors: status.Kind == launch.Embedding && s.ollama.RawVectors(model),
		Kind: status.Kind, Context: s.node.Describe(model.Name).Context, State: status.State,
		Loaded: slices.Contains([]sched.State{sched.Serving, sched.Loading, sched.Frozen, sched.Asleep, sched.Waking}, sched.State(status.State)),
		Slots:  f.Width, Running: status.Running, Waiting: status.Waiting,
		WaitMs: (f.ETA - f.Run).Seconds() * 1000, RunMs: f.Run.Seconds() * 1000, Timed: timed, Refuses: err != nil,
	}
}

func (s *server) fleetMetrics() *metrics.Fleet {
	if s.member.fleet == nil {
		return nil
	}
	status, counts := s.member.fleet.Status(), s.member.peers.Counts()
	f := &metrics.Fleet{
		Nodes: map[string]int{}, Unreached: len(s.member.fleet.Own().Unreached), StoreUp: status.Store.Error == "", Draining: s.draining(),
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

// draining reports whether this node is to take no new work from the fleet.
func (s *server) draining() bool { return s.member.fleet != nil && s.member.fleet.Draining() }

// fleetConfig is the configuration with every node's models in it, those of stopped nodes too. It is for
// accepting work that another node may do; s.config has the models that this node can run. In a route,
// Exchange.FleetConfig is the same.
func (s *server) fleetConfig() *config.Config {
	if s.member.fleet == nil {
		return s.config.Load()
	}
	return s.member.fleet.Config(s.config.Load())
}

// kind is the node's kind of hardware.
func (s *server) kind() string {
	memory := s.machine.Pools()[size.RAM].Total
	if len(s.machine.Cards) > 0 {
		memory = cmp.Or(s.machine.Pools()[size.GPU(s.machine.Cards[0].Index)].Total, memory)
	}
	return cmp.Or(s.config.Load().Fleet.Kind, fleet.KindName(s.machine.Name(), memory))
}
