package job

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"drayman/internal/core/reason"
	"drayman/internal/store"
)

const (
	// silence is how long the database may take over a renewal before it counts as down.
	silence = 4 * time.Second
	// redial is the pause between two tries to reach it.
	redial = 200 * time.Millisecond
)

// Fleet is what a queue needs to be one of several on a PostgreSQL database.
type Fleet struct {
	Node  string
	Lease time.Duration
	// Offers describes each model that is configured here. It is nil once the scheduler has stopped.
	Offers func() map[string]Offer
	// Draining reports whether the node is to take no new jobs.
	Draining func() bool
	// Named reports whether the name is this node's. Under another's, it would give back that one's claims.
	Named func() bool
	// Listed reports whether another node is in the fleet, running or not, and has not been forgotten.
	Listed func(node string) bool
	// Has reports whether any such node lists a model.
	Has func(model string) bool
}

// member keeps a fleet's jobs in PostgreSQL, and claims this node's share of them.
//
// Every write is one statement, so a node that freezes holds no lock. A claim counts up the job's token,
// and each write about the attempt names that token: once another node has claimed the job, none of them
// has any effect, however late it arrives. So the lease decides only when a job moves, never which result
// is kept, and any write may be repeated if its outcome is unknown.
//
// One goroutine, the steward, renews the lease, reads the fleet's state, claims and gives back. Others
// listen, announce, and keep house.
type member struct {
	*Queue
	arrivals gatherer[*arrival]
	endings  gatherer[*ending]
	outbox   chan struct{} // rung when there is something to announce
	chores   chan struct{} // rung when the database is back

	// These belong to the steward.
	conn                *sql.Conn // its own, so that a busy pool cannot cost the lease
	joined              bool      // what an earlier run had claimed has been given back
	offers              map[string]Offer
	published           stance
	surveyed, renewed   time.Time
	worked              time.Time // when it last had work of the priority top
	top                 int
	unserved, lastLoads map[string]time.Time // by model: since when its jobs wait, and when it was last seen loading

	// These are guarded by Queue.mu.
	link     context.Context // ends, with the cause, when the database is found to be down
	cut      context.CancelCauseFunc
	peers    []peer
	stale    staleness
	recheck  bool                 // the claims in memory may not be those in the database
	shunned  map[string]time.Time // models that are left to others, and until when
	held     map[int64]string     // files with results that wait for the database, by seq
	doubts   map[string]int       // jobs that were refused but may have been stored, and the looks left for them
	notices  []string
	lastEnds recent
}

// afresh has each statement planned for the tables as they are. PostgreSQL would otherwise keep a plan
// from when there were ten jobs, and read the whole of a sudden backlog at each step.
type afresh struct{ db querier }

func planned(args []any) []any { return append([]any{pgx.QueryExecModeCacheDescribe}, args...) }

func (a afresh) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return a.db.QueryContext(ctx, query, planned(args)...)
}

func (a afresh) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	return a.db.QueryRowContext(ctx, query, planned(args)...)
}

func (a afresh) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return a.db.ExecContext(ctx, query, planned(args)...)
}

// openMember does not need the database to be up.
func openMember(q *Queue) (*member, error) {
	q.reader = afresh{q.Reader}
	m := &member{
		Queue: q, outbox: make(chan struct{}, 1), chores: make(chan struct{}, 1), top: noWork,
		unserved: map[string]time.Time{}, lastLoads: map[string]time.Time{}, shunned: map[string]time.Time{}, doubts: map[string]int{},
	}
	m.link, m.cut = context.WithCancelCause(context.Background())
	m.arrivals, m.endings = newGatherer(m.insert), newGatherer(m.conclude)
	return m, m.findHeld()
}

// beat is how often the lease is renewed. It is also the poll that makes up for a lost notice.
func (m *member) beat() time.Duration { return min(m.Fleet.Lease/5, time.Second) }

