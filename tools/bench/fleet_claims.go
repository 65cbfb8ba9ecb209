package main

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/job"
	"drayman/internal/store"
	"drayman/internal/store/pgtest"
	"drayman/internal/sys/sleep"
)

const (
	claimWarmUp  = 2 * time.Second
	claimStep    = 6 * time.Second
	mostClaimers = 32
	claimPayload = 1000
)

// claimRun is one step. Each of its jobs is claimed, read and ended, and takes no time in between.
type claimRun struct {
	Slots    int     `json:"slots"` // of each claimer, and so about the most jobs in one claim
	Claimers int     `json:"claimers"`
	Backlog  int     `json:"backlog"`
	Rate     float64 `json:"jobs_a_second"`
	// These are shares of all cores.
	DatabaseCPU float64 `json:"database_cpu"`
	ClaimersCPU float64 `json:"claimers_cpu"`
	DeadRows    int     `json:"dead_rows"`
}

// fleetClaims runs the nodes' own queues in this process, without HTTP or workers, so that the database
// gets as much of the machine as it can use. All steps share one table, and the dead rows that they leave.
func (h *harness) fleetClaims(ctx context.Context) error {
	return h.withPostgres(func(postgres *pgtest.Server) error {
		url, db, err := freshDatabase(postgres)
		if err != nil {
			return err
		}
		defer db.Close()
		var runs []claimRun
		for _, slots := range []int{1, 32} {
			// It goes on until two doublings in a row have each added less than a tenth.
			for claimers, best, flat := 1, 0.0, 0; claimers <= mostClaimers && flat < 2; claimers *= 2 {
				run := claimRun{Slots: slots, Claimers: claimers, Backlog: cmp.Or(h.samples, backlog)}
				if err := claimAway(ctx, url, db, &run); err != nil {
					return err
				}
				h.say("%d claimers of %d slots: %.0f jobs a second", claimers, slots, run.Rate)
				flat++
				if run.Rate > 1.1*best {
					flat = 0
				}
				runs, best = append(runs, run), max(best, run.Rate)
			}
		}
		return h.keepOwn(runs)
	}, "max_connections=400")
}

// idleScheduler is never asked for a turn: the jobs do no work.
type idleScheduler struct{ ticket.Admitter }

func (idleScheduler) Forecast(ticket.Ask) (ticket.Forecast, error) { return ticket.Forecast{}, nil }

// startClaimer returns a queue that runs until ctx ends. One without slots only stores jobs.
func startClaimer(ctx context.Context, running *sync.WaitGroup, url, name string, slots int) (*job.Queue, error) {
	cfg, err := config.Parse("claims.yaml", []byte("jobs: {min_free: 0B}"))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	db, err := store.Connect(url, "")
	if err != nil {
		return nil, err
	}
	offers := map[string]job.Offer{"m": {Loaded: true, Width: slots}}
	q, err := job.Open(ctx, job.Options{
		Reader: db, Dir: dir, Config: func() *config.Config { return cfg }, Scheduler: idleScheduler{}, Explain: api.Explain,
		Stopped: ctx.Done(), Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Fleet: &job.Fleet{
			Node: name, Lease: 15 * time.Second, Offers: func() map[string]job.Offer { return offers },
			Draining: func() bool { return slots == 0 }, Named: func() bool { return true }, Listed: func(string) bool { return true },
		},
	})
	if err != nil {
		return nil, err
	}
	q.Handle("echo", job.Kind{Run: func(_ context.Context, _ job.Job, input []byte, _ ticket.Admitter) (job.Output, error) {
		return job.Output{Body: input}, nil
	}})
	running.Go(func() {
		_ = q.Run(ctx) // it never fails
		db.Close()
		os.RemoveAll(dir)
	})
	return q, nil
}

const countState = "SELECT coalesce(sum(n), 0) FROM job_counts WHERE state = $1"

func refill(ctx context.Context, url string, db *sql.DB, backlog int) error {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer func() { stop(); running.Wait() }()
	q, err := startClaimer(ctx, &running, url, "filler", 0)
	if err != nil {
		return err
	}
	// A class that is not preemptible shows its scheduler one job beyond the slots, and not 32.
	spec := job.Spec{Kind: "echo", Ask: ticket.Ask{Model: "m", Class: config.Interactive}, Input: bytes.Repeat([]byte("a"), claimPayload), Keep: time.Hour}
	var waiting int
	for err = db.QueryRowContext(ctx, countState, "waiting").Scan(&waiting); err == nil && waiting < backlog; waiting += 1000 {
		_, err = q.Store(slices.Repeat([]job.Spec{spec}, min(backlog-waiting, 1000))...)
	}
	return err
}

