package app

import (
	"context"
	"reflect"
	"slices"
	"time"

	"drayman/internal/admin/daemon"
	"drayman/internal/config"
	"drayman/internal/serve/datadir"
)

// unloadTimeout is how long the removal of a model waits for its workers to exit.
const unloadTimeout = 15 * time.Second

// modelService returns the manager that the routes use.
func (s *server) modelService() *datadir.Service {
	service := newService(s.config.Load)
	dial := service.Dial
	service.Dial = func(stateDir string) datadir.Server {
		if stateDir == s.config.Load().StateDir {
			return s
		}
		return dial(stateDir)
	}
	service.Serving = func() bool { return true }
	service.States = func() map[string]string {
		s.usage.Flush()
		status, _ := s.node.Front(0) // a node that has stopped has no states
		states := map[string]string{}
		for _, m := range status.Models {
			states[m.Name] = m.State
		}
		return states
	}
	return service
}

// withPulled adds the data folder's models as they are now, and a background server's idle limit.
// The caller holds s.applying.
func (s *server) withPulled(cfg *config.Config) *config.Config {
	s.pulledAt, s.fleetNames = s.library.Changed(), s.namesElsewhere()
	own := *cfg.WithoutPulled()
	own.Elsewhere = s.fleetNames
	all, err := datadir.WithPulled(&own)
	if err != nil {
		s.log.Warn("pulled models are served under the names that their sources give", "error", err)
	}
	if s.Background {
		return all.WithIdleLimit(daemon.IdleLimit)
	}
	return all
}

// namesElsewhere returns the sorted names and aliases of the other nodes' models.
func (s *server) namesElsewhere() []string {
	if s.member.fleet == nil {
		return nil
	}
	var names []string
	for _, n := range s.member.fleet.Status().Nodes {
		for _, m := range n.Models {
			if n.Name != s.member.name {
				names = append(append(names, m.Name), m.Aliases...)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// pulledChanged reports whether applyPulled could find something to do. The caller holds s.applying.
func (s *server) pulledChanged() bool {
	return !s.library.Changed().Equal(s.pulledAt) || !slices.Equal(s.namesElsewhere(), s.fleetNames)
}

// applyPulled applies what has been pulled, copied or removed. The caller holds s.applying.
func (s *server) applyPulled(ctx context.Context) {
	current := s.config.Load()
	next := s.withPulled(current)
	if reflect.DeepEqual(next.Models, current.Models) {
		return
	}
	s.activate(ctx, next)
	s.log.Info("the pulled models have changed", "models", len(next.Offered()))
}

// Sync implements datadir.Server.
func (s *server) Sync(ctx context.Context) ([]datadir.Claim, error) {
	s.applying.Lock()
	before := s.config.Load()
	s.applyPulled(context.WithoutCancel(ctx))
	cfg, claims := s.config.Load(), s.guestClaims()
	s.applying.Unlock()
	s.awaitRemoved(ctx, before, cfg)

	claims = append(claims, datadir.Claims(cfg)...)
	inventory, err := s.node.Inventory()
	if err != nil {
		return nil, err
	}
	backlogs := s.durable.queue.Backlogs()
	for i := range claims {
		c := &claims[i]
		facts := inventory.Models[c.Model]
		c.Requests, c.Jobs = facts.Running+facts.Waiting, backlogs[c.Model].Open
		if len(facts.Workers) == 0 {
			continue
		}
		running, _ := s.node.Running(c.Model) // a model that has just been removed needs nothing
		for _, w := range running.Workers {
			c.Loaded = slices.Concat(c.Loaded, w.Launch.Weights, datadir.PathsIn(w.Launch.Dir, w.Launch.Command))
		}
	}
	return claims, nil
}

// guestClaims counts a launch that is lent to a tool as a configured model. The caller holds s.applying.
func (s *server) guestClaims() []datadir.Claim {
	lent := *s.config.Load()
	lent.Models = map[string]config.Model{}
	for name, guest := range s.guests {
		m := guest.Resolvers[name].Model()
		m.Pulled = false
		lent.Models[name] = m
	}
	return datadir.Claims(&lent)
}

// awaitRemoved returns once the workers of the models that are gone have exited.
func (s *server) awaitRemoved(ctx context.Context, before, after *config.Config) {
	ctx, cancel := context.WithTimeout(ctx, unloadTimeout)
	defer cancel()
	for name := range before.Models {
		if _, still := after.Models[name]; !still {
			_ = s.node.AwaitExit(ctx, name) // a worker that takes longer keeps its open files even when they are deleted
		}
	}
}

// prepareList caches the estimates of the pulled models, so that the next `drayman list` need not read their headers.
func (s *server) prepareList(ctx context.Context, cfg *config.Config) {
	if pulled := slices.DeleteFunc(cfg.Offered(), func(name string) bool { return !cfg.Models[name].Pulled }); len(pulled) > 0 {
		s.modelService().Prepare(ctx, pulled)
	}
}
