package jobs

import (
	"context"
	"net/http"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/serve/job"
)

// retryStep is how many jobs are requeued in one write.
const retryStep = 200

// Retried is the reply to a retry of a model's or a batch's jobs. Its JSON form is public.
type Retried struct {
	Retried int `json:"retried"`
	Skipped int `json:"skipped"` // failed jobs that no longer have their requests
}

// Batches lets the lines of a batch run again, even if the batch has ended.
type Batches interface {
	// Reopen calls retry while preventing the batch from ending. A batch that had
	// already ended runs again, so that its files get the new results.
	Reopen(ctx context.Context, batch string, retry func() error) error
}

// requeue queues failed jobs again, and returns how many.
func (s *Service) requeue(ctx context.Context, jobs ...job.Job) (total int, err error) {
	byBatch := map[string][]job.Job{}
	for _, j := range jobs {
		byBatch[batchOf(j)] = append(byBatch[batchOf(j)], j)
	}
	for batch, lines := range byBatch {
		retry := func() error {
			n, err := s.queue.Retry(ctx, lines...)
			total += n
			return err
		}
		if batch == "" {
			err = retry()
		} else {
			err = s.Batches.Reopen(ctx, batch, retry)
		}
		if err != nil {
			break
		}
	}
	return total, err
}

func (s *Service) retryOne(x *api.Exchange) error {
	id := x.R.PathValue("job")
	j, err := Find(x, s.queue, id)
	if err != nil {
		return err
	}
	if j.Status != job.Failed {
		return job.CannotRetry(j)
	}
	n, err := s.requeue(x.R.Context(), j)
	if err != nil {
		return err
	}
	j, err = s.queue.Get(x.R.Context(), id)
	if err != nil {
		return err
	} else if n == 0 {
		return job.CannotRetry(j)
	}
	return x.JSON(http.StatusOK, viewOf(j))
}

// retryAll retries the caller's failed jobs of a model or a batch.
func (s *Service) retryAll(x *api.Exchange) error {
	f := filterOf(x)
	if f.Model == "" && f.Group == "" {
		return reason.New(reason.BadRequest, "say which failed jobs to retry, with ?model=NAME or ?batch_id=ID; for one job, POST %s/ID/retry", jobsPath)
	}
	f.Status, f.OldestFirst, f.Limit = job.Failed, true, retryStep
	ctx := x.R.Context()
	var done Retried
	for more := true; more; {
		page, err := s.queue.List(ctx, f)
		if err != nil {
			return err
		}
		n, err := s.requeue(ctx, page...)
		if err != nil {
			return err
		}
		done.Retried += n
		done.Skipped += len(page) - n
		more = len(page) == retryStep
		if more {
			f = f.Past(page[retryStep-1])
		}
	}
	return x.JSON(http.StatusOK, done)
}
