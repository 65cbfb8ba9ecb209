package job

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/store"
	"drayman/internal/store/pgtest"
)

const (
	patience   = 30 * time.Second
	probeInput = "probe"
)

// slots is a scheduler with one slot, which it gives out in the order of admission.
type slots struct {
	mu       sync.Mutex
	last     chan struct{}
	admitted atomic.Int64
	deadline atomic.Int64 // of the latest request
	refuse   func() error // if set, an error from it refuses the request
}

type slot struct {
	ticket.Ticket
	turns chan ticket.Turn
	done  chan struct{}
}

func (s *slots) Forecast(ask ticket.Ask) (ticket.Forecast, error) {
	if ask.Model != "" && ask.Model != "m" {
		return ticket.Forecast{}, reason.New(reason.UnknownModel, "there is only m")
	}
	return ticket.Forecast{ETA: time.Second, Run: time.Second, Width: 1}, nil
}

func (s *slots) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refuse != nil {
		if err := s.refuse(); err != nil {
			return nil, err
		}
	}
	s.admitted.Add(1)
	s.deadline.Store(int64(ask.Deadline))
	t, before, after := &slot{turns: make(chan ticket.Turn, 1), done: make(chan struct{})}, s.last, make(chan struct{})
	s.last = after
	go func() {
		if before != nil {
			<-before
		}
		t.turns <- ticket.Turn{}
		<-t.done
		close(after)
	}()
	return t, nil
}

func (t *slot) Turns() <-chan ticket.Turn { return t.turns }
func (t *slot) Close(ticket.Result)       { close(t.done) }
func (t *slot) Outlook() ticket.Outlook   { return ticket.Outlook{ETA: time.Second} }

type workFunc = func(ctx context.Context, input string) (string, error)

type runFunc = func(context.Context, Job, []byte, ticket.Admitter) (Output, error)

// rig is a queue whose jobs do what work says with their input.
type rig struct {
	*testing.T
	*Queue
	dir    string
	cfg    *config.Config
	slots  *slots
	work   workFunc
	wrap   func(runFunc) runFunc
	stop   func()
	unload func(context.Context, string) error
	drains bool // at a stop, its scheduler waits for ever for the jobs that run

	// These are for a node of a fleet.
	url, name string
	lease     time.Duration
	offered   atomic.Pointer[map[string]Offer]
	drained   atomic.Bool
}

// opener starts a queue on one of the databases.
type opener func(workFunc) *rig

// onBoth runs a test of the contract that SQLite and PostgreSQL share.
func onBoth(t *testing.T, test func(*testing.T, opener)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, func(work workFunc) *rig { return newRig(t, work) }) })
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		test(t, func(work workFunc) *rig { return newNode(t, pgtest.URL(t), "a", work).start() })
	})
}

func newRig(t *testing.T, work workFunc) *rig {
	t.Parallel()
	return newNode(t, "", "", work).start()
}

// newNode can serve the model m. It has not started.
func newNode(t *testing.T, url, name string, work workFunc) *rig {
	r := &rig{T: t, dir: t.TempDir(), work: work, url: url, name: name, lease: time.Minute}
	r.wrap = func(run runFunc) runFunc { return run }
	var err error
	r.cfg, err = config.Parse("test.yaml", []byte("jobs: {min_free: 0B, max_queued: 500}"))
	r.must(err)
	r.offered.Store(&map[string]Offer{"m": {Loaded: true, Width: 1, Run: time.Second}})
	return r
}

