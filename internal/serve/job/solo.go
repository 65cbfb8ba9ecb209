package job

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/store"
)

// mostChanges bounds a transaction, and so the time that the next one waits.
const mostChanges = 256

// solo keeps the jobs of one machine in SQLite. Nobody else writes there, so memory has the exact counts,
// and is alone in knowing that a job runs. One goroutine makes every write, many to a transaction, and
// decides which jobs begin.
type solo struct {
	*Queue
	changes chan change
	open    int // jobs that have not ended; guarded by Queue.mu

	// These belong to run.
	sequence int64     // the last Job.Sequence
	nextDue  time.Time // zero if nothing is due
	unread   error     // why the jobs have not been counted yet
}

// change is one write. Its function may be called twice, so what it does to memory goes in after.
type change struct {
	write func(*sql.Tx) (after func(), err error)
	done  chan error
}

func openSolo(ctx context.Context, queue *Queue) (*solo, error) {
	q := &solo{Queue: queue, changes: make(chan change), nextDue: time.Now()}
	q.unread = q.load(ctx)
	if store.Down(q.unread) {
		return q, nil
	}
	return q, q.unread
}

// awaitStore refuses every write until the jobs could be counted. It reports false if ctx ends first.
func (q *solo) awaitStore(ctx context.Context) bool {
	retry := time.NewTicker(retryPause)
	defer retry.Stop()
	for q.unread != nil {
		select {
		case c := <-q.changes:
			q.unread = q.load(ctx)
			if q.unread == nil {
				q.commit([]change{c})
			} else {
				c.done <- q.unread
			}
		case <-retry.C:
			q.unread = q.load(ctx)
		case <-ctx.Done():
			close(q.closing)
			return false
		}
	}
	return true
}

// load counts the jobs that an earlier run left.
func (q *solo) load(ctx context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open = 0
	err := q.DB.QueryRowContext(ctx, "SELECT coalesce(max(ended_seq), 0) FROM jobs").Scan(&q.sequence)
	if err == nil {
		q.kept, err = count(ctx, q.DB, "status != 'queued'")
	}
	if err == nil {
		err = q.countBacklogs(ctx)
	}
	if err == nil && q.open > 0 {
		q.Log.Info("going on with jobs", "queued", q.open)
	}
	return err
}

func (q *solo) run(ctx, work context.Context, abandon func()) {
	if !q.awaitStore(ctx) {
		return
	}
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
}

func (q *solo) countBacklogs(ctx context.Context) error {
	rows, err := q.DB.QueryContext(ctx, `SELECT model, class, owner, count(*), min(place), max(place) FROM jobs
		WHERE status = 'queued' GROUP BY model, class, owner`)
	var key backlogKey
	var waiting int
	var first, last int64
	return scan(rows, err, func() {
		l := q.backlogOf(key)
		l.waiting, l.front.place, l.places = waiting, first-1, last
		q.open += waiting
	}, &key.model, &key.class, &key.owner, &waiting, &first, &last)
}

// feed begins the jobs for which their backlogs have room.
func (q *solo) feed(ctx context.Context) error {
	type want struct {
		backlogKey
		after        int64
		count, ahead int
	}
	var wants []want
	cfg := q.Config()
	q.mu.Lock()
	for key, l := range q.backlogs {
		ahead := evidence(cfg, key.class)
		if count := l.room(ahead); count > 0 {
			wants = append(wants, want{key, l.front.seq, count, ahead})
		} else if l.waiting+l.active == 0 {
			delete(q.backlogs, key)
		}
	}
	q.mu.Unlock()

	for _, w := range wants {
		jobs, err := find(ctx, q.DB, soloColumns+"WHERE status = 'queued' AND model = ? AND class = ? AND owner = ? AND seq > ? ORDER BY seq LIMIT ?",
			w.model, w.class, w.owner, w.after, w.count)
		if err != nil {
			return err
		}
		q.mu.Lock()
		for _, j := range jobs {
			// After a retry the backlog is read again from further back, past jobs that have begun.
			if a := q.active[j.ID]; a != nil && a.job.Status.Final() {
				break // its last attempt is about to leave
			} else if a != nil {
				q.backlogs[w.backlogKey].front = j
				q.poke()
				continue
			}
			// One that is overdue is left to the sweep, which comes next.
			if l := q.backlogs[w.backlogKey]; l.room(w.ahead) <= 0 || (!j.Due.IsZero() && j.Due.Before(time.Now())) {
				break
			}
			q.begin(ctx, j)
		}
		q.mu.Unlock()
	}
	return nil
}

