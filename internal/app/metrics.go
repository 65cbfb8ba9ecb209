package app

import (
	"sync/atomic"
	"time"

	"drayman/internal/activity"
	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/metrics"
)

// meters is what /metrics needs beyond the node and the jobs.
type meters struct {
	metrics.Meters
	started  time.Time
	reloaded atomic.Pointer[time.Time]
}

func (s *server) openMeters() activity.Observers {
	s.meters.started = time.Now()
	s.meters.reloaded.Store(&s.meters.started)
	return activity.Observers{&s.meters}
}

func (s *server) metricsRoutes(own admin.Options) []api.Mount {
	return []api.Mount{own.Metrics(&s.meters.Meters, func() metrics.State {
		state := metrics.State{
			Version: s.Version, Started: s.meters.started, Reloaded: *s.meters.reloaded.Load(),
			ConfigOK: s.configError.Load() == nil, Ready: s.ready() == nil, Fleet: s.fleetMetrics(),
		}
		if pair := s.certificate.Load(); pair != nil {
			state.Expires = pair.Leaf.NotAfter
		}
		return state
	})}
}
