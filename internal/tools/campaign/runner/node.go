package runner

import (
	"context"
	"sync/atomic"
	"time"

	"drayman/internal/config"
	"drayman/internal/fleet"
	"drayman/internal/serve/hardware"
	"drayman/internal/tools/campaign"
	checks "drayman/internal/tools/campaign/fleet"
	"drayman/internal/tools/campaign/screen"
)

// engineRecheck is how often a node without an engine looks for one.
const engineRecheck = 5 * time.Second

// Node runs the checks of the campaigns that target a fleet, on one of its nodes.
type Node struct {
	Machine    *hardware.Machine
	Config     func() *config.Config
	ConfigPath string

	capacity atomic.Pointer[capacity]
}

// capacity is what a node can give to checks, under one configuration.
type capacity struct {
	cfg     *config.Config
	at      time.Time
	machine *screen.Machine
	problem string // why it can run none
}

// Room returns the memory and the cards that the node can give to checks. Asking the engine for its cards takes a
// while, so until Run has done that, Room answers with the cards that the host reports.
func (n *Node) Room() fleet.Room {
	if n.capacity.Load() == nil {
		n.capacity.CompareAndSwap(nil, &capacity{machine: forScreening(n.Machine, n.Config(), n.Machine.HostDevices())})
	}
	c := n.capacity.Load()
	return fleet.Room{Budget: c.machine.Budget, GPUs: c.machine.GPUs, Unified: c.machine.Unified, Problem: c.problem}
}

// Run takes checks from the fleet's database and runs them, until ctx ends.
func (n *Node) Run(ctx context.Context, member *fleet.Member, kind string) {
	settings := member.Options
	checks.Worker{
		Checker: campaign.Checker{Node: settings.Name, Kind: kind, Lease: settings.Lease},
		Store:   campaign.Store{DB: settings.DB}, Log: settings.Log, Draining: member.Draining, Able: n.canCheck, Check: n.checkInProcess,
	}.Run(ctx)
}

// canCheck reports whether the node has an engine. It looks again after a reload, and regularly while there is none.
func (n *Node) canCheck(ctx context.Context) bool {
	cfg, c := n.Config(), n.capacity.Load()
	if c == nil || c.cfg != cfg || c.problem != "" && time.Since(c.at) > engineRecheck {
		c = &capacity{cfg: cfg, at: time.Now(), machine: forScreening(n.Machine, cfg, usableDevices(ctx, n.Machine, cfg))}
		if _, _, err := findEngine(cfg); err != nil {
			c.problem = "it has no llama-server; run `drayman engine install` there"
		}
		n.capacity.Store(c)
	}
	return c.problem == ""
}
