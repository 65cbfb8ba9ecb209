package sched

import (
	"slices"
	"time"

	"drayman/internal/reason"
)

const (
	shortestLinger = 250 * time.Millisecond
	longestLinger  = 3 * time.Second
	// overloadTurns stretches a turn, in loads, when both sides are already late: swapping at every
	// load's length would then spend half of the machine on loading.
	overloadTurns = 4
)

// plan derives every decision from the present facts. Those who come first in it have first call on
// memory, slots and leases: pinned models, then each class by priority, then hot models.
func (s *Scheduler) plan() {
	s.explainBreaks()
	s.shed()
	s.tidy()
	for _, w := range s.workers {
		w.wasClaimed, w.claim = w.claim != nil, nil
	}
	p := planner{Scheduler: s}
	for _, m := range s.ordered {
		if m.Pinned && s.wantsBack(m) {
			p.makeRoom(&claim{model: m, purpose: forPin})
		}
	}
	for i := 0; i < len(s.classes); {
		// Classes of equal priority share one order.
		var lanes []*lane
		for priority := s.classes[i].Priority; i < len(s.classes) && s.classes[i].Priority == priority; i++ {
			lanes = append(lanes, s.classes[i].lanes...)
		}
		p.serve(lanes)
	}
	for _, m := range s.ordered {
		if m.Hot && !m.Pinned && s.wantsBack(m) {
			p.makeRoom(&claim{model: m, purpose: forRestore})
		}
	}
}

// planner is what one pass of plan has promised so far.
type planner struct {
	*Scheduler
	claims   []*claim
	reserved map[string]bool // counting leases that an earlier waiter is queued for
}

// wantsBack reports whether a hot or pinned model should be loaded unasked.
func (s *Scheduler) wantsBack(m *model) bool {
	return !s.closing && !m.resting && m.never == nil && m.usable() < m.Replicas && s.reached(m.nextRestore)
}

// serve plans for the lanes of one priority. Loads come before slots, since a load that has waited
// long enough closes the workers in its way.
func (p *planner) serve(lanes []*lane) {
	lanes = slices.DeleteFunc(lanes, func(l *lane) bool {
		l.first, l.wait = p.leastSlack(l), wait{code: reason.SlotsBusy}
		return l.first == nil
	})
	slices.SortFunc(lanes, p.compareLanes)
	for _, l := range lanes {
		if l.count > 0 && l.model.usable() == 0 {
			l.wait = p.makeRoom(&claim{model: l.model, purpose: forRequest, request: l.first})
		}
	}
	for _, l := range lanes {
		p.dispatch(l)
	}
	for _, l := range lanes {
		m := l.model
		if n := m.usable(); n > 0 && n < m.Replicas && l.count > m.openSlots() &&
			l.wait.code != reason.GivingWay && p.leastSlack(l) != nil && p.reached(m.nextRestore) {
			p.makeRoom(&claim{model: m, purpose: forReplica, request: l.first})
		}
	}
}

// dispatch puts the lane's waiters on free slots.
func (p *planner) dispatch(l *lane) {
	m := l.model
	for l.count > 0 && m.usable() > 0 {
		l.wait = wait{code: reason.SlotsBusy}
		r := p.nextTurn(l, func(r *request) bool { return p.openWorker(r, l) })
		if r == nil {
			return
		}
		if lease := p.missingLease(m); lease != "" {
			l.wait = wait{code: reason.LeaseBusy, lease: lease}
			return
		}
		w, index := p.bestSlot(r)
		p.run(r, w, index)
	}
}

// openWorker reports whether some worker has a slot for r now, and otherwise notes why not.
func (p *planner) openWorker(r *request, l *lane) bool {
	for _, w := range r.model.workers {
		switch {
		case p.takes(w, r):
			return true
		case w.usable() && w.claim != nil && !p.mayPass(r, w, w.claim):
			l.wait = wait{code: reason.GivingWay, model: w.claim.model}
		case w.state == Loading:
			l.wait = wait{code: reason.Loading, workers: []*worker{w}}
		}
	}
	return false
}

func (s *Scheduler) takes(w *worker, r *request) bool {
	return w.state == Serving && w.retire == nil && w.running < len(w.slots) &&
		(w.claim == nil || s.mayPass(r, w, w.claim))
}

