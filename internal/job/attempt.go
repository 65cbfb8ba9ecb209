package job

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/ticket"
)

// attempt is a job that has begun: it has a goroutine, and is in the scheduler or about to be.
type attempt struct {
	queue  *Queue
	cancel context.CancelFunc
	// suspect is held by a job that has seen its worker fail, so that two such seldom share a worker,
	// and a bystander is not blamed twice for the same culprit.
	suspect chan struct{}
	// before is closed once the job in front is in the scheduler, and entered once this one is.
	before, entered chan struct{}
	enter           func()

	// These are guarded by Queue.mu.
	job    Job
	ticket ticket.Ticket // of its latest request
	until  time.Time     // the end of a pause

	// So are these, which are of a fleet.
	claimed time.Time
	marked  bool // the database knows that it runs
	dropped bool // its claim is lost, or is to be given back
}

// begin needs the lock.
func (q *Queue) begin(ctx context.Context, j Job) {
	peers := laneKey{model: j.Model, class: j.Class} // a higher class never waits for a lower one
	if q.suspects[peers] == nil {
		q.suspects[peers] = make(chan struct{}, 1)
	}
	l := q.lanes[j.lane()]
	a := &attempt{queue: q, job: j, suspect: q.suspects[peers], entered: make(chan struct{}), claimed: time.Now()}
	a.enter = sync.OnceFunc(func() { close(a.entered) })
	if front := q.active[l.front.ID]; front != nil {
		a.before = front.entered
	}
	ctx, a.cancel = context.WithCancel(ctx)
	q.active[j.ID] = a
	l.waiting, l.active, l.activeBytes, l.front = l.waiting-1, l.active+1, l.activeBytes+j.size, j
	go func() {
		defer a.leave()
		if out, ended := a.pursue(ctx, j); ended {
			a.record(ctx, out)
		}
	}()
}

func (a *attempt) leave() {
	q := a.queue
	a.cancel()
	a.enter()
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[a.job.lane()]
	l.active, l.activeBytes = l.active-1, l.activeBytes-a.job.size
	delete(q.active, a.job.ID)
	q.keeper.left(a)
	q.poke()
}

// pursue tries until the job has ended. It reports false if the job was canceled, or is left for the next run.
func (a *attempt) pursue(ctx context.Context, j Job) (_ outcome, ended bool) {
	q := a.queue
	kind, known := q.kinds[j.Kind]
	if !known {
		return failed(engine.Refuse(http.StatusInternalServerError, reason.Internal,
			"this drayman cannot run jobs of the kind %q; upgrade it, and submit the job again", j.Kind)), true
	}
	if j.lost >= suspectAt+q.Config().Jobs.Attempts {
		return failed(engine.Refuse(http.StatusBadGateway, reason.NodeLost,
			"%d nodes died or went silent while they had this job, so it may be the cause; see their logs before you submit it again", j.lost)), true
	}
	for {
		out, err := a.try(ctx, kind, j)
		if err == nil {
			return outcome{status: Done, Output: out}, true
		}
		f := q.Explain(err)
		pause := max(f.Reason.RetryAfter, retryPause)
		if f.Reason.Code == reason.Quarantined {
			pause = min(pause, 2*retryPause) // `drayman load` or a new configuration can end it at any time
		}
		switch verdict := judge(f, kind.Hurried); {
		case ctx.Err() != nil, verdict == leave, verdict != retry && q.keeper.passOn(j, f):
			return outcome{}, false
		case verdict == fail:
			return failed(f), true
		case verdict == retry && q.diskFull(): // no worker can start, which is not the job's doing
			f = q.Explain(reason.New(reason.DiskFull, "it waits for room on the disk of %s", q.Dir))
		case verdict == retry:
			if j.Failures++; j.Failures >= q.Config().Jobs.Attempts {
				a.update(func(j *Job) { j.Failures++ })
				return failed(gaveUp(f, j.Failures)), true
			}
			if a.noteFailure(j, f); q.keeper.passOn(j, f) {
				return outcome{}, false
			}
			pause = max(pause, retryPause<<min(j.Failures-1, 6))
		}
		if !a.pause(ctx, pause, f.Reason) {
			return outcome{}, false
		}
	}
}

