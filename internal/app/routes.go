package app

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"drayman/internal/admin"
	"drayman/internal/admin/web"
	"drayman/internal/api"
	"drayman/internal/api/ollama"
	"drayman/internal/api/openapi"
	"drayman/internal/api/upstream"
	"drayman/internal/serve/metrics"
)

// routes returns those of the public port and of the control socket.
func (s *server) routes() (public, control api.Options) {
	d := s.durable
	own := admin.Options{Node: s.node, Queue: d.queue, Config: s.config.Load, Server: s.describe, Receipt: s.receipt, Caches: s.checkpoints}
	o := api.Options{
		Config: s.config.Load, Admitter: s.node, Models: s.modelService(), Async: d.jobs.Accept, Log: s.log,
		Ready: s.ready, Certified: s.tls.Covers, Failed: s.meters.Failed,
		Describe: func(model string) api.ModelInfo {
			m := s.node.Describe(model)
			return api.ModelInfo{Kind: m.Kind, Context: m.Context, Loaded: m.Loaded}
		},
	}
	if peers := s.member.peers; peers != nil {
		o.Fleet, o.Routes, own.Fleet, own.Announce = peers, peers.Routes(), s.member.fleet, peers.Announce
	}
	own.Models = o.Models
	o.Routes = slices.Concat(o.Routes,
		own.Routes(), own.Metrics(&s.meters.Meters, s.metricsState), upstream.Routes(s.node, admin.NotFound),
		d.jobs.Routes(), d.batches.Routes(), d.edge.Routes(), s.ollama.Routes(), openapi.Routes(),
		web.Routes(web.Options{Timeline: s.timeline, DB: cmp.Or(s.shared, s.reader), Receipt: s.receipt, Version: s.Version}),
	)
	public, control, rigs := o, o, s.rigService()
	public.Routes = slices.Concat(o.Routes, rigs.Routes(false), ollama.Root(), d.stored.Routes())
	control.Routes = slices.Concat(o.Routes, rigs.Routes(true), own.ControlRoutes(s, s.stop))
	return public, control
}

// meters is what /metrics needs beyond the node and the jobs.
type meters struct {
	metrics.Meters
	started  time.Time
	reloaded atomic.Pointer[time.Time]
}

func (s *server) metricsState() metrics.State {
	return metrics.State{
		Version: s.Version, Started: s.meters.started, Reloaded: *cmp.Or(s.meters.reloaded.Load(), &s.meters.started),
		ConfigOK: s.configError.Load() == nil, Ready: s.ready() == nil, Fleet: s.fleetMetrics(), Expires: s.tls.Expires(),
	}
}
