package sched

import (
	"time"

	"drayman/internal/core/reason"
)

const (
	// firstRunGuess is optimistic, so that a deadline is not refused without evidence.
	firstRunGuess = 50 * time.Millisecond
	// mostGuessedLate is how many deadlines a model refuses on a guess from smaller requests, before it admits one to
	// time it. Otherwise a guess that is too high might never be corrected. It is more than clients retry by themselves.
	mostGuessedLate = 8
	shortestRetry   = time.Second
	// never stands in for `max_wait: never`, and keeps arrival order.
	never = 100 * 365 * 24 * time.Hour
)

func (s *Scheduler) newRequest(e Arrive) *request {
	if e.Deadline > 0 {
		if m := s.models[e.Model]; m != nil && e.Hopeful > 0 && m.guessedLate >= mostGuessedLate {
			e.Run, e.Spread = e.Hopeful, Spread{Hopeful: e.Hopeful}
		}
		e.Run = max(e.Run, e.High) // a promise has to hold for a long reply too
	}
	return &request{Arrive: e, model: s.models[e.Model], class: s.class(e.Class), key: s.key(e.Key), arrived: s.now, wholeRun: e.Run}
}

func (e Arrive) apply(s *Scheduler) {
	r := s.newRequest(e)
	f, err := s.admit(r)
	if err != nil {
		s.emit(Refuse{ID: e.ID, Err: err})
		return
	}
	m := r.model
	if len(m.lanes) == 0 && s.now.Sub(m.check.at) >= checkTTL {
		m.check.passed = false
	}
	m.keepUnloaded = false
	if r.Deadline > 0 && r.Hopeful > 0 {
		m.guessedLate = 0
	}
	if r.Prompt > 0 {
		m.latest = r.Footprint
	}
	r.demand.arrive(s.now)
	r.class.open++
	s.requests[r.ID] = r
	if r.Measurement {
		s.measurements = append(s.measurements, r)
	}
	r.chargeOvertaken()
	s.enqueue(r)
	s.emit(Admit{ID: e.ID, ETA: f.eta, Bound: f.bound, Guess: f.guess})
}

// modelRefusal returns why a model takes no waiters at all, or nil.
func (s *Scheduler) modelRefusal(m *model) *reason.Error {
	switch {
	case s.closing:
		return shuttingDown()
	case m.removed():
		return reason.New(reason.UnknownModel, "model %q was removed from the configuration", m.Name)
	case m.cannotFit != nil:
		return m.cannotFit
	case m.health.faults >= quarantineAt && m.usable() == 0 && s.now.Before(m.health.retryAt):
		return s.backingOff(m)
	}
	return nil
}

// admit gives the request its place in the order and its ETA, or the reason to refuse it.
func (s *Scheduler) admit(r *request) (f forecast, err *reason.Error) {
	m := r.model
	switch {
	case s.checkNames(r) != nil:
		return f, s.checkNames(r)
	case s.modelRefusal(m) != nil:
		return f, s.modelRefusal(m)
	case m.usable() == 0 && s.now.Before(m.health.retryAt):
		return f, s.backingOff(m)
	}
	f = s.prepare(r)
	if r.Deadline > 0 {
		if err := s.admitDeadline(r, f); err != nil {
			return f, err
		}
	}
	return f, s.checkQueue(r, f)
}

// checkQueue refuses a request if its class's queue is full, and its key has at least an equal share of that
// among the keys that wait. So one key's backlog shuts out no other key. Each may also always have one waiter
// for each model.
func (s *Scheduler) checkQueue(r *request, f forecast) *reason.Error {
	c := r.class
	q, own := r.model.lane(c).queue(r.key), c.waitingByKey[r.key]
	if s.maxQueue == 0 || c.waiting < s.maxQueue || q == nil || own*len(c.waitingByKey) < s.maxQueue {
		return nil
	}
	err := reason.New(reason.QueueFull,
		"the %s queue has reached its `max_queue` of %d, and %d of those requests are this caller's; this one would need %s; try later",
		c.name, s.maxQueue, own, about(f.eta, f.guess))
	err.ETA, err.Bound, err.Guess, err.RetryAfter = f.eta, f.bound, f.guess, max(s.untilRun(q.front, 0), shortestRetry)
	return err
}

// forecast is what admission expects of a request.
type forecast struct {
	eta, bound, wait time.Duration
	guess            bool
}

