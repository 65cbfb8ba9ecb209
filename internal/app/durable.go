package app

import (
	"cmp"
	"context"
	"path/filepath"

	"drayman/internal/api"
	"drayman/internal/api/batch"
	"drayman/internal/api/edge"
	"drayman/internal/api/jobs"
	"drayman/internal/api/stored"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/job"
)

// durable is the work that outlives a run, and the routes that lead to it.
type durable struct {
	queue   *job.Queue
	jobs    *jobs.Service
	batches *batch.Service
	edge    *edge.Service
	stored  *stored.Service
}

func (s *server) openDurable(ctx context.Context, stateDir string) (d durable, err error) {
	d.queue, err = job.Open(ctx, job.Options{
		DB: s.db, Reader: cmp.Or(s.shared, s.reader), Fleet: s.jobFleet(), Dir: stateDir,
		Config: s.config.Load, Scheduler: s.node, Explain: api.Explain, Probe: jobs.Probe(s.config.Load),
		Unload: s.node.Unload, Hold: datadir.Hold, Stopped: s.node.Stopped(), Log: s.log,
	})
	if err != nil {
		return d, err
	}
	d.jobs = jobs.New(d.queue, s.config.Load)
	d.stored = stored.New(stored.Options{
		DB: cmp.Or(s.shared, s.db), Reader: cmp.Or(s.shared, s.reader), Shared: s.shared != nil,
		Queue: d.queue, Config: s.config.Load, Log: s.log,
	})
	d.jobs.Do = d.stored.Do
	d.edge = edge.New(edge.Options{Config: s.config.Load, Node: s.node, Queue: d.queue, Host: s.machine.Host})
	d.batches, err = batch.New(ctx, batch.Options{
		DB: cmp.Or(s.shared, s.db), Reader: cmp.Or(s.shared, s.reader), Dir: filepath.Join(stateDir, "files"),
		Queue: d.queue, Config: s.fleetConfig, Log: s.log,
	})
	d.jobs.Batches = d.batches
	return d, err
}
