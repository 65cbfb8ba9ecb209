package nodeinfo

import (
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/serve/sched"
)

// JobOffers tells the job queue, for each model, whether this node can run it and how soon.
func (r Reporter) JobOffers() map[string]job.Offer {
	inv, err := r.Node.Inventory()
	if err != nil {
		return nil
	}
	cfg, offers := r.Config(), map[string]job.Offer{}
	for name, m := range inv.Models {
		ready := 0
		for _, w := range m.Workers {
			if w.State == sched.Serving || w.State == sched.Frozen {
				ready++
			}
		}
		loading := ready == 0 && (m.State == string(sched.Loading) || m.State == string(sched.Waking) || m.State == node.Preparing)
		offers[name] = job.Offer{
			Trouble: unavailable(m), Loaded: ready > 0 || loading, Loading: loading, Fits: ready > 0 || loading || fitsWithoutEviction(cfg, inv, m),
			Busy: m.Running+m.Waiting > 0, Width: max(m.Slots, 1) * max(ready, 1), Run: m.Run, Load: m.Load, Kind: m.Kind,
		}
	}
	return offers
}

// unavailable returns why a model cannot be loaded now, or "". A failure no longer counts once its back-off has ended.
func unavailable(m node.ModelFacts) reason.Code {
	switch {
	case m.Unavailable != nil:
		return reason.ModelUnavailable
	case m.Barred():
		return m.Reason.Code
	}
	return ""
}

// fitsWithoutEviction reports whether a model could be loaded or woken without evicting another.
func fitsWithoutEviction(cfg *config.Config, inv node.Inventory, m node.ModelFacts) bool {
	for _, p := range inv.Pools {
		for _, w := range m.Workers {
			p.Reserved -= w.Memory[p.Name]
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
