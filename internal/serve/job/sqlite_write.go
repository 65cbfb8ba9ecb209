package job

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"time"

	"drayman/internal/engine"
	"drayman/internal/store"
)

func (s *sqliteStore) insert(jobs []Job, specs []Spec) error {
	drafts := slices.Clone(jobs)
	return s.change(func(tx *sql.Tx) (_ func(), err error) {
		for i, spec := range specs {
			jobs[i], err = s.add(tx, drafts[i], spec)
			if err != nil {
				return nil, err
			}
		}
		return func() {
			for _, j := range jobs {
				if j.ID != "" {
					s.open++
					s.dueAt(j.Due)
					s.arrived(j)
				}
			}
		}, nil
	})
}

func (s *sqliteStore) add(tx *sql.Tx, j Job, spec Spec) (Job, error) {
	if spec.Once != "" {
		var taken bool
		err := tx.QueryRow("SELECT EXISTS (SELECT 1 FROM jobs WHERE owner = ? AND once = ?)", spec.Ask.Key, spec.Once).Scan(&taken)
		if taken || err != nil {
			return Job{}, err
		}
	}
	s.mu.Lock()
	l := s.backlogOf(j.backlogKey())
	l.lastPosition++ // a write that fails leaves a gap, which is harmless
	j.position = l.lastPosition
	s.mu.Unlock()
	err := insert(tx, &j, spec)
	return j, err
}

func (s *sqliteStore) saveFailure(j Job, f *engine.Refusal) {
	_ = s.change(func(tx *sql.Tx) (func(), error) { // without it the job only gets more attempts
		_, err := tx.Exec("UPDATE jobs SET failures = ?, failure = ? WHERE seq = ? AND status = 'queued'", j.Failures, encodeFailure(f), j.seq)
		return nil, err
	})
}

func (s *sqliteStore) finish(j Job, out outcome) error {
	return s.change(func(tx *sql.Tx) (func(), error) { return s.end(tx, j, out) })
}

func (s *sqliteStore) cancelWhere(ctx context.Context, where, arg string) error {
	return s.inSteps(ctx, func(tx *sql.Tx, j Job) (func(), error) { return s.end(tx, j, canceled()) }, where, arg)
}

func (s *sqliteStore) deleteWhere(ctx context.Context, where, arg string) error {
	err := s.inSteps(ctx, s.remove, where, arg)
	for more := true; more && err == nil; {
		err = s.change(func(tx *sql.Tx) (_ func(), err error) {
			more, err = shrink(tx)
			return nil, err
		})
	}
	return err
}

// end is the only way to a final state. It does nothing to a job that has one.
func (s *sqliteStore) end(tx *sql.Tx, j Job, out outcome) (after func(), err error) {
	j = s.ending(j, out)
	s.sequence++
	j.Sequence = s.sequence
	if first, err := writeOutcome(tx, j, out.Output); !first {
		return nil, err
	}
	return func() {
		if s.active[j.ID] == nil {
			s.backlogOf(j.backlogKey()).waiting--
		}
		s.open--
		s.dueAt(j.Due)
		s.ended(j)
	}, nil
}

