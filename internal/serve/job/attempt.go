package job

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// attempt is a job that has begun: it has a goroutine, and is in the scheduler or about to be.
type attempt struct {
	queue  *Queue
	cancel context.CancelFunc
	gate   *gate
	gone   chan struct{} // closed once the attempt has left
	// before is closed once the job in front is in the scheduler, and entered once this one is.
	before, entered chan struct{}
	enter           func()

	// These belong to the attempt's goroutine.
	seats            int64 // that it holds at the gate
	startOver        bool  // its saved progress is not used, since that may be what made it fail
	mayBreak         bool  // it failed on a worker that worked again only after a restart, so it now runs alone
	hasFailed        bool  // on a worker, whoever was at fault
	answersAtFailure int   // gate.answers at that time
	excused          int   // last attempts that did not count, because other requests were on the worker too
	delays           int   // times that a working model has answered that it is busy, up to freeDelays

	// These are guarded by Queue.mu.
	single  bool // it holds gate.single
	suspect bool // it keeps that until the end of its try
	request request
	job     Job
	ticket  ticket.Ticket // of its latest request
	slotAt  time.Time     // when its latest request got its turn
	until   time.Time     // the end of a pause

	// So are these, which are of a fleet.
	claimed time.Time
	marked  bool // the database knows that it runs
	dropped bool // its claim is lost, or is to be given back
}

// request is how far the latest request of a try has come.
type request struct {
	kind      launch.Kind
	resumable bool
	waiting   bool // it is in the scheduler, and has had no turn
	running   bool // it has had a turn
}

