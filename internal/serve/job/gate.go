package job

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

const (
	// longestBackOff bounds the time between two tries of a model that is at fault.
	longestBackOff = 15 * time.Second
	// allSeats is more than the jobs of one model that can ever be active.
	allSeats = 1 << 30
)

// gate stands between the jobs of one model and class and the scheduler. There is one for each class so
// that a higher class never waits for a lower one.
//
// Jobs normally pass side by side. While the model is at fault they try it one at a time, with growing
// pauses, until one gets through. Suspects, which are jobs that have failed on a worker, also pass one at a
// time. A suspect whose worker died runs with no other job beside it, so that nobody else is blamed.
type gate struct {
	single chan struct{}       // held by the one job that tries a faulty model, or by the one suspect
	seats  *semaphore.Weighted // a job takes one, or all of them to run alone

	// The rest is guarded by Queue.mu.
	outage     *outage         // nil while the model works
	lastOutage time.Time       // when a probe last showed that the model was at fault
	answered   map[string]bool // the routes on which the model has answered a job
	answers    int             // jobs that it has answered
	failing    map[string]bool // up to two jobs that have failed on its worker since the last answer

	probedAt   time.Time       // when the latest probe began
	probed     *engine.Refusal // how that probe failed, or nil
	probeWorks bool            // the model has answered a probe, so it is known to accept them
	curedAt    time.Time       // when a new worker last answered a probe that the one before it had failed
}

// outage is a time during which a model is at fault.
type outage struct {
	why          *reason.Error
	since, until time.Time // until is the time of the next try
	tries        int
	// inWorker says that the model loads but fails its requests, so only an answer shows that it is well.
	inWorker bool
}

// gateOf needs the lock.
func (q *Queue) gateOf(j Job) *gate {
	key := backlogKey{model: j.Model, class: j.Class}
	if q.gates[key] == nil {
		q.gates[key] = &gate{single: make(chan struct{}, 1), seats: semaphore.NewWeighted(allSeats), answered: map[string]bool{}, failing: map[string]bool{}}
	}
	return q.gates[key]
}

// outageOf returns why the jobs of a backlog wait for their model, or nil. It needs the lock.
func (q *Queue) outageOf(key backlogKey) *outage {
	if g := q.gates[backlogKey{model: key.model, class: key.class}]; g != nil {
		return g.outage
	}
	return nil
}

// enterGate waits until the job may try. Call leaveGate afterwards, whatever it returns.
func (a *attempt) enterGate(ctx context.Context, j Job) error {
	var faulty bool
	a.update(func(*Job) {
		a.suspect = j.Failures > 0 || j.lost >= suspectAt || a.mayBreak
		faulty = a.gate.outage != nil
	})
	if a.suspect || faulty {
		if err := a.takeSingle(ctx); err != nil {
			return err
		}
		if err := a.awaitBackOff(ctx, j); err != nil {
			return err
		}
	}
	return a.takeSeats(ctx, a.mayBreak || j.Failures > 0 && crashed(j.Failure))
}

func (a *attempt) takeSingle(ctx context.Context) error {
	var held bool
	a.update(func(*Job) { held = a.single })
	if held {
		return nil
	}
	a.releaseSeats() // the job that holds single may be waiting for them
	defer a.waitBecause("jobs whose worker has failed are tried again one at a time")()
	select {
	case a.gate.single <- struct{}{}:
		a.update(func(*Job) { a.single = true })
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-a.queue.closing:
		return shuttingDown()
	}
}

// awaitBackOff waits for the time of the model's next try. If the model has recovered meanwhile, a job that
// is no suspect lets the next one through.
func (a *attempt) awaitBackOff(ctx context.Context, j Job) error {
	var current outage
	var begun bool
	a.update(func(live *Job) {
		begun = live.Status == Running
		if o := a.gate.outage; o != nil {
			current = *o
		} else if !a.suspect {
			a.releaseSingle()
		}
	})
	pause := time.Until(current.until)
	if pause <= 0 {
		return nil
	}
	if begun && a.queue.dispatcher.handOff(j, backingOff(pause)) || !a.pause(ctx, pause, current.why) {
		return shuttingDown() // which leaves the job to another node, or to the next run
	}
	return nil
}

func (a *attempt) takeSeats(ctx context.Context, alone bool) error {
	want := int64(1)
	if alone {
		want = allSeats
	}
	if a.seats >= want {
		return nil
	}
	a.releaseSeats()
	if !a.gate.seats.TryAcquire(want) {
		defer a.waitBecause("a job that may have crashed its worker is tried again with no other job beside it")()
		if err := a.gate.seats.Acquire(ctx, want); err != nil {
			return err
		}
	}
	a.seats = want
	return nil
}

// waitBecause shows why the job waits, until the result is called. The jobs behind it need not wait for it.
func (a *attempt) waitBecause(why string) (done func()) {
	a.enter()
	a.update(func(j *Job) { j.Why = reason.New(reason.Backlog, "%s", why) })
	return func() { a.update(func(j *Job) { j.Why = nil }) }
}

// releaseSingle needs the lock.
func (a *attempt) releaseSingle() {
	if a.single {
		a.single = false
		<-a.gate.single
	}
}

func (a *attempt) releaseSeats() {
	a.gate.seats.Release(a.seats)
	a.seats = 0
}

func (a *attempt) leaveGate() {
	a.releaseSeats()
	a.update(func(*Job) { a.releaseSingle() })
}

// backOff notes that the model is at fault, and returns the time until its next try. The reason is logged
// and shown to every key, so it must not be a worker's answer to a job.
func (a *attempt) backOff(why *reason.Error, inWorker bool) time.Duration {
	q, g, now := a.queue, a.gate, time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	if g.outage == nil {
		g.outage = &outage{since: now}
	}
	o := g.outage
	if o.why == nil || o.why.Code != why.Code {
		q.Log.Warn("jobs wait until their model works again", "model", a.job.Model, "class", a.job.Class, "code", why.Code, "cause", why.Message)
	}
	o.why = why
	o.inWorker = o.inWorker || inWorker
	if inWorker {
		g.lastOutage = now
	}
	if now.Before(o.until) { // it is one of several jobs that met the same fault
		return o.until.Sub(now)
	}
	pause := max(min(retryPause<<min(o.tries, 8), longestBackOff), why.RetryAfter)
	if why.Code == reason.UnknownModel || why.Code == reason.WrongKind || why.Code == reason.NeverFits || why.Code == reason.Quarantined {
		pause = min(pause, 2*retryPause) // asking costs nothing, and a new configuration can end these at any time
	}
	o.tries++
	o.until = now.Add(pause)
	return pause
}

// endOutage needs the lock.
func (a *attempt) endOutage() {
	if o := a.gate.outage; o != nil {
		a.queue.Log.Info("the model works again, and its jobs go on", "model", a.job.Model, "class", a.job.Class, "after", time.Since(o.since).Round(time.Second))
		a.gate.outage = nil
	}
}

// noteAnswer records that the model has answered the job.
func (a *attempt) noteAnswer() {
	a.update(func(j *Job) {
		a.gate.answers++
		a.gate.answered[j.Route] = true
		clear(a.gate.failing)
		a.endOutage()
	})
}

// backingOff stands for any outage where a node decides whether to leave a job to the others.
func backingOff(pause time.Duration) *engine.Refusal {
	return &engine.Refusal{Reason: &reason.Error{Code: reason.BackingOff, RetryAfter: pause}}
}