func claimAway(ctx context.Context, url string, db *sql.DB, run *claimRun) error {
	if err := refill(ctx, url, db, run.Backlog); err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, time.Minute)
	var running sync.WaitGroup
	defer func() { stop(); running.Wait() }()
	for i := range run.Claimers {
		q, err := startClaimer(ctx, &running, url, fmt.Sprint("claimer", i), run.Slots)
		if err != nil {
			return err
		}
		for q.Backlogs()["m"].Open == 0 && ctx.Err() == nil { // its connections are costly to open
			sleep.For(ctx, time.Millisecond)
		}
	}
	// A smaller backlog gets less time, so that it lasts.
	share := min(float64(run.Backlog)/backlog, 1)
	sleep.For(ctx, time.Duration(share*float64(claimWarmUp)))
	before, err := readClaims(ctx, db)
	if err != nil {
		return err
	}
	sleep.For(ctx, time.Duration(share*float64(claimStep)))
	after, err := readClaims(ctx, db)
	if err != nil {
		return err
	} else if after.waiting == 0 {
		return fmt.Errorf("%d jobs did not last; give --samples more", run.Backlog)
	}
	seconds := after.at.Sub(before.at).Seconds()
	cores := seconds * float64(runtime.NumCPU())
	run.Rate, run.DatabaseCPU, run.ClaimersCPU = float64(after.done-before.done)/seconds, (after.database-before.database)/cores, (after.own-before.own)/cores
	return db.QueryRowContext(ctx, "SELECT n_dead_tup FROM pg_stat_user_tables WHERE relname = 'jobs'").Scan(&run.DeadRows)
}

type claimsReading struct {
	at            time.Time
	done, waiting int
	database, own float64 // seconds of CPU
}

func readClaims(ctx context.Context, db *sql.DB) (r claimsReading, err error) {
	var backend int
	err = db.QueryRowContext(ctx, "SELECT ("+countState+"), (SELECT coalesce(sum(n), 0) FROM job_counts WHERE state = 'waiting'), pg_backend_pid()", "done").
		Scan(&r.done, &r.waiting, &backend)
	r.at = time.Now()
	_, r.own, _ = processTimes(os.Getpid())
	postmaster, _, _ := processTimes(backend)
	_, own, reaped := processTimes(postmaster)
	r.database = own + reaped
	processes, _ := os.ReadDir("/proc") // Linux only
	for _, p := range processes {
		pid, _ := strconv.Atoi(p.Name())
		if parent, own, _ := processTimes(pid); parent == postmaster {
			r.database += own
		}
	}
	return r, err
}

// processTimes returns a process's parent, and the seconds of CPU that it and its ended children have had.
func processTimes(pid int) (parent int, own, reaped float64) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // it may have ended
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 15 {
		return 0, 0, 0
	}
	n := func(i int) float64 { v, _ := strconv.ParseFloat(fields[i], 64); return v }
	const ticks = 100
	return int(n(1)), (n(11) + n(12)) / ticks, (n(13) + n(14)) / ticks
}

func judgeClaims(results []result) (verdicts []verdict) {
	const figure, target = "Jobs a second at which the database is the limit", "measured"
	runs := ownSamples[[]claimRun](results)
	if len(runs) == 0 {
		return []verdict{unmeasured(figure, "no samples", target)}
	}
	for _, slots := range []int{runs[0].Slots, runs[len(runs)-1].Slots} {
		series := slices.DeleteFunc(slices.Clone(runs), func(r claimRun) bool { return r.Slots != slots })
		peak := slices.MaxFunc(series, func(a, b claimRun) int { return cmp.Compare(a.Rate, b.Rate) })
		flattened := len(series) > 1 && series[len(series)-1].Rate <= 1.1*series[len(series)-2].Rate
		verdicts = append(verdicts, judged(fmt.Sprintf("%s, with slots: %d", figure, slots),
			fmt.Sprintf("%.0f (claimers: %d; PostgreSQL has %.0f%% of the cores, the claimers %.0f%%)", peak.Rate, peak.Claimers, 100*peak.DatabaseCPU, 100*peak.ClaimersCPU),
			"measured until it flattens", flattened))
	}
	return verdicts
}

func claimsTable(results []result) table {
	t := table{{"Slots a claimer", "Claimers", "Backlog", "Jobs a second", "PostgreSQL's CPU", "Claimers' CPU", "Dead rows"}}
	for _, r := range ownSamples[[]claimRun](results) {
		t = append(t, []string{
			fmt.Sprint(r.Slots), fmt.Sprint(r.Claimers), fmt.Sprint(r.Backlog), fmt.Sprintf("%.0f", r.Rate),
			fmt.Sprintf("%.0f%%", 100*r.DatabaseCPU), fmt.Sprintf("%.0f%%", 100*r.ClaimersCPU), fmt.Sprint(r.DeadRows),
		})
	}
	return t
}
