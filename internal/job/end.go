package job

import (
	"context"
	"database/sql"
	"net/http"
	"time"

	"drayman/internal/engine"
	"drayman/internal/reason"
)

// sweepStep is how many jobs one transaction expires, cancels or deletes.
const sweepStep = 200

// end is the only way to a final state. It does nothing to a job that has one.
func (q *Queue) end(tx *sql.Tx, j Job, status Status, out outcome) (after func(), err error) {
	q.mu.Lock()
	if a := q.active[j.ID]; a != nil {
		j.Started = a.job.Started
	}
	q.mu.Unlock()
	q.ended++
	j.Status, j.Failure, j.Ended, j.Sequence, j.Due, j.Why, j.PID = status, out.failure, time.Now(), q.ended, time.Time{}, nil, 0
	if j.Keep > 0 {
		j.Due = j.Ended.Add(j.Keep)
	}
	if first, err := conclude(tx, j, out.Output); !first {
		return nil, err
	}
	return func() {
		if a := q.active[j.ID]; a != nil {
			a.job = j
			a.cancel()
		} else {
			q.laneOf(j.lane()).waiting--
		}
		q.open--
		q.kept[status]++
		q.dueAt(j.Due)
		q.publish(j)
		for _, waiter := range q.waiters[j.ID] {
			close(waiter)
		}
		delete(q.waiters, j.ID)
	}, nil
}

// each does something to the jobs that a query picks, in one transaction.
func each(ctx context.Context, tx *sql.Tx, do func(Job) (func(), error), rest string, args ...any) (after func(), count int, err error) {
	jobs, err := find(ctx, tx, rest, args...)
	if err != nil {
		return nil, 0, err
	}
	var afters []func()
	for _, j := range jobs {
		after, err := do(j)
		if err != nil {
			return nil, 0, err
		} else if after != nil {
			afters = append(afters, after)
		}
	}
	return func() {
		for _, after := range afters {
			after()
		}
	}, len(jobs), nil
}

// inSteps repeats each until the query picks nothing more, with other writes in between.
func (q *Queue) inSteps(ctx context.Context, do func(*sql.Tx, Job) (func(), error), where string, args ...any) error {
	ctx = context.WithoutCancel(ctx) // its transactions are shared
	for count := sweepStep; count == sweepStep; {
		err := q.change(func(tx *sql.Tx) (after func(), err error) {
			after, count, err = each(ctx, tx, func(j Job) (func(), error) { return do(tx, j) }, where+" LIMIT ?", append(args, sweepStep)...)
			return after, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *Queue) cancel(tx *sql.Tx, j Job) (func(), error) {
	return q.end(tx, j, Canceled, outcome{failure: engine.Refuse(http.StatusConflict, reason.Canceled, "the job was canceled")})
}

// Cancel ends a job and frees its worker. It leaves one that has ended as it is.
func (q *Queue) Cancel(ctx context.Context, id string) (Job, error) {
	if j, err := q.Get(ctx, id); err != nil || j.Status.Final() {
		return j, err
	}
	if err := q.inSteps(ctx, q.cancel, "WHERE id = ?", id); err != nil {
		return Job{}, err
	}
	return q.Get(ctx, id)
}

// CancelGroup cancels from the back, so that no job begins in the place of one that was canceled.
func (q *Queue) CancelGroup(ctx context.Context, group string) error {
	return q.inSteps(ctx, q.cancel, "WHERE grp = ? AND status = 'queued' ORDER BY seq DESC", group)
}

// DeleteGroup forgets those of a group's jobs that have ended.
func (q *Queue) DeleteGroup(ctx context.Context, group string) error {
	err := q.inSteps(ctx, q.remove, "WHERE grp = ? AND status != 'queued'", group)
	for more := true; more && err == nil; {
		err = q.change(func(tx *sql.Tx) (_ func(), err error) {
			more, err = shrink(tx)
			return nil, err
		})
	}
	return err
}

func (q *Queue) remove(tx *sql.Tx, j Job) (func(), error) {
	return func() { q.kept[j.Status]-- }, remove(tx, j)
}

// shrink gives some unused pages back to the disk, and reports whether that is worth doing again.
func shrink(tx *sql.Tx) (more bool, err error) {
	var before, after int
	if err := tx.QueryRow("PRAGMA freelist_count").Scan(&before); err != nil {
		return false, err
	}
	if _, err := tx.Exec("PRAGMA incremental_vacuum(2048)"); err != nil {
		return false, err
	}
	err = tx.QueryRow("PRAGMA freelist_count").Scan(&after)
	return after > 0 && after < before, err
}

func (q *Queue) dueAt(t time.Time) {
	if !t.IsZero() && (q.nextDue.IsZero() || t.Before(q.nextDue)) {
		q.nextDue = t
	}
}

// sweep takes one step at expiring jobs that have not begun, and at deleting those that have been kept long enough.
func (q *Queue) sweep(ctx context.Context) error {
	var more bool
	err := q.transact(change{write: func(tx *sql.Tx) (func(), error) {
		after, _, err := each(ctx, tx, func(j Job) (func(), error) { return q.overdue(tx, j) },
			"WHERE due_ms <= ? ORDER BY due_ms LIMIT ?", time.Now().UnixMilli(), sweepStep)
		if err == nil {
			more, err = shrink(tx)
		}
		return after, err
	}})
	if err != nil || more {
		return err
	}
	var next sql.NullInt64
	err = q.DB.QueryRowContext(ctx, "SELECT min(due_ms) FROM jobs WHERE due_ms IS NOT NULL").Scan(&next)
	q.nextDue = moment(next)
	return err
}

func (q *Queue) overdue(tx *sql.Tx, j Job) (func(), error) {
	if j.Status.Final() {
		return q.remove(tx, j)
	}
	q.mu.Lock()
	a := q.active[j.ID]
	running := a != nil && a.job.Status == Running
	q.mu.Unlock()
	if running {
		_, err := tx.Exec("UPDATE jobs SET due_ms = NULL WHERE seq = ?", j.seq)
		return func() { a.job.Due = time.Time{} }, err
	}
	return q.end(tx, j, Expired, outcome{failure: engine.Refuse(http.StatusConflict, reason.Expired,
		"the job had not begun after %s; submit it again", j.Due.Sub(j.Created).Round(time.Millisecond))})
}