// begin needs the lock.
func (q *Queue) begin(ctx context.Context, j Job) {
	l := q.backlogs[j.backlogKey()]
	a := &attempt{queue: q, job: j, gate: q.gateOf(j), gone: make(chan struct{}), entered: make(chan struct{}), claimed: time.Now()}
	a.enter = sync.OnceFunc(func() { close(a.entered) })
	if front := q.active[l.front.ID]; front != nil {
		a.before = front.entered
	}
	ctx, a.cancel = context.WithCancel(ctx)
	q.active[j.ID] = a
	l.waiting, l.active, l.activeBytes, l.front = l.waiting-1, l.active+1, l.activeBytes+j.size, j
	go func() {
		defer a.leave()
		if out, ended := a.runToEnd(ctx, j); ended {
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
	l := q.backlogs[a.job.backlogKey()]
	l.active, l.activeBytes = l.active-1, l.activeBytes-a.job.size
	delete(q.active, a.job.ID)
	close(a.gone)
	q.dispatcher.onExit(a)
	q.wakeDispatcher()
}

// runToEnd tries until the job has ended. It reports false if the job was canceled, or is left for the next run.
func (a *attempt) runToEnd(ctx context.Context, j Job) (_ outcome, ended bool) {
	q := a.queue
	if j.lost >= suspectAt+q.Config().Jobs.Attempts {
		return failed(engine.Refuse(http.StatusBadGateway, reason.NodeLost,
			"%d nodes died or went silent while they had this job, so it may be the cause; see their logs before you submit it again", j.lost)), true
	}
	for {
		out, verdict, f := a.judgedTry(ctx, j)
		if f == nil {
			return outcome{status: Done, Output: out}, true
		}
		pause := max(f.Reason.RetryAfter, retryPause)
		if busy(f) && a.delays > 0 {
			pause = max(pause, retryPause<<(a.delays-1))
		}
		switch verdict {
		case leave:
			return outcome{}, false
		case fail:
			return failed(f), true
		case modelDown:
			pause = retryPause // the gate has the rest of the wait
		case retry:
			attempts := q.Config().Jobs.Attempts
			switch {
			case j.Failures+1 < attempts:
				j.Failures++
			case f.Reason.Shared && a.excused < attempts: // a live request may have been the cause
				a.excused++
			default:
				a.update(func(live *Job) { live.Failures = j.Failures + 1 })
				return failed(gaveUp(f, j.Failures+1)), true
			}
			j.Failure, a.startOver = f, true
			a.noteFailure(j)
			pause = max(pause, retryPause<<min(max(j.Failures-1, 0), 6))
		case wait:
		}
		if !a.pause(ctx, pause, f.Reason) {
			return outcome{}, false
		}
	}
}

// judgedTry returns the job's output, or a failure and the verdict on it.
func (a *attempt) judgedTry(ctx context.Context, j Job) (Output, verdict, *engine.Refusal) {
	q := a.queue
	kind, known := q.kinds[j.Kind]
	if !known {
		return Output{}, wait, q.Explain(reason.New(reason.Internal, "this drayman cannot run jobs of the kind %q; upgrade it", j.Kind))
	}
	if _, known := q.Config().Classes[j.Class]; !known {
		return Output{}, wait, q.Explain(reason.New(reason.BadRequest, "its class %q is no longer configured; put the class back, or cancel the job", j.Class))
	}
	defer a.leaveGate()
	out, err := a.try(ctx, kind, j)
	if err == nil {
		a.noteAnswer()
		return out, 0, nil
	}
	if unread, ok := errors.AsType[unreadable](err); ok && ctx.Err() == nil {
		return Output{}, wait, q.Explain(reason.New(reason.Of(unread.error, reason.Internal).Code, "its request cannot be read yet: %v", unread))
	}
	verdict, f := a.judge(ctx, j, q.Explain(err), kind.FailFast)
	return Output{}, verdict, f
}

func (a *attempt) try(ctx context.Context, kind Kind, j Job) (Output, error) {
	a.update(func(*Job) { a.request = request{} })
	if err := a.enterGate(ctx, j); err != nil {
		return Output{}, err
	}
	if err := a.queue.dispatcher.beforeTry(ctx, a); err != nil {
		return Output{}, err
	}
	if j.size > largeInput {
		return a.runLarge(ctx, kind, j)
	}
	return a.run(ctx, kind, j, a)
}

// unreadable is a failure to read a job's input from the database.
type unreadable struct{ error }

func (a *attempt) run(ctx context.Context, kind Kind, j Job, admitter ticket.Admitter) (Output, error) {
	input, state, err := a.queue.input(ctx, j)
	if errors.Is(err, sql.ErrNoRows) {
		return Output{}, engine.Refuse(http.StatusGone, reason.NotFound, "the job's request is missing from the database; submit it again")
	} else if err != nil {
		return Output{}, unreadable{err}
	}
	j.Suspension.State = state
	return a.runSuspendable(ctx, kind, j, input, admitter)
}

// input reads a queued job's payload, and the progress that it has saved.
func (q *Queue) input(ctx context.Context, j Job) (input, state []byte, err error) {
	ctx, done := q.storage.guard(ctx)
	defer done(&err)
	err = q.reader.QueryRowContext(ctx, "SELECT body, state FROM payloads LEFT JOIN suspensions USING (seq) WHERE seq = $1", j.seq).Scan(&input, &state)
	return input, state, err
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
func (a *attempt) noteFailure(j Job) {
	a.update(func(live *Job) { live.Failures, live.Failure = j.Failures, j.Failure })
	a.queue.storage.saveFailure(j, j.Failure)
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

// record writes the outcome. While the disk refuses it, the job keeps it, and its place in its backlog.
func (a *attempt) record(ctx context.Context, out outcome) {
	q := a.queue
	var j Job
	a.update(func(live *Job) { j = *live })
	for warned := false; ; warned = true {
		err := q.storage.finish(j, out)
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
	var deadline time.Duration
	a.update(func(j *Job) {
		ask.Job, deadline = j.ID, j.timeLeft()
		a.request = request{kind: ask.Kind, resumable: ask.Resumable}
	})
	forecast, unknown := q.Scheduler.Forecast(ask)
	ask.Deadline = deadline
	t, err := q.admit(ask)
	if err != nil {
		return nil, err
	}
	a.update(func(j *Job) {
		a.ticket, a.request.waiting = t, true
		if unknown == nil && !ask.Trivial {
			q.backlogs[j.backlogKey()].learn(forecast)
		}
	})
	q.wakeDispatcher()
	return ticket.Follow(t, a.started), nil
}

func (a *attempt) started(turn ticket.Turn) {
	a.update(func(j *Job) {
		j.PID = turn.PID
		a.slotAt = time.Now()
		a.request.waiting, a.request.running = false, true
		if o := a.gate.outage; o != nil && !o.inWorker {
			a.endOutage()
		}
		if a.gate.outage == nil && !a.suspect {
			a.releaseSingle()
		}
		if j.Status == Queued && !a.dropped {
			j.Status, j.Started = Running, time.Now()
			a.queue.dispatcher.onStart(a)
			j.Due = time.Time{}
			a.queue.publish(*j)
		}
	})
}
