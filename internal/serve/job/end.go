package job

import (
	"context"
	"net/http"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// sweepStep is how many jobs one write expires, cancels or deletes.
const sweepStep = 200

// outcome is how a job ended: with an output, or with a failure.
type outcome struct {
	status Status
	Output
	failure *engine.Refusal
}

func failed(f *engine.Refusal) outcome { return outcome{status: Failed, failure: f} }

func canceled() outcome {
	return outcome{status: Canceled, failure: engine.Refuse(http.StatusConflict, reason.Canceled, "the job was canceled")}
}

func expired(j Job) outcome {
	return outcome{status: Expired, failure: engine.Refuse(http.StatusConflict, reason.Expired,
		"the job had not begun after %s; submit it again", j.Due.Sub(j.Created).Round(time.Millisecond))}
}

// ending returns the job as it is to be stored with its outcome.
func (q *Queue) ending(j Job, out outcome) Job {
	q.mu.Lock()
	if a := q.active[j.ID]; a != nil && a.job.claim == j.claim {
		j.Started = a.job.Started
	}
	q.mu.Unlock()
	j.Status, j.Failure, j.Ended, j.Due, j.Why, j.PID = out.status, out.failure, time.Now(), time.Time{}, nil, 0
	if j.Keep > 0 {
		j.Due = j.Ended.Add(j.Keep)
	}
	return j
}

// ended notes a final state that has been stored. It needs the lock.
func (q *Queue) ended(j Job) {
	if a := q.active[j.ID]; a != nil {
		a.job = j
		a.cancel()
	}
	q.kept[j.Status]++
	q.ends[j.Status]++
	q.publish(j)
	q.release(j.ID)
}

// release ends the waits for a job. It needs the lock.
func (q *Queue) release(id string) {
	for _, waiter := range q.waiters[id] {
		close(waiter)
	}
	delete(q.waiters, id)
}

// runningHere returns the job's attempt, if that has had its turn.
func (q *Queue) runningHere(j Job) *attempt {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a := q.active[j.ID]; a != nil && a.job.Status == Running {
		return a
	}
	return nil
}

// Cancel ends a job and frees its worker. It leaves one that has ended as it is.
func (q *Queue) Cancel(ctx context.Context, id string) (Job, error) {
	if j, err := q.Get(ctx, id); err != nil || j.Status.Final() {
		return j, err
	}
	if err := q.storage.cancelWhere(ctx, "WHERE id = $1 AND status = 'queued'", id); err != nil {
		return Job{}, err
	}
	return q.Get(ctx, id)
}

// CancelGroup cancels from the back, so that no job begins in the place of one that was canceled.
func (q *Queue) CancelGroup(ctx context.Context, group string) error {
	return q.storage.cancelWhere(ctx, "WHERE grp = $1 AND status = 'queued' ORDER BY seq DESC", group)
}

// DeleteGroup forgets those of a group's jobs that have ended.
func (q *Queue) DeleteGroup(ctx context.Context, group string) error {
	return q.storage.deleteWhere(ctx, "WHERE grp = $1 AND status != 'queued'", group)
}
