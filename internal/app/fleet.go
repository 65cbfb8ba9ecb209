package app

import (
	"context"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/config"
)

type member struct{}

func (s *server) openFleet(context.Context, *config.Config) error { s.member = member{}; return nil }

func (s *server) runFleet(context.Context) error { return nil }

func (s *server) fleetRoutes(*api.Options, *admin.Options) []api.Mount { return nil }

// draining reports whether this node is to take no new work from the fleet.
func (s *server) draining() bool { return false }