// missingLease returns a counting lease of which the model cannot have its units now, and keeps later
// waiters from taking those that come free.
func (p *planner) missingLease(m *model) string {
	missing := ""
	for name, units := range m.counted {
		if (p.reserved[name] || p.leased[name]+units > p.leases[name].Count) && (missing == "" || name < missing) {
			missing = name
		}
	}
	if missing != "" {
		if p.reserved == nil {
			p.reserved = map[string]bool{}
		}
		p.reserved[missing] = true
	}
	return missing
}

// bestSlot returns the free slot that holds most of the request's conversation; failing that, one on
// the least busy worker, whose cache has been unused longest.
func (s *Scheduler) bestSlot(r *request) (best *worker, index int) {
	most := -1
	for _, w := range r.model.workers {
		if !s.takes(w, r) {
			continue
		}
		for i, free := range w.slots {
			if free.request != nil {
				continue
			}
			n := continues(r.Conversation, free.conversation)
			if n > most || n == most && (w.running < best.running ||
				w.running == best.running && free.usedAt.Before(best.slots[index].usedAt)) {
				best, index, most = w, i, n
			}
		}
	}
	return best, index
}

// continues returns how many messages of the held conversation the new one repeats, or zero if they
// only open alike: a common system prompt is no reason to overwrite someone's history.
func continues(conversation, held []uint64) int {
	n := 0
	for n < len(conversation) && n < len(held) && conversation[n] == held[n] {
		n++
	}
	if n == len(held) || (n >= 2 && 2*n >= len(held)) {
		return n
	}
	return 0
}

// mayPass reports whether r may still run on a worker whose room is wanted.
func (s *Scheduler) mayPass(r *request, w *worker, c *claim) bool {
	if c.purpose == forPin {
		return false
	}
	waiter := c.request
	if r.class.Priority != waiter.class.Priority {
		return r.class.Priority > waiter.class.Priority
	}
	if w.state == Loading || !s.reached(waiter.startBy) || !s.reached(s.turnEnd(w, r, waiter)) {
		return true
	}
	// From here on only work that is not passing at all goes first: the same caller's earlier work,
	// and a deadline that was promised before the swap fell due and would not survive it.
	if r.Key == waiter.Key && sooner(r, waiter) < 0 {
		return true
	}
	roundTrip := 2*c.model.Load + waiter.runTime() + w.loadTook()
	return r.Deadline > 0 && r.arrived.Before(waiter.startBy) &&
		s.now.Add(roundTrip+r.runTime()).After(r.arrived.Add(r.Deadline))
}

// turnEnd is when a worker has had the turn that its load earned it, r being its next work.
func (s *Scheduler) turnEnd(w *worker, r, waiter *request) time.Time {
	// Even an instant load earns one round of work.
	end := w.readyAt.Add(max(w.loadTook(), time.Nanosecond))
	if r == nil || s.now.Before(r.startBy) {
		return end
	}
	stretched := w.readyAt.Add(overloadTurns * w.loadTook())
	if waiter.Deadline > 0 && waiter.mustBy.Before(stretched) {
		stretched = waiter.mustBy
	}
	if stretched.After(end) {
		return stretched
	}
	return end
}

// linger is how long an idle model is kept in the hope that its caller is only pausing.
func (m *model) linger() time.Duration {
	return min(max(m.Load/2, shortestLinger), longestLinger)
}

// yields reports whether the worker can be stopped for the claim now.
func (s *Scheduler) yields(w *worker, c *claim) bool {
	if w.running > 0 {
		return false
	}
	m := w.model
	// A model with a replica to spare loses no turn by giving it up.
	for _, other := range m.workers {
		if other != w && other.state == Serving && other.usable() && other.claim == nil {
			return true
		}
	}
	for _, l := range m.lanes {
		if s.nextTurn(l, func(r *request) bool { return s.mayPass(r, w, c) }) != nil {
			return false
		}
	}
	if c.purpose == forPin || w.lastClass == nil || w.lastClass.Priority < c.request.class.Priority || m.longPauses >= 2 {
		return true
	}
	due := s.reached(c.request.startBy) && s.reached(s.turnEnd(w, nil, c.request))
	return due || s.reached(w.idleSince.Add(m.linger()))
}