func (a *attempt) try(ctx context.Context, kind Kind, j Job) (Output, error) {
	if j.Failures > 0 || j.lost >= suspectAt {
		a.enter()
		a.update(func(j *Job) {
			j.Why = reason.New(reason.Backlog, "jobs whose worker has failed are tried again one at a time")
		})
		select {
		case a.suspect <- struct{}{}:
			a.update(func(j *Job) { j.Why = nil })
			defer func() { <-a.suspect }()
		case <-ctx.Done():
			return Output{}, ctx.Err()
		}
	}
	if err := a.queue.keeper.prepare(ctx, a); err != nil {
		return Output{}, err
	}
	input, err := a.queue.Output(ctx, j) // until its end, a job's payload is its input
	if err != nil && reason.Of(err, reason.Internal).Code != reason.StoreDown {
		err = reason.New(reason.Internal, "the job's request cannot be read: %v", err)
	}
	if err != nil {
		return Output{}, err
	}
	return kind.Run(ctx, j, input.Body, a)
}

type verdict int

const (
	fail  verdict = iota // trying again would give the same
	retry                // a few times
	wait                 // try again: the job never ran
	leave                // to the next run
)

func judge(f *engine.Refusal, hurried bool) verdict {
	switch f.Reason.Code {
	case reason.ShuttingDown:
		return leave
	case reason.Quarantined, reason.MemoryTaken:
		if hurried {
			return fail
		}
		return wait
	case reason.QueueFull, reason.BackingOff, reason.StoreDown:
		return wait
	case reason.NeverFits:
		return fail
	}
	// A server that asks for patience would otherwise use up the attempts of a whole backlog in moments.
	if busy := f.Status == http.StatusTooManyRequests || f.Status == http.StatusServiceUnavailable; busy && f.Reason.Code == reason.WorkerError && !hurried {
		return wait
	}
	if f.Status >= http.StatusInternalServerError || f.Status == http.StatusTooManyRequests {
		return retry
	}
	return fail
}

func gaveUp(f *engine.Refusal, attempts int) *engine.Refusal {
	last := *f
	if attempts > 1 {
		last.Reason = &reason.Error{Code: f.Reason.Code, Message: fmt.Sprintf("%s (the last of %d attempts)", f.Reason.Message, attempts)}
	}
	return &last
}

func (a *attempt) update(change func(*Job)) {
	a.queue.mu.Lock()
	defer a.queue.mu.Unlock()
	change(&a.job)
}

// noteFailure stores the count, so that a restart does not begin it again.
func (a *attempt) noteFailure(j Job, f *engine.Refusal) {
	a.update(func(live *Job) { live.Failures, live.Failure = j.Failures, f })
	a.queue.keeper.noteFailure(j, f)
}

// pause reports false if the job is not to go on.
func (a *attempt) pause(ctx context.Context, d time.Duration, why *reason.Error) bool {
	a.enter()
	a.update(func(j *Job) { j.Why, a.until = why, time.Now().Add(max(d, why.RetryAfter)) })
	defer a.update(func(j *Job) { j.Why, a.until = nil, time.Time{} })
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-a.queue.closing:
	}
	return false
}

// record writes the outcome. While the disk refuses it, the job keeps it, and its place in its lane.
func (a *attempt) record(ctx context.Context, out outcome) {
	q := a.queue
	var j Job
	a.update(func(live *Job) { j = *live })
	for warned := false; ; warned = true {
		err := q.keeper.finish(j, out)
		if err == nil {
			return
		}
		if !warned {
			q.Log.Warn("a job's result cannot be stored yet, and is held until it can", "job", j.ID, "error", err)
		}
		why, ok := errors.AsType[*reason.Error](err)
		if !ok || why.Code == reason.DiskFull {
			why = reason.New(reason.Of(err, reason.Internal).Code, "its result is held until it can be stored: %v", err)
		}
		if !a.pause(ctx, retryPause, why) {
			return
		}
	}
}

// Admit passes one of the job's requests to the scheduler, and follows it there.
func (a *attempt) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	q := a.queue
	defer a.enter()
	if a.before != nil {
		<-a.before // jobs read their inputs side by side, but enter in order
	}
	a.update(func(j *Job) { ask.Job = j.ID })
	forecast, unknown := q.Scheduler.Forecast(ask)
	t, err := q.Scheduler.Admit(ask)
	if err != nil {
		return nil, err
	}
	a.update(func(j *Job) {
		if a.ticket = t; unknown == nil && !ask.Trivial {
			q.lanes[j.lane()].learn(forecast)
		}
	})
	q.poke()
	return ticket.Follow(t, a.started), nil
}

func (a *attempt) started(turn ticket.Turn) {
	a.update(func(j *Job) {
		if j.PID = turn.PID; j.Status == Queued && !a.dropped {
			j.Status, j.Started = Running, time.Now()
			a.queue.publish(*j)
			a.queue.keeper.started(a)
		}
	})
}