func (r *rig) open(ctx context.Context) (db, reader *sql.DB, fleet *Fleet) {
	if r.url != "" {
		db = pgtest.Connect(r.T, r.url)
		return db, db, &Fleet{
			Node: r.name, Lease: r.lease, Offers: func() map[string]Offer { return *r.offered.Load() },
			Draining: r.drained.Load, Named: func() bool { return true },
			Listed: func(string) bool { return true }, Has: func(string) bool { return false },
		}
	}
	db, err := store.Open(ctx, r.dir)
	r.must(err)
	reader, err = store.Peek(r.dir)
	r.must(err)
	return db, reader, nil
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	db, reader, fleet := r.open(ctx)
	r.slots = &slots{}
	stopping, stopped := ctx.Err, ctx.Done()
	if r.drains {
		stopped = nil
	}
	run := func(ctx context.Context, _ Job, input []byte, admitter ticket.Admitter) (Output, error) {
		t, err := admitter.Admit(ticket.Ask{})
		if err != nil {
			return Output{}, err
		}
		defer t.Close(ticket.Result{})
		select {
		case <-t.Turns():
		case <-ctx.Done():
			return Output{}, ctx.Err()
		}
		if stopping() != nil { // the real scheduler gives no waiter the slot that a shutdown frees
			return Output{}, reason.New(reason.ShuttingDown, "drayman is shutting down")
		}
		text, err := r.work(ctx, string(input))
		return Output{Body: []byte(text)}, err
	}
	q, err := Open(ctx, Options{
		DB: db, Reader: reader, Fleet: fleet, Dir: r.dir, Config: func() *config.Config { return r.cfg }, Scheduler: r.slots, Stopped: stopped,
		Unload: r.unload,
		Probe: func(ctx context.Context, _ Job, _ launch.Kind, admitter ticket.Admitter) error {
			_, err := run(ctx, Job{}, []byte(probeInput), admitter)
			return err
		},
		Log: slog.New(slog.NewTextHandler(r.T.Output(), nil)).With("node", r.name), Explain: func(err error) *engine.Refusal {
			if f, ok := errors.AsType[*engine.Refusal](err); ok {
				return f
			}
			return &engine.Refusal{Status: http.StatusBadGateway, Reason: reason.Of(err, reason.Internal)}
		},
	})
	r.must(err)
	q.Handle("test", Kind{Run: r.wrap(run), Suspends: true})
	go func() { _ = q.Run(ctx) }()
	r.Queue, r.stop = q, sync.OnceFunc(func() { cancel(); <-q.closed; db.Close(); reader.Close() })
	r.Cleanup(r.stop)
	return r
}

func spec(input string) Spec {
	return Spec{Kind: "test", Ask: ticket.Ask{Model: "m", Class: config.Batch}, Input: []byte(input), Keep: time.Hour}
}

func (r *rig) submit(s Spec) Job {
	r.Helper()
	j, err := r.Submit(r.Context(), s)
	r.must(err)
	return j
}

func (r *rig) ends(j Job, want Status, output string) Job {
	r.Helper()
	j, err := r.Wait(r.Context(), j.ID, patience)
	r.must(err)
	var out Output
	if j.Status != Failed { // a failed job keeps its input instead
		out, err = r.Output(r.Context(), j)
		r.must(err)
	}
	if j.Status != want || string(out.Body) != output {
		r.Errorf("got %s with %.40q and %v, want %s with %.40q", j.Status, out.Body, j.Failure, want, output)
	}
	return j
}

func (r *rig) until(what string, j Job, done func(Job) bool) Job {
	r.Helper()
	id := j.ID
	r.eventually(what, func() bool { j, _ = r.Get(r.Context(), id); return done(j) })
	return j
}

func (r *rig) eventually(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func running(j Job) bool { return j.Status == Running }

func refusedWith(t *testing.T, err error, code reason.Code) {
	t.Helper()
	if err == nil || reason.Of(err, "").Code != code {
		t.Errorf("got %v, want %s", err, code)
	}
}

// gated echoes its input, and holds the job "gate" until the channel is closed.
func gated(gate chan struct{}) func(context.Context, string) (string, error) {
	return func(ctx context.Context, input string) (string, error) {
		if input == "gate" {
			select {
			case <-gate:
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}
		return input, nil
	}
}
