package app

import (
	"drayman/internal/activity"
	"drayman/internal/api"
	"drayman/internal/api/admin"
)

type meters struct{}

func (s *server) openMeters() activity.Observers { s.meters = meters{}; return nil }

func (s *server) metricsRoutes(own admin.Options) []api.Mount { return []api.Mount{own.Metrics()} }
