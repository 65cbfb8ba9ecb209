package app

import (
	"context"
	"os"
	"sync"
	"time"

	"drayman/internal/config"
	"drayman/internal/fleet"
	"drayman/internal/fleet/nodeinfo"
	"drayman/internal/fleet/peer"
	"drayman/internal/serve/job"
	"drayman/internal/serve/metrics"
	"drayman/internal/tools/campaign/runner"
)

// member is this node's part in a fleet.
type member struct {
	name      string           // it stays the same across reloads
	stoppedAt func() time.Time // returns the time of its first call, which is made when the node is told to stop

	// These are zero without `store`.
	fleet     *fleet.Member
	peers     *peer.Service
	campaigns *runner.Node
	info      nodeinfo.Reporter
}

func (s *server) openFleet(ctx context.Context, cfg *config.Config) error {
	hostname, _ := os.Hostname() // NodeName has a default for an empty one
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
	s.member.info = nodeinfo.Reporter{Node: s.node, Member: s.member.fleet, Peers: s.member.peers, Config: s.config.Load, RawVectors: s.ollama.RawVectors}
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
	report := func() (fleet.Report, error) {
		report, err := s.member.info.Report(self)
		report.Room = s.member.campaigns.Room()
		return report, err
	}
	parts.Go(func() { m.Run(serving, report) })
	parts.Go(func() { peers.Run(serving) })
	parts.Go(func() { s.member.campaigns.Run(ctx, m, self.Kind) })
	m.Refresh(ctx) // its address and models are in the table now
	peers.Announce(ctx)

	<-ctx.Done()
	m.Stopping()
	s.member.stoppedAt()
	<-s.node.Stopped()
	s.drainFleet()
	return nil
}

// leaveFleet undoes openFleet. It also runs when the start fails.
func (s *server) leaveFleet() {
	if s.member.fleet != nil {
		s.member.fleet.Leave()
	}
}

// drainFleet waits for the requests that are on their way to or from other nodes, until the drain's limit.
func (s *server) drainFleet() {
	if s.member.peers == nil {
		return
	}
	limit := s.config.Load().DrainLimit
	if limit > 0 { // the last replies get at least a second to finish
		limit = max(limit-time.Since(s.member.stoppedAt()), time.Second)
	}
	s.member.peers.Settle(limit)
}

// aboutNode is the part of the node's report that does not change.
func (s *server) aboutNode(ctx context.Context) fleet.Report {
	cfg := s.config.Load()
	site := fleet.Site{URL: s.url, Listen: cfg.Listen, Advertise: cfg.Fleet.Advertise}
	site.Survey(ctx, s.shared)
	self := fleet.Report{Address: site.Address(), Version: s.Version, Kind: nodeinfo.Kind(cfg, s.machine)}
	self.HardwareID, self.Hardware = s.machine.ID(), s.machine.Name()
	s.log.Info("this is a node of a fleet", "node", s.member.name, "kind", self.Kind, "address", self.Address)
	if site.Hidden() {
		s.log.Warn("nodes on other machines cannot reach this one on loopback, and will send it no requests; set `listen` to an address that they can")
	}
	return self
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

// jobFleet returns what the job queue needs to know of the fleet, or nil without one.
func (s *server) jobFleet() *job.Fleet {
	if s.shared == nil {
		return nil
	}
	settings := s.config.Load().Fleet
	return &job.Fleet{
		Node: settings.Node, Lease: settings.Lease, Offers: s.member.info.JobOffers, Draining: s.draining, Named: s.member.fleet.Named,
		Listed: func(node string) bool { _, found := s.member.fleet.Peer(node); return found },
		Has:    func(model string) bool { _, found := s.fleetConfig().Models[model]; return found },
	}
}

func (s *server) fleetMetrics() *metrics.Fleet {
	if s.member.fleet == nil {
		return nil
	}
	return s.member.info.Metrics()
}
