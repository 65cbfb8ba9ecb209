package app

import (
	"context"
	"database/sql"
	"net/http"
	"path/filepath"
	"slices"

	"drayman/internal/api"
	"drayman/internal/api/admin"
	"drayman/internal/api/batch"
	"drayman/internal/api/edge"
	"drayman/internal/api/jobs"
	"drayman/internal/job"
)

// durable is the work that outlives a run, and the routes that lead to it.
type durable struct {
	queue   *job.Queue
	jobs    *jobs.Routes
	batches *batch.Service
	edge    *edge.Service
}

func (s *server) openDurable(ctx context.Context, db, reader *sql.DB, stateDir string) (d durable, err error) {
	d.queue, err = job.Open(ctx, job.Options{
		DB: db, Reader: reader, Dir: stateDir, Config: s.config.Load, Scheduler: s.node, Explain: api.Explain, Stopped: s.node.Stopped(), Log: s.log,
	})
	if err != nil {
		return d, err
	}
	d.jobs = jobs.New(d.queue, s.config.Load)
	d.edge = edge.New(edge.Options{Config: s.config.Load, Node: s.node, Queue: d.queue, Host: s.machine.Host})
	d.batches, err = batch.New(ctx, batch.Options{
		DB: db, Reader: reader, Dir: filepath.Join(stateDir, "files"), Queue: d.queue, Config: s.config.Load, Log: s.log,
	})
	return d, err
}

// handlers returns the routes of the public port and of the control socket.
func (s *server) handlers() (public, control http.Handler) {
	d := s.durable
	own := admin.Options{Node: s.node, Queue: d.queue, Config: s.config.Load, Server: s.describe, Receipt: s.receipt}
	o := api.Options{
		Config: s.config.Load, Admitter: s.node, Admin: admin.New(own), Async: d.jobs.Accept, Log: s.log,
		Mounts:   []api.Mount{d.jobs.Mount(), d.batches.Mount(), d.edge.Mount(), own.Metrics()},
		Describe: func(model string) api.ModelInfo { return api.ModelInfo(s.node.Describe(model)) },
	}
	rigs, trusted := s.lender(), o
	o.Mounts, trusted.Mounts = append(slices.Clone(o.Mounts), rigs.Mount(false)), append(trusted.Mounts, rigs.Mount(true))
	return api.New(o), api.NewControl(trusted)
}
