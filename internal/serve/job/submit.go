package job

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/size"
)

// Submit returns once the job is on disk, with the ETA that it is promised. A refusal is a *reason.Error.
func (q *Queue) Submit(ctx context.Context, s Spec) (Job, error) {
	if j, found, err := q.Earlier(ctx, s); found || err != nil {
		return j, err
	}
	if q.Hold != nil {
		release, err := q.Hold(ctx, q.Config(), s.Ask.Model)
		if err != nil {
			return Job{}, err
		}
		defer release()
	}
	forecast, err := q.Forecast(s.Ask)
	if err != nil {
		return Job{}, err
	}
	open, own, err := q.storage.countOpen(ctx, s.Ask.Key)
	if err != nil {
		return Job{}, err
	}
	key := backlogKey{s.Ask.Model, s.Ask.Class, s.Ask.Key}
	q.mu.Lock()
	waiting := 0
	if l := q.backlogs[key]; l != nil {
		waiting = l.waiting
	}
	eta := forecast.ETA + q.backlogTime(key, waiting)
	q.mu.Unlock()
	bound := boundBehind(forecast.Bound, eta-forecast.ETA)

	var refusal *reason.Error
	cfg := q.Config()
	// A key that has less than an even share is never refused for the others' jobs.
	if most := cfg.Jobs.MaxQueued; open >= most && own >= max(most/max(len(cfg.Keys), 1), 1) {
		refusal = reason.New(reason.QueueFull, "the `jobs.max_queued` limit of %d is reached, and %d of the waiting jobs are yours; try later", most, own)
	} else if forecast.TooLate != nil {
		return Job{}, forecast.TooLate
	} else if d := s.Ask.Deadline; d > 0 && eta > d {
		refusal = reason.New(reason.DeadlineTooSoon, "model %q would need about %s, more than the deadline of %s; allow more time or try later",
			s.Ask.Model, eta.Round(time.Millisecond), d)
	}
	if refusal != nil {
		refusal.ETA, refusal.RetryAfter = eta, forecast.ETA-forecast.Run
		refusal.Bound, refusal.Guess = bound, forecast.Guess
		return Job{}, refusal
	}
	jobs, err := q.Store(s)
	if err != nil {
		return Job{}, err
	}
	if jobs[0].ID == "" { // its twin came at the same moment
		j, _, err := q.Earlier(ctx, s)
		return j, err
	}
	jobs[0].ETA, jobs[0].Bound, jobs[0].Guess = eta, bound, forecast.Guess
	return jobs[0], nil
}

// Forecast is what a job would be promised without a backlog. It refuses one that no node can serve.
func (q *Queue) Forecast(ask ticket.Ask) (ticket.Forecast, error) { return q.dispatcher.forecast(ask) }

// Earlier finds the job that has the spec's idempotency key.
func (q *Queue) Earlier(ctx context.Context, s Spec) (_ Job, found bool, err error) {
	if s.Once == "" {
		return Job{}, false, nil
	}
	ctx, done := q.storage.guard(ctx)
	defer done(&err)
	var id, digest string
	err = q.reader.QueryRowContext(ctx, "SELECT id, coalesce(digest, '') FROM jobs WHERE owner = $1 AND once = $2", s.Ask.Key, s.Once).Scan(&id, &digest)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return Job{}, false, nil
	case err != nil:
		return Job{}, false, err
	case digest != s.Digest:
		return Job{}, true, reason.New(reason.Conflict, "this Idempotency-Key belongs to %s, whose request was a different one; use a new key", id)
	}
	j, err := q.Get(ctx, id)
	return j, true, err
}

// Room refuses to store so many bytes if that would leave too little for the results of accepted jobs.
func (q *Queue) Room(bytes int64) error {
	least := q.Config().Jobs.MinFree
	// SQLite writes everything twice. A file system that does not tell its free space fails at the write.
	if free, known := atomicfile.Free(q.Dir); known && free-2*bytes < least {
		return reason.New(reason.DiskFull, "the disk of %s is nearly full: %s is free, and `jobs.min_free` keeps %s for results; "+
			"free some space. Jobs that were accepted are safe", q.Dir, size.Format(free), size.Format(least))
	}
	return nil
}

func (q *Queue) diskFull() bool {
	free, known := atomicfile.Free(q.Dir)
	return known && free < size.MiB
}

// Store syncs all of the jobs or none, whatever their ETAs. For a spec whose idempotency key is taken,
// it stores nothing and returns the zero Job.
func (q *Queue) Store(specs ...Spec) ([]Job, error) {
	var bytes int64
	for _, s := range specs {
		bytes += int64(len(s.Input))
	}
	if err := q.Room(bytes); err != nil {
		return nil, err
	}
	jobs := make([]Job, len(specs))
	for i, s := range specs {
		note, err := noteWithDeadline(s)
		if err != nil {
			return nil, err
		}
		jobs[i] = Job{
			ID: NewID("job_"), Kind: s.Kind, Route: s.Route, Owner: s.Ask.Key, Model: s.Ask.Model, Class: s.Ask.Class, Group: s.Group, Note: note,
			Status: Queued, Created: time.Now(), Due: s.Expires, Keep: s.Keep, size: int64(len(s.Input)) + s.Reads,
		}
	}
	return jobs, q.storage.insert(jobs, specs)
}

// arrived notes a job that has been stored. It needs the lock.
func (q *Queue) arrived(j Job) {
	q.backlogOf(j.backlogKey()).waiting++
	q.publish(j)
}
