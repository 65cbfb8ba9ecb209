package sched

import (
	"maps"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

const (
	quarantineAt    = 5 // faults in a row
	firstQuarantine = time.Minute
	lastQuarantine  = 16 * time.Minute
	// provenAfter is the uptime after which a crash is no longer part of a series.
	provenAfter = 5 * time.Minute
	// exitTimeout is how long a request that lost its connection waits to hear that the worker died,
	// and why.
	exitTimeout = 2 * time.Second
	// breakLimit is how many connections in a row a living worker may lose.
	breakLimit = 3
)

// health is a model's run of faults. One good answer ends it.
type health struct {
	faults  int
	cause   *reason.Error
	retryAt instant
	// crowded makes the next load evict the idle workers that share its memory pools first.
	crowded bool
	// retriedOOM says that running out of memory has had its one second try.
	retriedOOM bool
}

func (e Forgive) apply(s *Scheduler) {
	if m := s.models[e.Model]; m != nil {
		m.health, m.nextRestore = health{}, 0
	}
}

// pause is how long a model is left alone after so many faults in a row. The first may be bad luck.
func pause(faults int) time.Duration {
	switch {
	case faults <= 1:
		return 0
	case faults < quarantineAt:
		return time.Second << (faults - 1)
	}
	return min(firstQuarantine<<min(faults-quarantineAt, 8), lastQuarantine)
}

func (s *Scheduler) backingOff(m *model) *reason.Error {
	h := m.health
	code, state := reason.BackingOff, "is backing off"
	if h.faults >= quarantineAt {
		code, state = reason.Quarantined, "is quarantined"
	}
	left := h.retryAt.Sub(s.now)
	err := reason.New(code, "%s. It %s after %d faults in a row, and can be tried again in %s, or now with `drayman load %s`",
		h.cause.Message, state, h.faults, rounded(left), m.Name)
	err.RetryAfter = max(left, shortestRetry)
	return err
}

// fault counts a worker's failure against its model.
func (s *Scheduler) fault(w *worker, cause *reason.Error) {
	m, h := w.model, &w.model.health
	s.emit(Report{Model: m.Name, Why: cause})
	if w.version != m.Version {
		return
	}
	if !w.loadedAt.IsZero() && s.now.Sub(w.loadedAt) > provenAfter {
		h.faults = 0
	}
	h.faults++
	h.cause, h.retryAt = cause, s.now.Add(pause(h.faults))
	if h.faults >= quarantineAt && m.usable() == 0 {
		s.refuseWaiters(m, s.backingOff(m))
	}
}

// markShared returns the cause of a worker's end, marked if the worker had several requests.
func markShared(cause *reason.Error, several bool) *reason.Error {
	marked := *cause
	marked.Shared = several
	return &marked
}

// died handles an exit that nobody asked for.
func (s *Scheduler) died(w *worker, was State, canShrink bool) {
	m := w.model
	if was != Loading && was != Serving {
		w.blameless = true
		s.disableSleep(w, w.ended)
		return
	}
	current := w.version == m.Version
	if current && w.ended.Code == reason.OutOfMemory && !m.health.retriedOOM && s.raisePeakAfterOOM(w) {
		w.blameless = true
		s.emit(Report{Model: m.Name, Why: reason.New(reason.OutOfMemory,
			"%s. It now counts as %s, and is tried once more with fewer neighbours", w.ended.Message, m.need)})
		return
	}
	if current && canShrink { // this cannot go on for ever, so it is no fault, and costs no request its second try
		w.blameless, m.check.passed = true, false
		for r := range w.requests() {
			r.retried = false
		}
		s.emit(Shrink{Model: m.Name})
		s.emit(Report{Model: m.Name, Why: reason.New(reason.OutOfMemory, "%s. It is tried again with less", w.ended.Message)})
		return
	}
	s.fault(w, w.ended)
	switch {
	case !current || was != Loading:
	case m.usable() == 0:
		s.refuseWaiters(m, w.ended)
	default: // the other replicas' answers will end the back-off, so this needs a pause of its own
		m.nextRestore = s.now.Add(restoreRetry)
	}
}

// After running out of memory, a model needs the room that it had and this part of what its neighbours held. With less
// of a margin, a neighbour's sleep that frees a few megabytes would seem to be enough.
const oomMarginDivisor = 16

// raisePeakAfterOOM concludes that a worker which ran out of memory needs more than its neighbours left
// it. It reports false if none of them could have given way.
func (s *Scheduler) raisePeakAfterOOM(w *worker) bool {
	m := w.model
	// The message does not say which pool ran out; on a GPU it is nearly always the card.
	pools := without(w.size.pools().Names(), size.RAM)
	if len(pools) == 0 {
		pools = []string{size.RAM}
	}
	needs := size.Pools{}
	for _, pool := range pools {
		if !slices.ContainsFunc(s.workers, func(n *worker) bool { return n.holds.in(pool) > 0 && !n.model.Pinned }) {
			continue
		}
		var held int64
		for _, n := range s.workers {
			held += n.holds.in(pool)
		}
		needs[pool] = s.budget.in(pool) - held + max(held/oomMarginDivisor, size.MiB)
	}
	if len(needs) == 0 {
		return false
	}
	maps.DeleteFunc(needs, func(_ string, n int64) bool { return n <= 0 })
	if !m.Pinned { // a guess must not take the room from every other model for good
		m.peak = m.peak.Max(needs)
	}
	m.health.crowded, m.health.retriedOOM, m.unmeasurable = true, true, true
	s.resize()
	return true
}

// killUnhealthy kills a worker that is alive but does not work. An external server is only forgotten, so that it is
// probed before its next request, and not even that while it is answering others.
func (s *Scheduler) killUnhealthy(w *worker, cause *reason.Error) {
	if w.state != Serving || (w.model.External && w.running > 0) {
		return
	}
	s.thaw(w)
	w.state, w.ended, w.blameless = Stopping, markShared(cause, w.running > 0), true
	s.emit(Stop{Worker: w.id, Kill: true, Why: cause})
	s.fault(w, cause)
}

func (e ConnectionFailed) apply(s *Scheduler) {
	if r := s.requests[e.ID]; r != nil && r.worker != nil && r.broke == nil {
		r.broke, r.brokeAt = &e, s.now
		s.broken = append(s.broken, r)
	}
}

// resolveBreaks retries each request that lost its connection, or refuses it with the real cause.
func (s *Scheduler) resolveBreaks() {
	for _, r := range slices.Clone(s.broken) {
		w, m, broke := r.worker, r.model, r.broke
		if w.ended == nil && !m.External && !s.reachedOrTickAt(r.brokeAt.Add(exitTimeout)) {
			continue
		}
		s.release(r)
		if w.ended == nil {
			cause := reason.New(reason.WorkerError, "the connection to model %q broke: %s", m.Name, broke.Cause)
			if m.External {
				cause = reason.New(reason.WorkerError, "the connection to model %q broke: %s; check that its server at %s is running, and try again", m.Name, broke.Cause, broke.Host)
			}
			s.refuse(r, cause)
			w.breaks++
			if w.breaks >= breakLimit || (m.External && broke.Unsent) {
				s.killUnhealthy(w, cause)
			}
			continue
		}
		// A request that may itself have crashed the worker is not sent again.
		innocent := broke.Unsent || w.blameless
		if broke.Retry && !r.retried && innocent && s.modelRefusal(m) == nil {
			r.retried = true
			s.enqueue(r)
		} else {
			s.refuse(r, w.ended)
		}
	}
}
