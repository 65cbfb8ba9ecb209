package job

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"drayman/internal/engine"
)

func (q *solo) store(jobs []Job, specs []Spec) error {
	drafts := slices.Clone(jobs)
	return q.change(func(tx *sql.Tx) (_ func(), err error) {
		for i, s := range specs {
			jobs[i], err = q.add(tx, drafts[i], s)
			if err != nil {
				return nil, err
			}
		}
		return func() {
			for _, j := range jobs {
				if j.ID != "" {
					q.open++
					q.dueAt(j.Due)
					q.arrived(j)
				}
			}
		}, nil
	})
}

func (q *solo) add(tx *sql.Tx, j Job, s Spec) (Job, error) {
	if s.Once != "" {
		var taken bool
		err := tx.QueryRow("SELECT EXISTS (SELECT 1 FROM jobs WHERE owner = ? AND once = ?)", s.Ask.Key, s.Once).Scan(&taken)
		if taken || err != nil {
			return Job{}, err
		}
	}
	q.mu.Lock()
	l := q.backlogOf(j.backlogKey())
	l.places++ // a write that fails leaves a gap, which is harmless
	j.place = l.places
	q.mu.Unlock()
	err := insert(tx, &j, s)
	return j, err
}

func (q *solo) noteFailure(j Job, f *engine.Refusal) {
	_ = q.change(func(tx *sql.Tx) (func(), error) { // without it the job only gets more attempts
		_, err := tx.Exec("UPDATE jobs SET failures = ?, failure = ? WHERE seq = ? AND status = 'queued'", j.Failures, encodeFailure(f), j.seq)
		return nil, err
	})
}

func (q *solo) finish(j Job, out outcome) error {
	return q.change(func(tx *sql.Tx) (func(), error) { return q.end(tx, j, out) })
}

func (q *solo) cancel(ctx context.Context, where, arg string) error {
	return q.inSteps(ctx, func(tx *sql.Tx, j Job) (func(), error) { return q.end(tx, j, canceled()) }, where, arg)
}

func (q *solo) deleteWhere(ctx context.Context, where, arg string) error {
	err := q.inSteps(ctx, q.remove, where, arg)
	for more := true; more && err == nil; {
		err = q.change(func(tx *sql.Tx) (_ func(), err error) {
			more, err = shrink(tx)
			return nil, err
		})
	}
	return err
}

// end is the only way to a final state. It does nothing to a job that has one.
func (q *solo) end(tx *sql.Tx, j Job, out outcome) (after func(), err error) {
	j = q.ending(j, out)
	q.sequence++
	j.Sequence = q.sequence
	if first, err := conclude(tx, j, out.Output); !first {
		return nil, err
	}
	return func() {
		if q.active[j.ID] == nil {
			q.backlogOf(j.backlogKey()).waiting--
		}
		q.open--
		q.dueAt(j.Due)
		q.ended(j)
	}, nil
}

// each does something to the jobs that a query picks, in one transaction.
func each(ctx context.Context, tx *sql.Tx, do func(Job) (func(), error), rest string, args ...any) (after func(), count int, err error) {
	jobs, err := find(ctx, tx, soloColumns+rest, args...)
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
func (q *solo) inSteps(ctx context.Context, do func(*sql.Tx, Job) (func(), error), where string, args ...any) error {
	ctx = context.WithoutCancel(ctx) // its transactions are shared
	for count := sweepStep; count == sweepStep; {
		err := q.change(func(tx *sql.Tx) (after func(), err error) {
			after, count, err = each(ctx, tx, func(j Job) (func(), error) { return do(tx, j) }, fmt.Sprint(where, " LIMIT ", sweepStep), args...)
			return after, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *solo) remove(tx *sql.Tx, j Job) (func(), error) {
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

func (q *solo) dueAt(t time.Time) {
	if !t.IsZero() && (q.nextDue.IsZero() || t.Before(q.nextDue)) {
		q.nextDue = t
	}
}

// sweep takes one step at expiring jobs that have not begun, and at deleting those that have been kept long enough.
func (q *solo) sweep(ctx context.Context) error {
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

func (q *solo) overdue(tx *sql.Tx, j Job) (func(), error) {
	if j.Status.Final() {
		return q.remove(tx, j)
	}
	if a := q.runningHere(j); a != nil {
		_, err := tx.Exec("UPDATE jobs SET due_ms = NULL WHERE seq = ?", j.seq)
		return func() { a.job.Due = time.Time{} }, err
	}
	return q.end(tx, j, expired(j))
}

func insert(tx *sql.Tx, j *Job, s Spec) error {
	result, err := tx.Exec(`INSERT INTO jobs (id, kind, route, owner, model, class, grp, note, once, digest, place, size, status,
		created_ms, keep_ms, due_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?)`,
		j.ID, j.Kind, j.Route, j.Owner, j.Model, j.Class, orNull(j.Group), j.Note, orNull(s.Once), orNull(s.Digest), j.place, j.size,
		millis(j.Created), j.Keep.Milliseconds(), orNull(millis(j.Due)))
	if err != nil {
		return err
	}
	j.seq, err = result.LastInsertId()
	if err != nil {
		return err
	}
	_, err = tx.Exec("INSERT INTO payloads (seq, body) VALUES (?, coalesce(?, x''))", j.seq, s.Input)
	return err
}

// conclude writes a job's final state, and reports false if it already has one. Only a failed job keeps
// its input.
func conclude(tx *sql.Tx, j Job, out Output) (bool, error) {
	result, err := tx.Exec(`UPDATE jobs SET status = ?, failures = ?, failure = ?, started_ms = ?, ended_ms = ?, ended_seq = ?, due_ms = ?
		WHERE seq = ? AND status = 'queued'`,
		j.Status, j.Failures, orNull(encodeFailure(j.Failure)), orNull(millis(j.Started)), millis(j.Ended), j.Sequence, orNull(millis(j.Due)), j.seq)
	if err != nil {
		return false, err
	}
	if n, err := result.RowsAffected(); n == 0 {
		return false, err
	}
	if _, err := tx.Exec("DELETE FROM suspensions WHERE seq = ?", j.seq); err != nil || j.Status == Failed {
		return err == nil, err
	}
	for start, part := range laterParts(out.Body) {
		if _, err := tx.Exec("INSERT INTO payload_parts VALUES (?, ?, ?)", j.seq, start, part); err != nil {
			return false, err
		}
	}
	_, err = tx.Exec("UPDATE payloads SET content_type = ?, body = coalesce(?, x'') WHERE seq = ?", out.ContentType, firstPart(out.Body), j.seq)
	return err == nil, err
}

func remove(tx *sql.Tx, j Job) error {
	for _, table := range []string{"payloads", "payload_parts"} {
		if _, err := tx.Exec("DELETE FROM "+table+" WHERE seq = ?", j.seq); err != nil {
			return err
		}
	}
	_, err := tx.Exec("DELETE FROM jobs WHERE seq = ?", j.seq)
	return err
}