// advance expires what is due and begins what has room. It returns when to look again.
func (q *solo) advance(ctx context.Context) time.Duration {
	if !q.nextDue.IsZero() && !time.Now().Before(q.nextDue) {
		if err := q.sweep(ctx); err != nil {
			if !store.Down(err) {
				q.Log.Warn("cannot expire or delete old jobs", "error", err)
			}
			q.nextDue = time.Now().Add(10 * retryPause)
		}
	}
	if err := q.feed(ctx); err != nil {
		if !store.Down(err) { // which the server has logged once
			q.Log.Warn("cannot read the next jobs", "error", err)
		}
		return retryPause
	}
	if q.nextDue.IsZero() {
		return time.Hour
	}
	return time.Until(q.nextDue)
}

// gather takes the changes that came during the last sync, so that they share the next.
func (q *solo) gather(first change) []change {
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

func (q *solo) commit(all []change) {
	err := q.transact(all...)
	for _, c := range all {
		if err != nil && len(all) > 1 {
			c.done <- q.transact(c) // one that is too large for the disk must not fail the others
		} else {
			c.done <- err
		}
	}
}

func (q *solo) transact(all ...change) error {
	tx, err := q.DB.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails only after the commit
	afters := make([]func(), len(all))
	for i, c := range all {
		afters[i], err = c.write(tx)
		if err != nil {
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
func (q *solo) change(write func(*sql.Tx) (func(), error)) error {
	c := change{write, make(chan error, 1)}
	select {
	case q.changes <- c:
	case <-q.closed:
		return shuttingDown()
	}
	err := <-c.done
	if store.Full(err) {
		return DiskFull(q.Dir)
	}
	return err
}

func (q *solo) guard(ctx context.Context) (context.Context, func(*error)) {
	return ctx, func(*error) {}
}

func (q *solo) find(ctx context.Context, rest string, args ...any) ([]Job, error) {
	return find(ctx, q.Reader, soloColumns+rest, args...)
}

func (q *solo) runs() (string, any) {
	q.mu.Lock()
	defer q.mu.Unlock()
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(q.active)), func(id string) bool { return q.active[id].job.Status != Running })
	return "id IN (SELECT value FROM json_each($1))", `["` + strings.Join(ids, `","`) + `"]`
}

// describeRemote reads the job again: it has ended since it was read.
func (q *solo) describeRemote(ctx context.Context, j Job) Job {
	if again, _ := q.find(ctx, "WHERE seq = $1", j.seq); len(again) > 0 {
		return again[0]
	}
	return j
}

func (q *solo) inLine(j Job, l *backlog) (ahead int, waits bool) {
	return int(j.place - l.front.place), j.seq > l.front.seq
}

func (q *solo) forecast(ask ticket.Ask) (ticket.Forecast, error) { return q.Scheduler.Forecast(ask) }

func (q *solo) countOpen(_ context.Context, owner string) (all, own int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for key, l := range q.backlogs {
		if key.owner == owner {
			own += l.waiting + l.active
		}
	}
	return q.open, own, nil
}

// started stores that the job can no longer expire, however long drayman may be down.
func (q *solo) started(a *attempt) {
	if a.job.Due.IsZero() {
		return
	}
	seq := a.job.seq
	go func() {
		_ = q.change(func(tx *sql.Tx) (func(), error) { // if it fails, the sweep does the same when the job is due
			_, err := tx.Exec("UPDATE jobs SET due_ms = NULL WHERE seq = ? AND status = 'queued'", seq)
			return nil, err
		})
	}()
}

func (q *solo) prepare(context.Context, *attempt) error { return nil }
func (q *solo) left(*attempt)                           {}
func (q *solo) passOn(Job, *engine.Refusal) bool        { return false }
