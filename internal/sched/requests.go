package sched

import (
	"time"

	"drayman/internal/reason"
)

const (
	// firstRunGuess is hopeful, so that a deadline is not refused without evidence.
	firstRunGuess = 50 * time.Millisecond
	shortestRetry = time.Second
	// never stands in for `max_wait: never`, and keeps arrival order.
	never = 100 * 365 * 24 * time.Hour
)

func (e Arrive) apply(s *Scheduler) {
	r := &request{Arrive: e, model: s.models[e.Model], class: s.class(e.Class), arrived: s.now}
	eta, err := s.admit(r)
	if err != nil {
		s.emit(Refuse{ID: e.ID, Err: err})
		return
	}
	r.model.noteArrival(s.now)
	s.requests[r.ID] = r
	enqueue(r)
	s.emit(Admit{ID: e.ID, ETA: eta})
}

// noteArrival learns the rhythm of the model's callers.
func (m *model) noteArrival(now time.Time) {
	m.resting, m.streak.latest = false, now
	if len(m.lanes) > 0 {
		return
	}
	if now.Sub(m.check.at) >= checkLife {
		m.check.passed = false
	}
	switch {
	case m.running() > 0:
	case m.lastDone.IsZero():
		m.streak.first = now
	case now.Sub(m.lastDone) > m.linger():
		m.streak.first = now
		m.longPauses++
	default:
		m.longPauses = 0
	}
}

// admit gives the request its place in the order and its ETA, or the reason to refuse it.
func (s *Scheduler) admit(r *request) (time.Duration, *reason.Error) {
	m, c := r.model, r.class
	switch {
	case s.closing:
		return 0, shuttingDown()
	case m == nil || m.removed():
		return 0, reason.New(reason.UnknownModel, "model %q is not configured", r.Model)
	case c == nil:
		return 0, reason.New(reason.BadRequest, "class %q is not configured", r.Class)
	case m.never != nil:
		return 0, m.never
	case m.usable() == 0 && s.now.Before(m.health.retryAt):
		return 0, s.backingOff(m)
	}

	patience := c.MaxWait
	if patience == 0 {
		patience = never
	}
	if r.Deadline > 0 {
		r.startBy = s.now
		slack := r.Deadline - s.untilLoaded(r) - r.runTime()
		r.mustBy = s.now.Add(max(slack/2, 0))
		patience = min(patience, r.mustBy.Sub(s.now))
	}
	r.startBy = s.now.Add(patience)
	wait := s.untilTurn(r, s.workAhead(r))
	eta := wait + r.runTime()

	if r.Deadline > 0 && eta > r.Deadline {
		err := reason.New(reason.DeadlineTooSoon,
			"model %q would need about %s (%s to wait, %s to run), more than the deadline of %s; allow more time or try later",
			m.Name, rounded(eta), rounded(wait), rounded(r.runTime()), r.Deadline)
		err.ETA, err.RetryAfter = eta, max(wait, shortestRetry)
		return 0, err
	}
	// One caller's backlog does not shut out another key or model: each may always have one waiter.
	if q := m.lane(c).queue(r.Key); s.maxQueue > 0 && c.waiting >= s.maxQueue && q != nil {
		err := reason.New(reason.QueueFull,
			"%d %s requests are waiting, which is the `max_queue` limit; this one would need about %s; try later",
			c.waiting, c.name, rounded(eta))
		err.ETA, err.RetryAfter = eta, max(s.untilTurn(q.front, 0), shortestRetry)
		return 0, err
	}
	return eta, nil
}

func (e Finish) apply(s *Scheduler) {
	r := s.requests[e.ID]
	if r == nil {
		return
	}
	delete(s.requests, e.ID)
	if r.queue != nil {
		dequeue(r)
		return
	}
	w, m := r.worker, r.model
	s.release(r)
	switch {
	case e.Stalled:
		s.condemn(w, reason.New(reason.WorkerStalled, "model %q was silent for longer than its `stall_timeout`", m.Name))
	case e.Answered && w.version == m.Version:
		w.breaks = 0
		m.health = health{}
		took := s.now.Sub(r.began)
		if m.runs++; m.runs == 1 {
			m.meanRun = took
		}
		m.meanRun += (took - m.meanRun) / 4
	}
}

// run moves a waiter onto a slot.
func (s *Scheduler) run(r *request, w *worker, index int) {
	dequeue(r)
	r.worker, r.slot, r.began, r.leases = w, index, s.now, r.model.counted
	w.slots[index] = slot{request: r, conversation: r.Conversation, usedAt: s.now}
	w.running++
	w.lastClass = r.class
	for name, units := range r.leases {
		s.leased[name] += units
	}
	s.turns++
	s.keyRunning[r.Key]++
	s.keyServed[r.Key] = s.turns

	waited := s.now.Sub(r.arrived)
	loaded := max(min(w.readyAt.Sub(r.arrived), w.loadTook()), 0)
	s.emit(Run{ID: r.ID, Worker: w.id, Slot: index, Queued: waited - loaded, Loaded: loaded})
}

// release takes a request off its slot.
func (s *Scheduler) release(r *request) {
	w := r.worker
	w.slots[r.slot].request, w.slots[r.slot].usedAt = nil, s.now
	w.running--
	w.idleSince, r.model.lastDone = s.now, s.now
	for name, units := range r.leases {
		s.leased[name] -= units
	}
	s.keyRunning[r.Key]--
	if r.broke != nil {
		s.broken = without(s.broken, r)
	}
	r.worker, r.leases, r.broke = nil, nil, nil
}

func (s *Scheduler) refuse(r *request, err *reason.Error) {
	delete(s.requests, r.ID)
	s.emit(Refuse{ID: r.ID, Err: err})
}

func (s *Scheduler) refuseWaiters(m *model, err *reason.Error) {
	for len(m.lanes) > 0 {
		r := m.lanes[0].queues[0].front
		dequeue(r)
		s.refuse(r, err)
	}
}
