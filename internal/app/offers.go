package app

import (
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
)

// jobFleet is the queue's place in the fleet, and nil without one.
func (s *server) jobFleet() *job.Fleet {
	if s.shared == nil {
		return nil
	}
	settings := s.config.Load().Fleet
	return &job.Fleet{
		Node: settings.Node, Lease: settings.Lease, Offers: s.offers, Draining: s.draining, Named: s.member.fleet.Named,
		Listed: func(node string) bool { _, found := s.member.fleet.Peer(node); return found },
		Has:    func(model string) bool { _, found := s.fleetConfig().Models[model]; return found },
	}
}

// offers tells the queue what this node can do for each model.
func (s *server) offers() map[string]job.Offer {
	inv, err := s.node.Inventory()
	if err != nil {
		return nil
	}
	cfg, offers := s.config.Load(), map[string]job.Offer{}
	for name, m := range inv.Models {
		ready := 0
		for _, w := range m.Workers {
			if w.State == sched.Serving || w.State == sched.Frozen {
				ready++
			}
		}
		loading := ready == 0 && (m.State == string(sched.Loading) || m.State == string(sched.Waking) || m.State == node.Preparing)
		offers[name] = job.Offer{
			Trouble: trouble(m), Loaded: ready > 0 || loading, Loading: loading, Fits: ready > 0 || loading || fitsBeside(cfg, inv, m),
			Busy: m.Running+m.Waiting > 0, Width: max(m.Slots, 1) * max(ready, 1), Run: m.Run, Load: m.Load, Kind: m.Kind,
		}
	}
	return offers
}

// trouble is why a model cannot be loaded now. A failure whose back-off is over is none.
func trouble(m node.ModelFacts) reason.Code {
	switch {
	case m.Unavailable != nil:
		return reason.ModelUnavailable
	case m.Barred():
		return m.Reason.Code
	}
	return ""
}

// fitsBeside reports whether a model could be loaded or woken without evicting another.
func fitsBeside(cfg *config.Config, inv node.Inventory, m node.ModelFacts) bool {
	for _, p := range inv.Pools {
		for _, own := range m.Workers {
			p.Reserved -= own.Memory[p.Name]
		}
		// A model whose size is not known yet is sure to fit only on an empty machine.
		if m.Memory[p.Name] > p.Budget-p.Reserved || m.Memory == nil && p.Reserved > 0 {
			return false
		}
	}
	for lease := range cfg.Models[m.Name].Leases {
		for name, other := range inv.Models {
			if _, shares := cfg.Models[name].Leases[lease]; shares && name != m.Name && cfg.Leases[lease].Exclusive && len(other.Workers) > 0 {
				return false
			}
		}
	}
	return true
}
