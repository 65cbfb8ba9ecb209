package app

import (
	"cmp"

	"drayman/internal/activity"
	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/timeline"
	"drayman/internal/web"
)

type dashboard struct{ timeline *timeline.Timeline }

func (s *server) openDashboard() activity.Observers {
	s.dashboard.timeline = timeline.New()
	return activity.Observers{s.dashboard.timeline}
}

func (s *server) dashboardRoutes(own admin.Options) []api.Mount {
	return []api.Mount{web.Mount(web.Options{
		Timeline: s.dashboard.timeline, DB: cmp.Or(s.shared, s.reader), Receipt: own.Receipt, Version: s.Version,
	})}
}
