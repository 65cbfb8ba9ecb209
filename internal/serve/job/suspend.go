package job

import (
	"context"

	"drayman/internal/core/ticket"
)

// Suspension lets a job's progress outlive the process. Its bytes belong to the kind.
type Suspension struct {
	// State is what an earlier run has saved, or nil.
	State []byte
	// Save takes the progress of a run that is about to return an error. It is stored with the job.
	Save func(state []byte)
}

// runSuspendable is Kind.Run. When drayman begins to stop, it cuts a resumable request short at once, where
// any other gets the time to finish. Then it stores the progress that the run has saved.
func (a *attempt) runSuspendable(ctx context.Context, kind Kind, j Job, input []byte, admitter ticket.Admitter) (Output, error) {
	q := a.queue
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(q.stopping, func() {
		var resumable bool
		a.update(func(*Job) { resumable = a.request.resumable })
		if resumable && kind.Suspends {
			stop(shuttingDown())
		}
	})()

	var saved []byte
	j.Suspension.Save = func(state []byte) { saved = state }
	if a.startOver {
		j.Suspension.State = nil
	}
	out, err := kind.Run(ctx, j, input, admitter)
	if err != nil && saved != nil {
		if err := q.storage.saveProgress(j, saved); err != nil {
			q.Log.Warn("a job's progress cannot be stored, so that work will be done again", "job", j.ID, "error", err)
		} else {
			a.startOver = false
		}
	}
	return out, err
}
