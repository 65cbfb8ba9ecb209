package app

import (
	"drayman/internal/activity"
	"drayman/internal/api"
	"drayman/internal/api/admin"
)

type dashboard struct{}

func (s *server) openDashboard() activity.Observers { s.dashboard = dashboard{}; return nil }

func (s *server) dashboardRoutes(admin.Options) []api.Mount { return nil }
