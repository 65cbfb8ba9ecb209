package job

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"drayman/internal/store"
)

const (
	// databaseTimeout is how long the database may take over a renewal before it counts as down.
	databaseTimeout = 4 * time.Second
	// reconnectPause is the pause between two tries to reach it.
	reconnectPause = 200 * time.Millisecond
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
type fleetDispatcher struct {
	*Queue
	db     *postgresStore
	outbox chan struct{} // signaled when there are notices to send

	// These belong to run.
	conn                *sql.Conn // its own, so that a busy pool cannot cost the lease
	joined              bool      // what an earlier run had claimed has been given back
	offers              map[string]Offer
	published           nodeStatus
	surveyed, renewed   time.Time
	worked              time.Time // when it last had work of the priority top
	top                 int
	unserved, lastLoads map[string]time.Time // by model: since when its jobs wait, and when it was last seen loading

	// These are guarded by Queue.mu.
	peers    []peer
	stale    staleness
	recheck  bool                 // the claims in memory may not be those in the database
	avoided  map[string]time.Time // models that are left to others, and until when
	notices  []string
	lastEnds recent
}

// joinFleet sets the queue up for PostgreSQL.
func (q *Queue) joinFleet() (err error) {
	m := &fleetDispatcher{
		Queue: q, outbox: make(chan struct{}, 1), top: noWork,
		unserved: map[string]time.Time{}, lastLoads: map[string]time.Time{}, avoided: map[string]time.Time{},
	}
	m.db, err = openPostgres(q, m)
	q.storage, q.dispatcher = m.db, m
	return err
}

// renewInterval is how often the lease is renewed. It is also the poll that makes up for a lost notice.
func (m *fleetDispatcher) renewInterval() time.Duration { return min(m.Fleet.Lease/5, time.Second) }

func (m *fleetDispatcher) run(ctx, work context.Context, abandon func()) {
	helping, dismiss := context.WithCancel(context.WithoutCancel(ctx))
	var helpers sync.WaitGroup
	helpers.Go(func() { m.listen(helping) })
	helpers.Go(func() { m.sendLoop(helping) })
	helpers.Go(func() { m.maintain(helping) })
	helpers.Go(func() {
		<-ctx.Done()
		close(m.closing)
		m.wakeDispatcher()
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
	m.disconnect()
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = m.sendNotices(last) // the others poll too
}

// step does what is due, and returns when to look again.
func (m *fleetDispatcher) step(work context.Context) time.Duration {
	m.dropUnstarted()
	began := time.Now()
	pause, err := m.syncWithFleet(work)
	if store.Down(err) && time.Since(began) < databaseTimeout/2 {
		pause, err = m.syncWithFleet(work) // only its connection may have been lost
	}
	if err != nil && !store.Down(err) {
		m.Log.Warn("cannot claim jobs", "error", err)
		return retryPause
	}
	m.db.noteHealth(err)
	if err != nil {
		return reconnectPause
	}
	return pause
}

func (m *fleetDispatcher) syncWithFleet(work context.Context) (pause time.Duration, err error) {
	ctx := store.WithTimeout(context.WithoutCancel(work), databaseTimeout)
	defer func() {
		if err != nil { // a claim may have been made all the same
			m.disconnect()
			m.locked(func() { m.recheck, m.stale = true, staleNow })
		}
	}()
	if m.conn == nil {
		dialing, cancel := context.WithTimeout(ctx, databaseTimeout)
		defer cancel()
		m.conn, err = m.Reader.Conn(dialing)
		if err != nil {
			return 0, err
		}
	}
	db := claimStore{db: replanning{m.conn}, node: m.Fleet.Node}
	if m.untilSurvey() <= 0 {
		if err := m.survey(ctx, db); err != nil {
			return 0, err
		}
	}
	if !m.Fleet.Named() {
		return min(m.untilSurvey(), reconnectPause), nil
	}
	m.inform()
	if err := m.renewIfDue(ctx, db); err != nil {
		return 0, err
	}
	if err := m.claim(ctx, work, db); err != nil {
		return 0, err
	}
	return min(m.untilSurvey(), m.renewInterval()-time.Since(m.renewed)), nil
}

func (m *fleetDispatcher) disconnect() {
	if m.conn != nil {
		m.conn.Close()
		m.conn = nil
	}
}

// beforeTry stores the start of a job that may be what kills its nodes, so that the next death counts
// however soon it comes.
func (m *fleetDispatcher) beforeTry(ctx context.Context, a *attempt) error {
	var j Job
	var marked bool
	m.locked(func() { j, marked = a.job, a.marked })
	if marked || j.lost < suspectAt {
		return nil
	}
	j.Started = time.Now()
	return m.db.markRunning(ctx, []Job{j})
}

// onStart queues a notice. sendLoop then stores that the job runs, unless it has ended by then.
func (m *fleetDispatcher) onStart(a *attempt) { m.queueNotice(Running, a.job.ID) }

// maintain does what may take long, and so must not hold up the lease.
func (m *fleetDispatcher) maintain(ctx context.Context) {
	ticker := time.NewTicker(m.renewInterval())
	defer ticker.Stop()
	var tidied, warned time.Time
	for {
		chores := []func(context.Context) error{m.db.deliverHeld, m.db.cancelUnconfirmed, m.db.pollWaits, m.db.sweep}
		if time.Since(tidied) > compactEvery {
			chores, tidied = append(chores, m.compact), time.Now()
		}
		for _, chore := range chores {
			if err := chore(ctx); err != nil && !isDown(err) && ctx.Err() == nil && time.Since(warned) > compactEvery {
				m.Log.Warn("cannot deliver, expire or delete jobs", "error", err)
				warned = time.Now()
			}
		}
		select {
		case <-ticker.C:
		case <-m.db.maintenance:
		case <-ctx.Done():
			return
		}
	}
}

// compact folds the shards of the counts into one, and deletes the leases of nodes that the fleet has forgotten.
func (m *fleetDispatcher) compact(ctx context.Context) error {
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
