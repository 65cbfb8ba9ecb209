package app

import (
	"net/http"
	"slices"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/api/openapi"
)

// handlers returns the routes of the public port and of the control socket.
func (s *server) handlers() (public, control http.Handler) {
	open, trusted := s.routes()
	return withRoot(open), api.NewControl(trusted)
}

func (s *server) routes() (public, control api.Options) {
	d := s.durable
	own := admin.Options{Node: s.node, Queue: d.queue, Config: s.config.Load, Server: s.describe, Receipt: s.receipt}
	o := api.Options{
		Config: s.config.Load, Admitter: s.node, Async: d.jobs.Accept, Log: s.log,
		Ready: s.ready, Certified: s.certified, Failed: s.meters.Failed,
		Describe: func(model string) api.ModelInfo { return api.ModelInfo(s.node.Describe(model)) },
	}
	fleet := s.fleetRoutes(&o, &own)
	o.Admin = admin.New(own)
	o.Mounts = slices.Concat(
		[]api.Mount{d.jobs.Mount(), d.batches.Mount(), d.edge.Mount(), s.ollama.Mount(), openapi.Mount()},
		fleet, s.metricsRoutes(own), s.dashboardRoutes(own), s.upstreamRoutes(o.Admin),
	)
	rigs, trusted := s.lender(), o
	o.Mounts, trusted.Mounts = append(slices.Clone(o.Mounts), rigs.Mount(false)), append(trusted.Mounts, rigs.Mount(true))
	return o, trusted
}
