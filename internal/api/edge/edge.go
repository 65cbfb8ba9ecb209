// Package edge implements edge-scheduler-v2, an HTTP API that a family of
// appliances uses. The comments here call that API "the contract".
//
// Each of its tasks becomes one or more calls on drayman's own inference
// routes, so any engine that serves the route can run the task. The tasks,
// classes and defaults are defined in table.go; the scheduler knows nothing
// about them.
package edge

import (
	"net/http"
	"sync"
	"sync/atomic"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/sys/host"
)

// jobKind names this package's jobs in the database, so it must not change.
const jobKind = "edge"

// Node is what the contract needs of the scheduler.
type Node interface {
	job.Scheduler
	Inventory() (node.Inventory, error)
	Forgive() error
}

// Options are what the routes need.
type Options struct {
	Config func() *config.Config
	Node   Node
	Queue  *job.Queue
	Host   *host.Host
}

// Service serves the contract.
type Service struct {
	Options
	latest      atomic.Pointer[table]
	generations atomic.Int64
	// logitModels holds the rerankers that have returned a score outside 0 to 1.
	// Each maps to the configuration in force then, so a reload resets it.
	logitModels sync.Map

	mu       sync.Mutex
	revision revisions
	load     host.Load
}

type object = map[string]any

// New returns the service, and registers it with the queue as the runner of the contract's tasks.
func New(o Options) *Service {
	s := &Service{Options: o}
	o.Queue.Handle(jobKind, job.Kind{Run: s.runJob, FailFast: true, Suspends: true})
	return s
}

func (s *Service) table(cfg *config.Config) *table {
	t := s.latest.Load()
	if t == nil || t.cfg != cfg {
		t = newTable(cfg)
		s.latest.Store(t)
	}
	return t
}

// Routes returns the contract's routes, which have no common prefix.
func (s *Service) Routes() []api.Route {
	ok := func(x *api.Exchange) error { return x.JSON(http.StatusOK, object{"status": "ok"}) }
	notFound := api.NotFound("GET /benchmark/contract lists the routes and the tasks")
	routes := []api.Route{
		{Pattern: "POST /kb/tasks/{task...}", Serve: s.submit},
		{Pattern: "POST /infer/{model...}", Serve: s.infer},
		{Pattern: "GET /admit/{model...}", Serve: s.admit},
		{Pattern: "POST /admit/{model...}", Serve: s.admit},
		{Pattern: "GET /jobs", Serve: s.listJobs},
		{Pattern: "/jobs/{job...}", Serve: s.job},
		{Pattern: "GET /events", Serve: s.events},
		{Pattern: "GET /models", Serve: s.models},
		{Pattern: "GET /models/{model...}", Serve: s.models},
		{Pattern: "GET /capacity", Serve: s.capacity},
		{Pattern: "GET /benchmark/contract", Serve: s.contract},
		{Pattern: "GET /ready", Serve: s.ready},
		{Pattern: "GET /healthz", Access: api.NoKey, Serve: ok},
		{Pattern: "POST /admin/unquarantine/accelerator", Access: api.AdminKey, Serve: func(x *api.Exchange) error {
			if err := s.Node.Forgive(); err != nil {
				return err
			}
			return ok(x)
		}},
		{Pattern: "/healthz/", Access: api.NoKey, Serve: notFound},
		{Pattern: "/admin/", Access: api.AdminKey, Serve: notFound},
	}
	for _, path := range []string{"/kb/", "/kb/tasks", "/infer", "/admit", "/events/", "/capacity/", "/benchmark/", "/ready/"} {
		routes = append(routes, api.Route{Pattern: path, Serve: notFound})
	}
	for i := range routes {
		routes[i].Error = errorReply
	}
	return routes
}
