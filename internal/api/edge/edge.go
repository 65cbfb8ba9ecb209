// Package edge speaks edge-scheduler-v2, the HTTP contract of a family of appliances.
//
// Each of its tasks is turned into calls on drayman's own inference routes, so any engine that serves a
// route can fill the role. Its tasks, classes and defaults are the table in table.go; the scheduler knows
// nothing of them.
package edge

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
	"drayman/internal/serve/node"
	"drayman/internal/sys/host"
)

// jobKind is stored.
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
	// logitModels has the rerankers that have given a score outside 0 to 1, each with the configuration of that time.
	logitModels sync.Map

	mu       sync.Mutex
	revision revisions
	load     host.Load
}

type object = map[string]any

// New also teaches the queue to run the contract's tasks.
func New(o Options) *Service {
	s := &Service{Options: o}
	o.Queue.Handle(jobKind, job.Kind{Run: s.runJob, Hurried: true, Suspends: true})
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

// Mount returns the routes, which lie at the root.
func (s *Service) Mount() api.Mount {
	return api.Mount{
		Paths: []string{"/kb", "/jobs", "/events", "/infer", "/admit", "/models", "/capacity", "/benchmark", "/ready", "/healthz", "/admin"},
		Open:  []string{"/healthz"}, Admin: []string{"/admin"},
		Serve: s.serve, Error: errorReply,
	}
}

func (s *Service) serve(x *api.Exchange) error {
	t := s.table(x.Config)
	only := func(method string, handle func() error) error {
		if err := x.Allow(method); err != nil {
			return err
		}
		return handle()
	}
	first, rest, _ := strings.Cut(x.Path[1:], "/")
	name, async := strings.CutSuffix(rest, ":async")
	switch {
	case first == "kb" && strings.HasPrefix(name, "tasks/"):
		return only(http.MethodPost, func() error { return s.submit(x, t, strings.TrimPrefix(name, "tasks/"), async) })
	case first == "infer" && name != "":
		return only(http.MethodPost, func() error { return s.infer(x, t, name, async) })
	case first == "admit" && rest != "":
		return s.admit(x, t, rest)
	case first == "jobs":
		return s.jobs(x, t, rest)
	case x.Path == "/events":
		return s.events(x)
	case first == "models":
		return only(http.MethodGet, func() error { return s.models(x, t, rest) })
	case x.Path == "/capacity":
		return only(http.MethodGet, func() error { return s.capacity(x, t) })
	case x.Path == "/benchmark/contract":
		return only(http.MethodGet, func() error { return s.contract(x, t) })
	case x.Path == "/ready":
		return only(http.MethodGet, func() error { return s.ready(x, t) })
	case x.Path == "/healthz":
		return only(http.MethodGet, func() error { return x.JSON(http.StatusOK, object{"status": "ok"}) })
	case x.Path == "/admin/unquarantine/accelerator":
		return only(http.MethodPost, func() error {
			if err := s.Node.Forgive(); err != nil {
				return err
			}
			return x.JSON(http.StatusOK, object{"status": "ok"})
		})
	}
	return reason.New(reason.UnknownRoute, "there is no route %.200q; GET /benchmark/contract lists the routes and the tasks", x.Path)
}
