package job

import (
	"context"
	"database/sql"
	"sync"
	"time"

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

// fleetDispatcher begins this node's share of a fleet's jobs. It gathers the facts, has the pure functions of
// share.go decide, and has the store make the claims.
//
// One goroutine, run, renews the lease, reads the fleet's state, and claims and releases jobs. Three more listen for
// notices, send them, and do maintenance.
type member struct {
	*Queue
	db     *postgresStore
	outbox chan struct{} // rung when there is something to announce

	// These belong to run.
	conn                *sql.Conn // its own, so that a busy pool cannot cost the lease
	joined              bool      // what an earlier run had claimed has been given back
	offers              map[string]Offer
	published           stance
	surveyed, renewed   time.Time
	worked              time.Time // when it last had work of the priority top
	top                 int
	unserved, lastLoads map[string]time.Time // by model: since when its jobs wait, and when it was last seen loading

	// These are guarded by Queue.mu.
	peers    []peer
	stale    staleness
	recheck  bool                 // the claims in memory may not be those in the database
	shunned  map[string]time.Time // models that are left to others, and until when
	notices  []string
	lastEnds recent
}

// joinFleet sets the queue up for PostgreSQL.
func (q *Queue) joinFleet() (err error) {
	m := &member{
		Queue: q, outbox: make(chan struct{}, 1), top: noWork,
		unserved: map[string]time.Time{}, lastLoads: map[string]time.Time{}, shunned: map[string]time.Time{},
	}
	m.db, err = openPostgres(q, m)
	q.storage, q.dispatcher = m.db, m
	return err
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
	if m.db.down() == nil {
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
	m.db.noteLink(err)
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
	db := claimStore{db: afresh{m.conn}, node: m.Fleet.Node}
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

// beforeTry stores the start of a job that may be what kills its nodes, so that the next death counts
// however soon it comes.
func (m *member) beforeTry(ctx context.Context, a *attempt) error {
	var j Job
	var marked bool
	m.locked(func() { j, marked = a.job, a.marked })
	if marked || j.lost < suspectAt {
		return nil
	}
	j.Started = time.Now()
	return m.db.mark(ctx, []Job{j})
}

// onStart leaves the write to the announcer. A job that ends first is spared it.
func (m *member) onStart(a *attempt) { m.tell(Running, a.job.ID) }

// keepHouse does what may take long, and so must not hold up the lease.
func (m *member) keepHouse(ctx context.Context) {
	ticker := time.NewTicker(m.beat())
	defer ticker.Stop()
	var tidied, warned time.Time
	for {
		chores := []func(context.Context) error{m.db.deliverHeld, m.db.cancelDoubts, m.db.pollWaits, m.db.sweep}
		if time.Since(tidied) > tidyEvery {
			chores, tidied = append(chores, m.tidy), time.Now()
		}
		for _, chore := range chores {
			if err := chore(ctx); err != nil && !isDown(err) && ctx.Err() == nil && time.Since(warned) > tidyEvery {
				m.Log.Warn("cannot deliver, expire or delete jobs", "error", err)
				warned = time.Now()
			}
		}
		select {
		case <-ticker.C:
		case <-m.db.chores:
		case <-ctx.Done():
			return
		}
	}
}

// tidy folds the shards of the counts into one, and deletes the leases of nodes that the fleet has forgotten.
func (m *member) tidy(ctx context.Context) error {
	forgotten := []string{}
	m.locked(func() {
		for _, p := range m.peers {
			if p.forgotten {
				forgotten = append(forgotten, p.name)
			}
		}
	})
	return m.db.compact(ctx, forgotten)
}