// each does something to the jobs that a query picks, in one transaction.
func each(ctx context.Context, tx *sql.Tx, do func(Job) (func(), error), rest string, args ...any) (after func(), count int, err error) {
	jobs, err := find(ctx, tx, sqliteColumns+rest, args...)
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
func (s *sqliteStore) inSteps(ctx context.Context, do func(*sql.Tx, Job) (func(), error), where string, args ...any) error {
	ctx = context.WithoutCancel(ctx) // its transactions are shared
	for count := sweepStep; count == sweepStep; {
		err := s.change(func(tx *sql.Tx) (after func(), err error) {
			after, count, err = each(ctx, tx, func(j Job) (func(), error) { return do(tx, j) }, fmt.Sprint(where, " LIMIT ", sweepStep), args...)
			return after, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *sqliteStore) remove(tx *sql.Tx, j Job) (func(), error) {
	return func() { s.kept[j.Status]-- }, remove(tx, j)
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

func (s *sqliteStore) dueAt(t time.Time) {
	if !t.IsZero() && (s.nextDue.IsZero() || t.Before(s.nextDue)) {
		s.nextDue = t
	}
}

// sweep takes one step at expiring jobs that have not begun, and at deleting those that have been kept long enough.
func (s *sqliteStore) sweep(ctx context.Context) error {
	var more bool
	err := s.transact(change{write: func(tx *sql.Tx) (func(), error) {
		after, _, err := each(ctx, tx, func(j Job) (func(), error) { return s.overdue(tx, j) },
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
	err = s.DB.QueryRowContext(ctx, "SELECT min(due_ms) FROM jobs WHERE due_ms IS NOT NULL").Scan(&next)
	s.nextDue = moment(next)
	return err
}

func (s *sqliteStore) overdue(tx *sql.Tx, j Job) (func(), error) {
	if j.Status.Final() {
		return s.remove(tx, j)
	}
	if a := s.runningHere(j); a != nil {
		_, err := tx.Exec("UPDATE jobs SET due_ms = NULL WHERE seq = ?", j.seq)
		return func() { a.job.Due = time.Time{} }, err
	}
	return s.end(tx, j, expired(j))
}

func insert(tx *sql.Tx, j *Job, s Spec) error {
	result, err := tx.Exec(`INSERT INTO jobs (id, kind, route, owner, model, class, grp, note, once, digest, place, size, status,
		created_ms, keep_ms, due_ms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?)`,
		j.ID, j.Kind, j.Route, j.Owner, j.Model, j.Class, orNull(j.Group), j.Note, orNull(s.Once), orNull(s.Digest), j.position, j.size,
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

// writeOutcome writes a job's final state, and reports false if it already has one. Only a failed job keeps
// its input.
func writeOutcome(tx *sql.Tx, j Job, out Output) (bool, error) {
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

// sweepIfDue runs a sweep if some job is due, and puts the next one off if that fails.
func (s *sqliteStore) sweepIfDue(ctx context.Context) {
	if !s.nextDue.IsZero() && !time.Now().Before(s.nextDue) {
		if err := s.sweep(ctx); err != nil {
			if !store.Down(err) {
				s.Log.Warn("cannot expire or delete old jobs", "error", err)
			}
			s.nextDue = time.Now().Add(10 * retryPause)
		}
	}
}

// clearExpiry stores that a job can no longer expire. If that fails, the sweep does the same when the job is due.
func (s *sqliteStore) clearExpiry(seq int64) {
	_ = s.change(func(tx *sql.Tx) (func(), error) {
		_, err := tx.Exec("UPDATE jobs SET due_ms = NULL WHERE seq = ? AND status = 'queued'", seq)
		return nil, err
	})
}

func (s *sqliteStore) requeue(_ context.Context, jobs []Job) (int, error) {
	var queued []Job
	err := s.change(func(tx *sql.Tx) (func(), error) {
		queued = nil
		for _, j := range jobs {
			result, err := tx.Exec(reopen+" WHERE seq = ? AND "+keepsRequest, j.seq)
			if err != nil {
				return nil, err
			}
			if n, _ := result.RowsAffected(); n > 0 {
				queued = append(queued, j)
			}
		}
		return func() {
			for _, j := range queued {
				j.Status, j.Failures, j.Failure, j.Sequence = Queued, 0, nil, 0
				j.Started, j.Ended, j.Due = time.Time{}, time.Time{}, time.Time{}
				s.kept[Failed]--
				s.open++
				s.arrived(j)
				if l := s.backlogs[j.backlogKey()]; j.seq <= l.front.seq { // feed goes back for it
					l.front = Job{seq: j.seq - 1, position: j.position - 1}
				}
			}
		}, nil
	})
	return len(queued), err
}

func (s *sqliteStore) keepFailed(_ context.Context, group string, until time.Time) error {
	return s.change(func(tx *sql.Tx) (func(), error) {
		_, err := tx.Exec(keepFailed, group, millis(until))
		return func() { s.dueAt(until) }, err
	})
}

func (s *sqliteStore) saveProgress(j Job, state []byte) error {
	return s.change(func(tx *sql.Tx) (func(), error) {
		_, err := tx.Exec("INSERT OR REPLACE INTO suspensions SELECT seq, ? FROM jobs WHERE seq = ? AND status = 'queued'", state, j.seq)
		return nil, err
	})
}