func (m *member) run(ctx, work context.Context, abandon func()) {
	helping, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { m.listen(helping) })
	helpers.Go(func() { m.announce(helping) })
	helpers.Go(func() { m.keepHouse(helping) })
	helpers.Go(func() {
		<-ctx.Done()
		close(m.closing)
		m.poke()
	})
	helpers.Go(func() {
		select {
		case <-m.Stopped:
			abandon()
		case <-helping.Done():
		}
	})
	for ctx.Err() == nil || m.attempts() > 0 {
		timer := time.NewTimer(m.step(work))
		select {
		case <-m.wake:
		case <-timer.C:
		}
		timer.Stop()
	}
	if m.down() == nil {
		m.locked(func() { m.recheck = true })
		m.step(work) // gives back what is left
	}
	dismiss()
	helpers.Wait()
	m.hangUp()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = m.send(last) // the others poll too
}

func (m *member) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

// step does what is due, and returns when to look again.
func (m *member) step(work context.Context) time.Duration {
	m.dropUnbegun()
	began := time.Now()
	pause, err := m.tend(work)
	if store.Down(err) && time.Since(began) < silence/2 {
		pause, err = m.tend(work) // only its connection may have been lost
	}
	if err != nil && !store.Down(err) {
		m.Log.Warn("cannot claim jobs", "error", err)
		return retryPause
	}
	m.noteLink(err)
	if err != nil {
		return redial
	}
	return pause
}

func (m *member) tend(work context.Context) (pause time.Duration, err error) {
	ctx := store.WithTimeout(context.WithoutCancel(work), silence)
	defer func() {
		if err != nil { // a claim may have been made all the same
			m.hangUp()
			m.locked(func() { m.recheck, m.stale = true, staleNow })
		}
	}()
	if m.conn == nil {
		dialing, cancel := context.WithTimeout(ctx, silence)
		defer cancel()
		m.conn, err = m.Reader.Conn(dialing)
		if err != nil {
			return 0, err
		}
	}
	db := afresh{m.conn}
	if m.untilSurvey() <= 0 {
		if err := m.survey(ctx, db); err != nil {
			return 0, err
		}
	}
	if !m.Fleet.Named() {
		return min(m.untilSurvey(), redial), nil
	}
	m.inform()
	if err := m.keepLease(ctx, db); err != nil {
		return 0, err
	}
	if err := m.claim(ctx, work, db); err != nil {
		return 0, err
	}
	return min(m.untilSurvey(), m.beat()-time.Since(m.renewed)), nil
}

func (m *member) hangUp() {
	if m.conn != nil {
		m.conn.Close()
		m.conn = nil
	}
}

// noteLink records whether the database answers. When it stops, every statement under way is ended.
func (m *member) noteLink(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch up := m.link.Err() == nil; {
	case up && err != nil:
		m.Log.Warn("new jobs are refused until the database is back; those that run go on, and their results are kept", "error", err)
		m.cut(err)
	case !up && err == nil:
		m.Log.Info("the database is back, and jobs go on", "results_to_deliver", len(m.held))
		m.link, m.cut = context.WithCancelCause(context.Background())
		ring(m.chores)
	}
}

// down returns why the database cannot be used, as far as is known.
func (m *member) down() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return context.Cause(m.link)
}

func (m *member) guard(outer context.Context) (context.Context, func(*error)) {
	m.mu.Lock()
	link := m.link
	m.mu.Unlock()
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
			*err = DiskFull(store.Name(m.Reader))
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

func (m *member) exec(ctx context.Context, query string, args ...any) (rows int64, err error) {
	ctx, done := m.guard(ctx)
	defer done(&err)
	result, err := m.reader.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (m *member) find(ctx context.Context, rest string, args ...any) (_ []Job, err error) {
	ctx, done := m.guard(ctx)
	defer done(&err)
	return find(ctx, m.reader, "SELECT "+claimColumns+" FROM jobs "+rest, args...)
}
