package job

import (
	"context"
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
	return q.storage.requeue(ctx, jobs)
}

// CannotRetry explains why Retry has passed over a job.
func CannotRetry(j Job) error {
	if j.Status == Failed {
		return reason.New(reason.Conflict, "%s failed under a version of drayman that did not keep its request; submit it again", j.ID)
	}
	return reason.New(reason.Conflict, "%s has the status %q, and only a job with the status \"error\" can be retried", j.ID, j.Status)
}

// ClearGroup forgets a group's jobs that have ended, except the failed ones. Those can still be retried, and
// are kept for so long.
func (q *Queue) ClearGroup(ctx context.Context, group string, keep time.Duration) error {
	if err := q.storage.keepFailed(ctx, group, time.Now().Add(keep)); err != nil {
		return err
	}
	return q.storage.deleteWhere(ctx, "WHERE grp = $1 AND status IN ('done', 'canceled', 'expired')", group)
}

const keepFailed = "UPDATE jobs SET due_ms = $2 WHERE grp = $1 AND status = 'error' AND due_ms IS NULL"
