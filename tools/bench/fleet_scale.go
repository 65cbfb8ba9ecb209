package main

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"drayman/internal/store/pgtest"
	"drayman/internal/sys/sleep"
	"drayman/internal/test/testkit/scripted"
	"drayman/internal/tools/bench"
)

// A job is as long as a short completion. Much shorter ones would measure the cores that the eight nodes,
// their workers and the database have to share.
const (
	scaleJobs    = 2000
	scaleJobTime = 250 * time.Millisecond
	scaleSlots   = 4
	scaleClients = 16
)

// scaleRun is one backlog, from its first submission to its last stored result.
type scaleRun struct {
	Nodes   int     `json:"nodes"`
	Jobs    int     `json:"jobs"`
	JobMs   float64 `json:"job_ms"`
	Slots   int     `json:"slots"`
	Seconds float64 `json:"seconds"`
	Shares  []int   `json:"jobs_by_node"`
}

func (h *harness) fleetScale(ctx context.Context) error {
	return h.withPostgres(func(postgres *pgtest.Server) error {
		var runs []scaleRun
		for _, nodes := range []int{1, 8} {
			run := scaleRun{Nodes: nodes, Jobs: cmp.Or(h.samples, scaleJobs), JobMs: bench.Ms(scaleJobTime), Slots: scaleSlots}
			h.say("%d jobs, nodes: %d", run.Jobs, nodes)
			if err := h.workOff(ctx, postgres, &run); err != nil {
				return err
			}
			runs = append(runs, run)
		}
		return h.keepOwn(runs)
	})
}

func (h *harness) workOff(ctx context.Context, postgres *pgtest.Server, run *scaleRun) error {
	ctx, cancel := context.WithTimeoutCause(ctx, h.limit, errLimit)
	defer cancel()
	url, db, err := freshDatabase(postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	var nodes []*server
	for i := range run.Nodes {
		worker := httptest.NewServer(scripted.New(scripted.Script{Delay: scaleJobTime}))
		defer worker.Close()
		s, err := h.fleetNode(ctx, fmt.Sprint("node", i), url, object{"sleeper": object{"url": worker.URL, "slots": scaleSlots}}, "/health")
		if err != nil {
			return err
		}
		defer s.stop()
		nodes = append(nodes, s)
	}
	if err := awaitCount(ctx, db, "SELECT count(*) FROM job_leases", run.Nodes); err != nil {
		return err
	}

	began, body := time.Now(), jobBody("sleeper", user("Hello"))
	var sent atomic.Int64
	var clients errgroup.Group
	for i := range scaleClients {
		clients.Go(func() (err error) {
			for err == nil && sent.Add(1) <= int64(run.Jobs) {
				_, err = nodes[i%len(nodes)].submit(ctx, body)
			}
			return err
		})
	}
	if err := clients.Wait(); err != nil {
		return err
	}
	if err := awaitCount(ctx, db, "SELECT coalesce(sum(n), 0) FROM job_counts WHERE state IN ('waiting', 'claimed')", 0); err != nil {
		return err
	}
	run.Seconds = time.Since(began).Seconds()

	total := 0
	for _, s := range nodes {
		var n int
		if err := db.QueryRowContext(ctx, "SELECT count(*) FROM jobs WHERE status = 'done' AND node = $1", s.Server).Scan(&n); err != nil {
			return err
		}
		run.Shares, total = append(run.Shares, n), total+n
	}
	if total != run.Jobs {
		return fmt.Errorf("%d of %d jobs are done; see %s", total, run.Jobs, nodes[0].log)
	}
	return nil
}

func awaitCount(ctx context.Context, db *sql.DB, query string, want int) error {
	for {
		var n int
		if err := db.QueryRowContext(ctx, query).Scan(&n); err != nil || n == want {
			return cmp.Or(context.Cause(ctx), err)
		}
		sleep.For(ctx, 20*time.Millisecond)
	}
}

func judgeScale(results []result) []verdict {
	const figure, target = "Speed of eight nodes over one, on a backlog", "at least 7x"
	runs := ownSamples[[]scaleRun](results)
	if len(runs) != 2 {
		return []verdict{unmeasured(figure, "no samples", target)}
	}
	one, ratio := runs[0], runs[0].Seconds/runs[1].Seconds
	return []verdict{judged(figure, fmt.Sprintf("%.2fx (%d jobs that sleep for %s, %d slots a node)", ratio, one.Jobs, duration(one.JobMs), one.Slots), target, ratio >= 7)}
}

func scaleTable(results []result) table {
	t := table{{"Nodes", "First submission to last result", "Jobs a second", "Slots in use", "Fewest and most jobs on a node"}}
	for _, r := range ownSamples[[]scaleRun](results) {
		rate := float64(r.Jobs) / r.Seconds
		t = append(t, []string{
			fmt.Sprint(r.Nodes), duration(r.Seconds * 1000), fmt.Sprintf("%.0f", rate),
			fmt.Sprintf("%.0f%%", rate*r.JobMs/10/float64(r.Nodes*r.Slots)), fmt.Sprintf("%d, %d", slices.Min(r.Shares), slices.Max(r.Shares)),
		})
	}
	return t
}
