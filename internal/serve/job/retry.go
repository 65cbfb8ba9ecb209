package job

import (
	"context"
	"database/sql"
	"time"

	"drayman/internal/core/reason"
)

// retried stands in the place of a status in the notice of a job that has been queued again.
const retried Status = "retried"

// keepsRequest is the condition on a job that can be retried. Earlier versions dropped a failed job's request.
const keepsRequest = "status = 'error' AND EXISTS (SELECT 1 FROM payloads WHERE payloads.seq = jobs.seq AND length(body) > 0)"

// reopen turns a failed job into one that has never run. It keeps its id, and its place among the others.
const reopen = "UPDATE jobs SET status = 'queued', failures = 0, failure = NULL, started_ms = NULL, ended_ms = NULL, ended_seq = NULL, due_ms = NULL"

// Retry queues failed jobs again, and returns how many. It passes over the others, and those that have lost
// their request.
func (q *Queue) Retry(ctx context.Context, jobs ...Job) (int, error) {
	for _, j := range jobs {
		q.mu.Lock()
		a := q.active[j.ID]
		q.mu.Unlock()
		if a != nil && j.Status == Failed { // it has only just failed, and its last attempt is about to leave
			select {
			case <-a.gone:
			case <-time.After(retryPause): // or somebody else has retried it, and this is a new attempt
			}
		}
	}
	return q.keeper.retry(ctx, jobs)
}

// CannotRetry explains why Retry has passed over a job.
func CannotRetry(j Job) error {
	if j.Status == Failed {
		return reason.New(reason.Conflict, "%s failed under a version of drayman that did not keep its request; submit it again", j.ID)
	}
	return reason.New(reason.Conflict, "%s has the status %q, and only a job with the status \"error\" can be retried", j.ID, j.Status)
}

func (q *solo) retry(_ context.Context, jobs []Job) (int, error) {
	var queued []Job
	err := q.change(func(tx *sql.Tx) (func(), error) {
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
				q.kept[Failed]--
				q.open++
				q.arrived(j)
				if l := q.backlogs[j.backlogKey()]; j.seq <= l.front.seq { // feed goes back for it
					l.front = Job{seq: j.seq - 1, place: j.place - 1}
				}
			}
		}, nil
	})
	return len(queued), err
}

func (m *member) retry(outer context.Context, jobs []Job) (_ int, err error) {
	ctx, done := m.guard(outer)
	defer done(&err)
	// The new token fences off any result of the earlier run that is still on its way.
	queued, err := find(ctx, m.reader, reopen+", node = NULL, lost = 0, claim = claim + 1 WHERE "+inOrder+" AND "+keepsRequest+" RETURNING "+claimColumns, seqs(jobs))
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, j := range queued {
		m.lastEnds.forget(j.ID)
		m.arrived(j)
		m.tell(retried, j.ID)
	}
	m.outdate(staleNow)
	return len(queued), err
}

// ClearGroup forgets a group's jobs that have ended, except the failed ones. Those can still be retried, and
// are kept for so long.
func (q *Queue) ClearGroup(ctx context.Context, group string, keep time.Duration) error {
	if err := q.keeper.keepFailed(ctx, group, time.Now().Add(keep)); err != nil {
		return err
	}
	return q.keeper.deleteWhere(ctx, "WHERE grp = $1 AND status IN ('done', 'canceled', 'expired')", group)
}

const keepFailed = "UPDATE jobs SET due_ms = $2 WHERE grp = $1 AND status = 'error' AND due_ms IS NULL"

func (q *solo) keepFailed(_ context.Context, group string, until time.Time) error {
	return q.change(func(tx *sql.Tx) (func(), error) {
		_, err := tx.Exec(keepFailed, group, millis(until))
		return func() { q.dueAt(until) }, err
	})
}

func (m *member) keepFailed(ctx context.Context, group string, until time.Time) error {
	_, err := m.exec(ctx, keepFailed, group, millis(until))
	return err
}
