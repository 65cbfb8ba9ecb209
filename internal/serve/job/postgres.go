package job

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"drayman/internal/core/reason"
	"drayman/internal/store"
)

// postgresStore keeps a fleet's jobs in PostgreSQL.
//
// Every write is one statement, so a node that freezes holds no lock. Claiming a job increments its fencing token,
// and each write about the attempt names that token. Once another node has claimed the job, none of those writes
// has any effect, however late it arrives. So the lease decides only when a job moves, never which result is kept,
// and any write may be repeated if its outcome is unknown.
type postgresStore struct {
	*Queue
	node        string
	listener    writeListener
	arrivals    batcher[*arrival]
	endings     batcher[*ending]
	maintenance chan struct{} // signaled when maintenance should run early, as when the database is back

	// These are guarded by Queue.mu.
	up          context.Context // ends, with the cause, when the database is found to be down
	markDown    context.CancelCauseFunc
	held        map[int64]string // files with results that wait for the database, by seq
	unconfirmed map[string]int   // jobs that were refused but may have been stored, and how many more times to look for each
}

// writeListener is told of each write that a postgresStore has committed. It is called with Queue.mu held.
type writeListener interface {
	// jobsInserted gets a zero Job for each one whose idempotency key was taken.
	jobsInserted([]Job)
	jobsRequeued([]Job)
	jobEnded(Job)
	jobsDeleted()
}

// openPostgres does not need the database to be up.
func openPostgres(q *Queue, listener writeListener) (*postgresStore, error) {
	q.reader = replanning{q.Reader}
	p := &postgresStore{Queue: q, node: q.Fleet.Node, listener: listener, maintenance: make(chan struct{}, 1), unconfirmed: map[string]int{}}
	p.up, p.markDown = context.WithCancelCause(context.Background())
	p.arrivals, p.endings = newBatcher(p.insertBatch), newBatcher(p.finishBatch)
	return p, p.findHeld()
}

// replanning has each statement planned for the tables as they are. PostgreSQL would otherwise keep a plan
// from when there were ten jobs, and read the whole of a sudden backlog at each step.
type replanning struct{ db store.Querier }

func planned(args []any) []any { return append([]any{pgx.QueryExecModeCacheDescribe}, args...) }

func (a replanning) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return a.db.QueryContext(ctx, query, planned(args)...)
}

func (a replanning) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return a.db.QueryRowContext(ctx, query, planned(args)...)
}

func (a replanning) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return a.db.ExecContext(ctx, query, planned(args)...)
}

// noteHealth records whether the database answers. When it stops, every statement under way is ended.
func (p *postgresStore) noteHealth(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch up := p.up.Err() == nil; {
	case up && err != nil:
		p.Log.Warn("new jobs are refused until the database is back; those that run go on, and their results are kept", "error", err)
		p.markDown(err)
	case !up && err == nil:
		p.Log.Info("the database is back, and jobs go on", "results_to_deliver", len(p.held))
		p.up, p.markDown = context.WithCancelCause(context.Background())
		signal(p.maintenance)
	}
}

// down returns why the database cannot be used, as far as is known.
func (p *postgresStore) down() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return context.Cause(p.up)
}

func (p *postgresStore) guard(outer context.Context) (context.Context, func(*error)) {
	p.mu.Lock()
	link := p.up
	p.mu.Unlock()
	ctx, cancel := context.WithCancel(outer)
	if link.Err() != nil {
		cancel()
	}
	stop := context.AfterFunc(link, cancel)
	return ctx, func(err *error) {
		stop()
		cancel()
		switch _, explained := errors.AsType[*reason.Error](*err); {
		case *err == nil, explained, outer.Err() != nil:
		case link.Err() != nil:
			*err = storeDown(context.Cause(link))
		case store.Down(*err):
			*err = storeDown(*err)
		case store.Full(*err):
			*err = DiskFull(store.Name(p.Reader))
		}
	}
}

func storeDown(cause error) *reason.Error {
	why := reason.New(reason.StoreDown, "%v. Live requests are served, and jobs that were accepted are safe; try again shortly", cause)
	why.RetryAfter = time.Second
	return why
}

func isDown(err error) bool {
	return err != nil && reason.Of(err, reason.Internal).Code == reason.StoreDown
}

func (p *postgresStore) exec(ctx context.Context, query string, args ...any) (rows int64, err error) {
	ctx, done := p.guard(ctx)
	defer done(&err)
	result, err := p.reader.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (p *postgresStore) find(ctx context.Context, rest string, args ...any) (_ []Job, err error) {
	ctx, done := p.guard(ctx)
	defer done(&err)
	return find(ctx, p.reader, "SELECT "+claimColumns+" FROM jobs "+rest, args...)
}

func (p *postgresStore) runningCondition() (string, any) {
	return "node IS NOT NULL AND (started_ms IS NOT NULL OR seq = ANY ($1))", seqs(p.unmarked())
}

func (p *postgresStore) countOpen(ctx context.Context, owner string) (all, own int, err error) {
	ctx, done := p.guard(ctx)
	defer done(&err)
	err = p.reader.QueryRowContext(ctx, `SELECT coalesce(sum(n), 0)::bigint, coalesce(sum(n) FILTER (WHERE owner = $1), 0)::bigint
		FROM job_counts WHERE state IN ('waiting', 'claimed')`, owner).Scan(&all, &own)
	return all, own, err
}

func (p *postgresStore) findByID(ctx context.Context, ids []string) ([]Job, error) {
	return p.find(ctx, "WHERE id = ANY ($1)", ids)
}

// notify sends payloads to every node that subscribes, this one included.
func (p *postgresStore) notify(ctx context.Context, payloads []string) error {
	_, err := p.exec(ctx, "SELECT pg_notify($1, payload) FROM unnest($2::text[]) payload", channel, payloads)
	return err
}

// subscribe passes on what any node gives to notify, for as long as one connection lasts.
func (p *postgresStore) subscribe(outer context.Context, onListening func(), onPayload func(context.Context, string)) (err error) {
	ctx, done := p.guard(outer)
	defer done(&err)
	conn, err := p.Reader.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return store.Raw(conn, func(c *pgx.Conn) error {
		defer c.Close(ctx) // it must not go back to the pool, and go on listening there
		for first := true; ; first = false {
			quick, cancel := context.WithTimeout(ctx, databaseTimeout)
			_, err := c.Exec(quick, "LISTEN "+channel) // repeated after a quiet time, to detect a dead connection
			cancel()
			if err != nil {
				return err
			} else if first {
				onListening()
			}
			for err == nil {
				err = receive(ctx, c, onPayload)
			}
		}
	})
}

func receive(ctx context.Context, c *pgx.Conn, onPayload func(context.Context, string)) error {
	waiting, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	n, err := c.WaitForNotification(waiting)
	if err == nil {
		onPayload(ctx, n.Payload)
	}
	return err
}
