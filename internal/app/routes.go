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
		Ready: s.ready, Certified: s.certified, Failed: s.meters.Failed,
		Describe: func(model string) api.ModelInfo {
			m := s.node.Describe(model)
			return api.ModelInfo{Kind: m.Kind, Context: m.Context, Loaded: m.Loaded}
		},
	}
	if peers := s.member.peers; peers != nil {
		o.Fleet, o.Mounts, own.Fleet, own.Announce = peers, []api.Mount{peers.Mount()}, s.member.fleet, peers.Announce
	}
	o.Admin = admin.New(own)
	o.Mounts = append(o.Mounts,
		d.jobs.Mount(), d.batches.Mount(), d.edge.Mount(), openapi.Mount(), own.Metrics(&s.meters.Meters, s.metricsState),
		web.Mount(web.Options{Timeline: s.timeline, DB: cmp.Or(s.shared, s.reader), Receipt: s.receipt, Version: s.Version}),
		s.ollama.Mount(), admin.WithModels(o.Models, upstream.Mount(s.node, o.Admin)),
	)
	public, control, rigs := o, o, s.rigService()
	public.Mounts = slices.Concat(o.Mounts, []api.Mount{rigs.Mount(false), ollama.Root(), d.stored.Mount()})
	control.Mounts = append(o.Mounts, rigs.Mount(true), admin.SyncMount(s), own.StopMount(s.stop))
	return public, control
}

// meters is what /metrics needs beyond the node and the jobs.
type meters struct {
	metrics.Meters
	started  time.Time
	reloaded atomic.Pointer[time.Time]
}

func (s *server) metricsState() metrics.State {
	state := metrics.State{
		Version: s.Version, Started: s.meters.started, Reloaded: *cmp.Or(s.meters.reloaded.Load(), &s.meters.started),
		ConfigOK: s.configError.Load() == nil, Ready: s.ready() == nil, Fleet: s.fleetMetrics(),
	}
	if pair := s.certificate.Load(); pair != nil {
		state.Expires = pair.Leaf.NotAfter
	}
	return state
}
