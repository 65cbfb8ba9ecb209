package job

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"drayman/internal/config"
	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/store"
)

const (
	// mostChanges bounds a transaction, and so the time that the next one waits.
	mostChanges = 256
	// retryPause follows a read or write that failed.
	retryPause = time.Second
)

// Options are the parts that a queue works with.
type Options struct {
	DB, Reader *sql.DB
	Dir        string // where the database is
	Config     func() *config.Config
	Scheduler  Scheduler
	// Explain gives an error its HTTP status.
	Explain func(error) *engine.Refusal
	// Stopped is closed when the scheduler has stopped, and no job can get any further.
	Stopped <-chan struct{}
	Log     *slog.Logger
}

// Queue is the jobs of one state folder. Its methods are safe for concurrent use.
type Queue struct {
	Options
	kinds   map[string]Kind
	changes chan change
	wake    chan struct{}
	closing chan struct{} // no more jobs begin
	closed  chan struct{} // Run has returned

	// These belong to Run.
	ended    int64     // the last Job.Sequence
	nextDue  time.Time // zero if nothing is due
	suspects map[laneKey]chan struct{}

	mu      sync.Mutex
	lanes   map[laneKey]*lane
	active  map[string]*attempt
	open    int            // jobs that have not ended
	kept    map[Status]int // jobs that have
	waiters map[string][]chan struct{}
	watches map[chan *Job]bool
}

// change is one write. Its function may be called twice, so what it does to memory goes in after.
type change struct {
	write func(*sql.Tx) (after func(), err error)
	done  chan error
}

// Open counts the jobs that an earlier run left. None begins before Run.
func Open(ctx context.Context, o Options) (*Queue, error) {
	q := &Queue{
		Options: o, kinds: map[string]Kind{}, changes: make(chan change), wake: make(chan struct{}, 1),
		closing: make(chan struct{}), closed: make(chan struct{}), nextDue: time.Now(), suspects: map[laneKey]chan struct{}{},
		lanes: map[laneKey]*lane{}, active: map[string]*attempt{}, waiters: map[string][]chan struct{}{}, watches: map[chan *Job]bool{},
	}
	err := o.DB.QueryRowContext(ctx, "SELECT coalesce(max(ended_seq), 0) FROM jobs").Scan(&q.ended)
	if err == nil {
		q.kept, err = count(ctx, o.DB, "status != 'queued'")
	}
	if err == nil {
		err = q.countLanes(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("read the jobs in %s: %w", o.Dir, err)
	}
	if q.open > 0 {
		o.Log.Info("going on with jobs", "queued", q.open)
	}
	return q, nil
}

// Handle names a kind of job. Call it before Run.
func (q *Queue) Handle(name string, kind Kind) { q.kinds[name] = kind }

// Run writes and begins jobs until ctx ends. It returns when those that had begun have been recorded,
// or left for the next run.
func (q *Queue) Run(ctx context.Context) error {
	defer close(q.closed)
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ending, stopped := ctx.Done(), q.Stopped; ending != nil || q.attempts() > 0; {
		if ending != nil {
			timer.Reset(q.advance(work))
		}
		select {
		case first := <-q.changes:
			q.commit(q.gather(first))
		case <-q.wake:
		case <-timer.C:
		case <-ending:
			ending = nil
			close(q.closing)
		case <-stopped:
			stopped = nil
			abandon()
		}
	}
	return nil
}

// advance expires what is due and begins what has room. It returns when to look again.
func (q *Queue) advance(ctx context.Context) time.Duration {
	if !q.nextDue.IsZero() && !time.Now().Before(q.nextDue) {
		if err := q.sweep(ctx); err != nil {
			q.Log.Warn("cannot expire or delete old jobs", "error", err)
			q.nextDue = time.Now().Add(10 * retryPause)
		}
	}
	if err := q.feed(ctx); err != nil {
		q.Log.Warn("cannot read the next jobs", "error", err)
		return retryPause
	}
	if q.nextDue.IsZero() {
		return time.Hour
	}
	return time.Until(q.nextDue)
}

func (q *Queue) attempts() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.active)
}

func (q *Queue) poke() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// gather takes the changes that came during the last sync, so that they share the next.
func (q *Queue) gather(first change) []change {
	all := []change{first}
	for len(all) < mostChanges {
		select {
		case c := <-q.changes:
			all = append(all, c)
		default:
			return all
		}
	}
	return all
}

func (q *Queue) commit(all []change) {
	err := q.transact(all...)
	for _, c := range all {
		if err != nil && len(all) > 1 {
			c.done <- q.transact(c) // one that is too large for the disk must not fail the others
		} else {
			c.done <- err
		}
	}
}

func (q *Queue) transact(all ...change) error {
	tx, err := q.DB.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	afters := make([]func(), len(all))
	for i, c := range all {
		if afters[i], err = c.write(tx); err != nil {
			return err
		}
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, after := range afters {
		if after != nil {
			after()
		}
	}
	return nil
}

// change has Run make a write, and returns once it is synced.
func (q *Queue) change(write func(*sql.Tx) (func(), error)) error {
	c := change{write, make(chan error, 1)}
	select {
	case q.changes <- c:
	case <-q.closed:
		return reason.New(reason.ShuttingDown, "drayman is shutting down")
	}
	err := <-c.done
	if store.Full(err) {
		return DiskFull(q.Dir)
	}
	return err
}

// DiskFull is the refusal of something that could not be stored.
func DiskFull(dir string) *reason.Error {
	return reason.New(reason.DiskFull, "the disk of %s is full, so nothing was stored; free some space. Jobs that were accepted are safe", dir)
}
