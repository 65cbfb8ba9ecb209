package job

import (
	"context"
	"errors"
	"net/http"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// This file decides whose fault a failed try was. A job that never reached a worker is not at fault. One
// that failed on a worker is at fault only if the model then answers a probe: the smallest request of its kind.

const (
	// A model that has failed a probe within flakyFor may answer one by luck. It must then answer flakyProbes in a row
	// before a job fails for good.
	flakyFor    = 15 * time.Minute
	flakyProbes = 8
	// A worker may answer that it is busy this many times before that counts as a failed attempt. The pauses double, and
	// together outlast a rate limit that counts by the minute.
	freeDelays = 6
)

type verdict int

const (
	fail      verdict = iota // the job is at fault, and trying again would give the same
	retry                    // the job is at fault, and has used an attempt
	wait                     // nobody is at fault, and the job tries again after a pause
	modelDown                // the model is at fault, and the job waits at the gate
	leave                    // to the next run, or to another node
)

// crashed reports whether a failure took the worker with it.
func crashed(f *engine.Refusal) bool {
	if f == nil {
		return false
	}
	code := f.Reason.Code
	return code == reason.WorkerExited || code == reason.WorkerStalled || code == reason.OutOfMemory || code == reason.MemoryLimit
}

// cannotRun reports whether a code says that the model takes no request at all for now.
func cannotRun(code reason.Code) bool {
	return isNodeFault(code) && code != reason.OutOfMemory // a request can use the memory up too
}

// busy reports whether a worker has answered 429 or 503, and so asks to be tried later.
func busy(f *engine.Refusal) bool {
	return f.Reason.Code == reason.WorkerError && (f.Status == http.StatusTooManyRequests || f.Status == http.StatusServiceUnavailable)
}

// rejected reports whether a worker has called a request bad. Some servers do that to every request while
// they have no model.
func rejected(f *engine.Refusal) bool {
	code := f.Reason.Code
	return !workerFault(f.Status) && (code == reason.BadRequest || code == reason.WorkerError)
}

// workerFault reports whether a status can be a fault of the worker rather than of the request.
func workerFault(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

// judge returns what follows from a failed try, and the failure to show for it.
func (a *attempt) judge(ctx context.Context, j Job, f *engine.Refusal, failFast bool) (verdict, *engine.Refusal) {
	q, code := a.queue, f.Reason.Code
	var last request
	var knownRoute bool
	a.update(func(*Job) { last, knownRoute = a.request, a.gate.answered[j.Route] })
	switch {
	case ctx.Err() != nil, code == reason.ShuttingDown:
		return leave, f
	case code == reason.QueueFull, code == reason.StoreDown:
		return wait, f
	case q.dispatcher.handOff(j, f):
		return leave, f
	case failFast && (code == reason.Quarantined || code == reason.MemoryTaken):
		return fail, f
	case workerFault(f.Status) && q.diskFull():
		return wait, q.Explain(reason.New(reason.DiskFull, "it waits for room on the disk of %s", q.Dir))
	case failFast && (code == reason.LoadFailed || code == reason.LoadTimeout):
		return retry, f
	case cannotRun(code), last.waiting && workerFault(f.Status), code == reason.WrongKind && (knownRoute || !last.running):
		// Submission refuses a job of the wrong kind, so it is the model that has changed.
		return a.modelAtFault(j, f.Reason, false), f
	case last.running && (workerFault(f.Status) || rejected(f) || code == reason.UnknownRoute && knownRoute):
		return a.examine(ctx, j, f, last.kind, failFast)
	case workerFault(f.Status):
		return retry, f
	}
	return fail, f
}

// rejectedApart reports whether a worker has found one thing wrong with a job, and another with the probe.
func rejectedApart(f, probed *engine.Refusal) bool {
	return f.Reason.Code == reason.BadRequest && rejected(probed) && f.Reason.Message != probed.Reason.Message
}

func (a *attempt) modelAtFault(j Job, why *reason.Error, inWorker bool) verdict {
	if pause := a.backOff(why, inWorker); a.queue.dispatcher.handOff(j, backingOff(pause)) {
		return leave
	}
	return modelDown
}

// examine finds out whether a failure on a worker was the job's or the model's.
func (a *attempt) examine(ctx context.Context, j Job, f *engine.Refusal, kind launch.Kind, failFast bool) (verdict, *engine.Refusal) {
	g, failedAt, probes := a.gate, time.Now(), 1
	var known *reason.Error
	var trying, othersAnswered bool
	a.update(func(*Job) {
		if g.outage != nil && g.outage.inWorker {
			known, trying = g.outage.why, a.single
		}
		if !rejected(f) && j.Failures+1 >= a.queue.Config().Jobs.Attempts && time.Since(g.lastOutage) < flakyFor {
			probes = flakyProbes
		}
		if len(g.failing) < 2 {
			g.failing[j.ID] = true
		}
		othersAnswered = a.hasFailed && g.answers > a.answersAtFailure
		a.hasFailed, a.answersAtFailure = true, g.answers
		a.suspect = true // so that it keeps its place at the gate during the probe
	})
	if known != nil && !trying {
		return a.modelAtFault(j, known, true), f
	}
	if a.takeSingle(ctx) != nil || a.takeSeats(ctx, crashed(f)) != nil {
		return leave, f
	}

	var probed *engine.Refusal
	var recent, cured bool
	a.update(func(*Job) {
		probed, recent, cured = g.probed, g.probedAt.After(failedAt), g.curedAt.After(a.slotAt)
	})
	if !recent || probes > 1 {
		var goOn bool
		probed, goOn = a.probe(ctx, j, kind, probes, failFast)
		if !goOn {
			return leave, f
		}
		if known == nil && a.unloadBroken(ctx, j, probed) {
			probed, goOn = a.probe(ctx, j, kind, probes, failFast)
			if !goOn {
				return leave, f
			}
			cured = probed == nil
			if cured {
				a.update(func(*Job) { g.curedAt = time.Now() })
			}
		}
	}
	if cured && probed == nil && !a.mayBreak { // any of the jobs that were on the worker may have broken it
		a.mayBreak = true
		return wait, f
	}

	var trusted, several, wasDown bool
	a.update(func(*Job) {
		trusted = g.probeWorks
		several = len(g.failing) > 1
		wasDown = known != nil || g.lastOutage.After(failedAt)
	})
	// A worker may refuse the probe itself, or fail on it for ever. Then the other jobs are the evidence.
	refused := probed != nil && !workerFault(probed.Status) && probed.Status != f.Status
	switch {
	case probed != nil && probed.Reason.Code == reason.Quarantined:
		return fail, probed
	case probed == nil && wasDown:
		return wait, f // the model has recovered between the job and the probe
	case probed == nil, (refused || !trusted) && othersAnswered, refused && !several, !trusted && rejectedApart(f, probed):
		return a.ownFault(f, failFast), f
	case refused:
		return a.modelAtFault(j, reason.New(reason.WorkerError,
			"one job after another fails on model %q with status %d; see `drayman logs %[1]s`", j.Model, f.Status), true), f
	}
	return a.modelAtFault(j, reason.New(probed.Reason.Code,
		"model %q fails even the smallest request; see `drayman logs %[1]s`. The latest: %s", j.Model, probed.Reason.Message), true), f
}

// unloadBroken unloads a model whose worker lives but has answered a probe with an error, and reports whether it
// did. Such a worker may never recover, as after an error of its GPU.
func (a *attempt) unloadBroken(ctx context.Context, j Job, probed *engine.Refusal) bool {
	q := a.queue
	if q.Unload == nil || probed == nil || probed.Reason.Code != reason.WorkerError || probed.Status != http.StatusInternalServerError {
		return false
	}
	q.Log.Warn("the worker fails even the smallest request, and is started again", "model", j.Model, "cause", probed.Reason.Message)
	defer a.waitBecause("its worker fails even the smallest request, and is being started again")()
	return q.Unload(ctx, j.Model) == nil
}

// ownFault is the verdict on a job that has failed on a model that works.
func (a *attempt) ownFault(f *engine.Refusal, failFast bool) verdict {
	switch {
	case busy(f) && !failFast && a.delays < freeDelays:
		a.delays++
		return wait
	case !workerFault(f.Status):
		return fail
	}
	return retry
}

// probe sends probes until one fails or so many have been answered, and returns the failure or nil. A probe
// that reaches no worker shows nothing, and is sent again. It reports false if the job is not to go on here.
func (a *attempt) probe(ctx context.Context, j Job, kind launch.Kind, probes int, failFast bool) (failure *engine.Refusal, goOn bool) {
	q, g := a.queue, a.gate
	var began time.Time
	for reconnected := false; probes > 0 && failure == nil; {
		began = time.Now()
		a.update(func(*Job) { a.request = request{} })
		err := q.Probe(ctx, j, kind, prober{a})
		if err == nil {
			probes--
			continue
		}
		f := q.Explain(err)
		_, answered := errors.AsType[*engine.Refusal](err)
		var last request
		a.update(func(*Job) { last = a.request })
		switch code := f.Reason.Code; {
		case ctx.Err() != nil, code == reason.ShuttingDown, code != reason.BackingOff && q.dispatcher.handOff(j, f):
			return nil, false
		case failFast && code == reason.Quarantined:
			return f, true
		case cannotRun(code), last.waiting && workerFault(f.Status):
			if !a.pause(ctx, a.backOff(f.Reason, false), f.Reason) {
				return nil, false
			}
		case code == reason.WorkerError && !answered && !reconnected:
			reconnected = true // a server that runs elsewhere may be restarting after the job crashed it
		default:
			failure = f
		}
	}
	a.update(func(*Job) {
		g.probedAt, g.probed = began, failure
		if failure == nil {
			g.probeWorks = true
			a.endOutage()
		}
	})
	return failure, true
}

// prober admits a job's probe, and keeps its time out of the estimates.
type prober struct{ attempt *attempt }

func (p prober) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	ask.Trivial = true
	return p.attempt.Admit(ask)
}
