package job

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/store"
)

// retryPause follows a read or write that failed.
const retryPause = time.Second

// Options are the parts that a queue works with.
type Options struct {
	DB, Reader *sql.DB // with a Fleet only Reader is used, and is the fleet's
	Fleet      *Fleet  // nil on SQLite
	Dir        string  // the state folder
	Config     func() *config.Config
	Scheduler  Scheduler
	// Explain gives an error its HTTP status.
	Explain func(error) *engine.Refusal
	// Probe sends the smallest request of a kind to a job's model, to learn whether the model works.
	Probe func(context.Context, Job, launch.Kind, ticket.Admitter) error
	// Unload, if set, returns once a model's workers have finished their requests and exited.
	Unload func(ctx context.Context, model string) error
	// Hold, if set, keeps a model from being removed until release is called.
	Hold func(ctx context.Context, cfg *config.Config, model string) (release func(), err error)
	// Stopped is closed when the scheduler has stopped, and no job can get any further.
	Stopped <-chan struct{}
	Log     *slog.Logger
}

// Queue is the jobs of one state folder, or of a fleet. Its methods are safe for concurrent use.
type Queue struct {
	Options
	kinds      map[string]Kind
	storage    storage
	dispatcher dispatcher
	reader     store.Querier
	wake       chan struct{}
	closing    chan struct{}   // no more jobs begin
	closed     chan struct{}   // Run has returned
	stopping   context.Context // the one that Run was given

	informed chan struct{}
	inform   func() // closes it

	reading chan struct{} // held while a large input is read only to take its place in the scheduler

	mu       sync.Mutex
	backlogs map[backlogKey]*backlog
	gates    map[backlogKey]*gate // by model and class
	active   map[string]*attempt
	kept     map[Status]int // jobs that have ended
	ends     map[Status]int // that this process has stored
	waiters  map[string][]chan struct{}
	watches  map[chan *Job]bool

	largeBytes int64         // of the large jobs that are in the scheduler
	freed      chan struct{} // closed and replaced when one of them leaves
}

// Open counts the jobs that an earlier run left. None begins before Run.
func Open(ctx context.Context, o Options) (q *Queue, err error) {
	q = &Queue{
		Options: o, reader: o.Reader, kept: map[Status]int{}, ends: map[Status]int{}, kinds: map[string]Kind{}, wake: make(chan struct{}, 1),
		closing: make(chan struct{}), closed: make(chan struct{}), gates: map[backlogKey]*gate{},
		reading: make(chan struct{}, 1), freed: make(chan struct{}),
		backlogs: map[backlogKey]*backlog{}, active: map[string]*attempt{}, waiters: map[string][]chan struct{}{}, watches: map[chan *Job]bool{},
	}
	q.informed = make(chan struct{})
	q.inform = sync.OnceFunc(func() { close(q.informed) })
	if o.Fleet != nil {
		err = q.joinFleet()
	} else {
		q.inform()
		err = q.openLocal(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("read the jobs in %s: %w", o.Dir, err)
	}
	return q, nil
}

// Run begins jobs until ctx ends. It returns when those that had begun have been recorded, or left for
// the next run.
func (q *Queue) Run(ctx context.Context) error {
	defer close(q.closed)
	q.stopping = ctx
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	q.dispatcher.run(ctx, work, abandon)
	return nil
}

// Informed is closed once the node knows the others' models. Until then it would refuse jobs for them.
func (q *Queue) Informed() <-chan struct{} { return q.informed }

// Handle names a kind of job. Call it before Run.
func (q *Queue) Handle(name string, kind Kind) { q.kinds[name] = kind }

func (q *Queue) attempts() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.active)
}

// DiskFull is the refusal of something that could not be stored.
func DiskFull(dir string) *reason.Error {
	return reason.New(reason.DiskFull, "the disk of %s is full, so nothing was stored; free some space. Jobs that were accepted are safe", dir)
}

func (q *Queue) wakeDispatcher() { signal(q.wake) }

// signal wakes the goroutine that waits on a channel with a buffer of one. It never blocks.
func signal(bell chan struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

func shuttingDown() error { return reason.New(reason.ShuttingDown, "drayman is shutting down") }

func (q *Queue) locked(do func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	do()
}
