package job

import (
	"context"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/store"
)

// localDispatcher begins the jobs of a single machine, from the front of each backlog. Its run loop is also the
// goroutine that commits the store's writes, so that a job cannot be canceled between being read and being begun.
type localDispatcher struct {
	*Queue
	db *sqliteStore
}

// openLocal sets the queue up for SQLite. A database that is down is not an error; see awaitStore.
func (q *Queue) openLocal(ctx context.Context) error {
	db := &sqliteStore{Queue: q, changes: make(chan change), nextDue: time.Now()}
	q.storage, q.dispatcher = db, &localDispatcher{Queue: q, db: db}
	db.unread = db.load(ctx)
	if store.Down(db.unread) {
		return nil
	}
	return db.unread
}

func (d *localDispatcher) run(ctx, work context.Context, abandon func()) {
	if !d.db.awaitStore(ctx) {
		return
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ending, stopped := ctx.Done(), d.Stopped; ending != nil || d.attempts() > 0; {
		if ending != nil {
			timer.Reset(d.advance(work))
		}
		select {
		case first := <-d.db.changes:
			d.db.commit(d.db.gather(first))
		case <-d.wake:
		case <-timer.C:
		case <-ending:
			ending = nil
			close(d.closing)
		case <-stopped:
			stopped = nil
			abandon()
		}
	}
}

// advance expires what is due and begins what has room. It returns when to look again.
func (d *localDispatcher) advance(ctx context.Context) time.Duration {
	d.db.sweepIfDue(ctx)
	if err := d.feed(ctx); err != nil {
		if !store.Down(err) { // which the server has logged once
			d.Log.Warn("cannot read the next jobs", "error", err)
		}
		return retryPause
	}
	if d.db.nextDue.IsZero() {
		return time.Hour
	}
	return time.Until(d.db.nextDue)
}

// feed begins the jobs for which their backlogs have room.
func (d *localDispatcher) feed(ctx context.Context) error {
	type want struct {
		backlogKey
		after        int64
		count, ahead int
	}
	var wants []want
	cfg := d.Config()
	d.mu.Lock()
	for key, l := range d.backlogs {
		ahead := lookAheadFor(cfg, key.class)
		if count := l.room(ahead); count > 0 {
			wants = append(wants, want{key, l.front.seq, count, ahead})
		} else if l.waiting+l.active == 0 {
			delete(d.backlogs, key)
		}
	}
	d.mu.Unlock()

	for _, w := range wants {
		jobs, err := d.db.nextInBacklog(ctx, w.backlogKey, w.after, w.count)
		if err != nil {
			return err
		}
		d.mu.Lock()
		for _, j := range jobs {
			// After a retry the backlog is read again from further back, past jobs that have begun.
			if a := d.active[j.ID]; a != nil && a.job.Status.Final() {
				break // its last attempt is about to leave
			} else if a != nil {
				d.backlogs[w.backlogKey].front = j
				d.wakeDispatcher()
				continue
			}
			// One that is overdue is left to the sweep, which comes next.
			if l := d.backlogs[w.backlogKey]; l.room(w.ahead) <= 0 || (!j.Due.IsZero() && j.Due.Before(time.Now())) {
				break
			}
			d.begin(ctx, j)
		}
		d.mu.Unlock()
	}
	return nil
}

func (d *localDispatcher) position(j Job, l *backlog) (ahead int, waits bool) {
	return int(j.position - l.front.position), j.seq > l.front.seq
}

// describeRemote reads the job again: it has ended since it was read.
func (d *localDispatcher) describeRemote(ctx context.Context, j Job) Job {
	return d.reread(ctx, j)
}

func (d *localDispatcher) forecast(ask ticket.Ask) (ticket.Forecast, error) {
	return d.Scheduler.Forecast(ask)
}

// onStart stores that the job can no longer expire, however long drayman may be down.
func (d *localDispatcher) onStart(a *attempt) {
	if a.job.Due.IsZero() {
		return
	}
	go d.db.clearExpiry(a.job.seq)
}

func (d *localDispatcher) beforeTry(context.Context, *attempt) error { return nil }

func (d *localDispatcher) onExit(*attempt) {}

func (d *localDispatcher) handOff(Job, *engine.Refusal) bool { return false }
