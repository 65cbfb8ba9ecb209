package app

import (
	"context"
	"os"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/config"
	"drayman/internal/fleet"
)

// member is this node's part in a fleet.
type member struct {
	name string // the same for the whole run, whatever is reloaded
}

func (s *server) openFleet(_ context.Context, cfg *config.Config) error {
	hostname, _ := os.Hostname() // NodeName copes without
	cfg.Fleet.Node = cfg.NodeName(hostname)
	s.member = member{name: cfg.Fleet.Node}
	return nil
}

func (s *server) runFleet(context.Context) error { return nil }

func (s *server) fleetRoutes(*api.Options, *admin.Options) []api.Mount { return nil }

// draining reports whether this node is to take no new work from the fleet.
func (s *server) draining() bool { return false }

// holders returns, from memory, the other nodes that are alive, are not drained, and serve the model.
func (s *server) holders(string) []fleet.Holder { return nil }

// fleetConfig is the configuration with every node's models in it, those of stopped nodes too. It is for
// accepting work that another node may do; s.config has the models that this node can run. In a route,
// Exchange.FleetConfig is the same.
func (s *server) fleetConfig() *config.Config { return s.config.Load() }