// prepare sets the request's position in the queue, and computes its ETA and bound.
func (s *Scheduler) prepare(r *request) forecast {
	r.demand = r.model.demand(r.class)
	r.leastWidth = r.firstWidth()
	maxWait := r.class.MaxWait
	if maxWait == 0 {
		maxWait = never
	}
	if r.Deadline > 0 {
		r.startBy = s.now
		slack := r.Deadline - s.untilLoaded(r) - r.runTime()
		r.mustBy = s.now.Add(max(slack/2, 0))
		maxWait = min(maxWait, r.mustBy.Sub(s.now))
	}
	r.startBy = s.now.Add(maxWait)
	r.overtake()
	r.joinGroup()
	run := s.timeWithWaiters(r, r.runTime())
	wait := max(s.untilRun(r, s.workAhead(r)), s.afterDeadlines(r)-run)
	r.forecast, r.estimated = wait+run, r.Run > 0
	r.initialETA = s.outlook(r, wait)
	return forecast{eta: r.initialETA.eta, bound: r.bound(r.initialETA), wait: wait, guess: s.runIsGuess(r) || s.waitIsGuess(r)}
}

func (e Finish) apply(s *Scheduler) {
	r := s.requests[e.ID]
	if r == nil {
		return
	}
	defer s.forget(r)
	if r.queue != nil {
		s.dequeue(r)
		return
	}
	w, m, took := r.worker, r.model, r.elapsed(s.now)
	s.extendPause(r)
	s.release(r)
	r.demand.lastDone, r.class.lastDone = s.now, s.now
	switch {
	case e.Stalled:
		s.killUnhealthy(w, reason.New(reason.WorkerStalled, "model %q was silent for longer than its `stall_timeout`", m.Name))
	case e.Answered && w.version == m.Version:
		w.breaks = 0
		m.health = health{}
		if e.Widths != nil {
			m.Shared.Widths = *e.Widths
		}
		r.demand.progressAt = s.now
		if r.Measurement {
			return // it says nothing of how long requests take
		}
		s.learnSlowdown(r)
		s.learnOverrun(r)
		if r.resumed {
			return
		}
		m.runs++
		if m.runs == 1 {
			m.meanRun = took
		}
		m.meanRun += (took - m.meanRun) / 4
	}
}

// run moves a waiter onto a slot.
func (s *Scheduler) run(r *request, w *worker, index int) {
	r.chargePassed()
	s.passOtherModels(r)
	s.dequeue(r)
	r.worker, r.slot, r.began, r.lag, r.leases = w, index, s.now, 0, r.model.counted
	w.slots[index].request, w.slots[index].last = r, r.ID
	if len(r.Conversation) > 0 { // counting tokens, say, leaves the slot's cache alone
		w.slots[index].conversation = r.Conversation
	}
	w.running++
	w.used = true
	w.addUser(r.key)
	r.demand.running++
	r.preemptible = r.class.Preemptible
	s.lease(r, 1)
	s.noteServed(r, true)
	s.grants++
	r.key.running++
	r.key.lastGrant = s.grants

	waited := s.now.Sub(r.queuedAt)
	loaded := max(min(w.readyAt.Sub(r.queuedAt), w.readyAt.Sub(w.calledAt)), 0)
	s.emit(Run{ID: r.ID, Worker: w.id, Slot: index, Queued: waited - loaded, Loaded: loaded, Preemptible: r.preemptible || r.Divisible})
}

// release takes a request off its slot.
func (s *Scheduler) release(r *request) {
	w := r.worker
	w.slots[r.slot].request, w.slots[r.slot].usedAt = nil, s.now
	w.running--
	r.demand.running--
	w.idleSince = s.now
	if !w.frozen() {
		s.lease(r, -1)
	} else if w.running == 0 {
		s.thaw(w)
	}
	if w.dormant() && w.running == 0 && len(r.model.lanes) == 0 {
		r.model.dropClaim()
	}
	r.key.running--
	if r.broke != nil {
		s.broken = without(s.broken, r)
	}
	r.worker, r.leases, r.broke = nil, nil, nil
	r.interrupted, r.held, r.mustFinish, r.wasProtected, r.invalidated = false, false, false, false, false
}

func (s *Scheduler) forget(r *request) {
	delete(s.requests, r.ID)
	s.measurements = without(s.measurements, r)
	r.demand.open--
	r.class.open--
}

func (s *Scheduler) refuse(r *request, err *reason.Error) {
	s.forget(r)
	s.emit(Refuse{ID: r.ID, Err: err})
}

func (s *Scheduler) refuseWaiters(m *model, err *reason.Error) {
	for len(m.lanes) > 0 {
		r := m.lanes[0].queues[0].front
		s.dequeue(r)
		s.refuse(r, err)
	}
}
