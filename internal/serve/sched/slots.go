package sched

import (
	"math"
	"slices"

	"drayman/internal/core/reason"
)

// dispatch puts the lane's waiters on free slots, and takes slots and leases from lower work for the rest.
func (p *planner) dispatch(l *lane) {
	m := l.model
	if l.count == 0 || m.usable() == 0 {
		return
	}
	if by := p.outranked(l.first); by != nil {
		l.wait = wait{code: reason.Outranked, model: by}
		return
	}
	for l.count > 0 {
		l.wait = wait{code: reason.SlotsBusy}
		r := p.nextWaiter(l, func(r *request) bool {
			if m := p.keyKeptFor(r); m != nil {
				l.wait = wait{code: reason.Outranked, model: m}
				return false
			}
			if p.standsAside(r) {
				l.wait = wait{code: reason.Outranked}
				return false
			}
			return !p.crowds(r) && p.blockingMeasurement(m, r) == nil && (!r.Measurement || p.clearMachineFor(r)) && p.findSlot(r, l)
		})
		if r == nil {
			p.takeSlots(l)
			p.interruptLong(l)
			return
		}
		w, index := p.bestSlot(r)
		if w == nil || slices.Contains(p.queuedFor, m) {
			p.queueForCache(l, r)
			return
		}
		if p.deferToDeadline(start{request: r, worker: w}) {
			l.wait = wait{code: reason.DeadlineFirst}
			return
		}
		if lease := p.secureLeases(r); lease != "" {
			l.wait = wait{code: reason.LeaseBusy, lease: lease}
			return
		}
		p.run(r, w, index)
	}
}

// queueForCache has r, which has a slot but cannot join the requests on its worker, wait before all later work.
func (p *planner) queueForCache(l *lane, r *request) {
	p.queuedFor = append(p.queuedFor, r.model)
	for _, w := range r.model.workers {
		if p.takes(w, r) && p.batchRefusal(w, r) == reason.DeadlineFirst {
			l.wait = wait{code: reason.DeadlineFirst, workers: []*worker{w}}
		}
	}
	p.interruptLong(l)
}

// keepKeys keeps lower work from using up the caps of the keys that wait in a lane for room.
func (p *planner) keepKeys(l *lane) {
	if !p.capped || (l.wait.code == reason.Preparing && p.checkIsSlow(l.model)) || l.wait.code == reason.BackingOff {
		return
	}
	for _, q := range l.queues {
		if q.key.limit > 0 {
			if p.kept == nil {
				p.kept = map[*key]*model{}
			}
			p.kept[q.key] = l.model
		}
	}
}

// keyKeptFor returns the model whose waiter r would put over their key's cap, or nil.
func (p *planner) keyKeptFor(r *request) *model {
	if k := r.key; r.class.Preemptible && k.running+1 == k.limit {
		return p.kept[k]
	}
	return nil
}

// findSlot reports whether some worker has a slot for r now. If none has, it records the reason in the lane.
func (p *planner) findSlot(r *request, l *lane) bool {
	for _, w := range r.model.workers {
		switch {
		case p.takes(w, r):
			return true
		case w.usable() && w.claim != nil && !p.mayPass(r, w, w.claim):
			l.wait = wait{code: reason.GivingWay, model: w.claim.model}
		case w.state == Loading:
			l.wait = wait{code: reason.Loading, workers: []*worker{w}}
		case w.state == Waking:
			l.wait = wait{code: reason.Waking, workers: []*worker{w}}
		}
	}
	return false
}

// open reports whether the worker would take r if it had a slot.
func (s *Scheduler) open(w *worker, r *request) bool {
	return w.state == Serving && w.retire == nil && w.id > r.outgrew && (w.claim == nil || s.mayPass(r, w, w.claim))
}

func (s *Scheduler) takes(w *worker, r *request) bool {
	return w.running < len(w.slots) && !w.frozen() && s.open(w, r)
}

// secureLeases returns a counting lease of which r cannot have its units now, or "".
func (p *planner) secureLeases(r *request) string {
	for tried := ""; ; {
		lease := p.missingLease(r.model.counted)
		if lease == "" {
			return ""
		}
		if lease == tried || p.reserved[lease] {
			p.reserve(lease)
			return lease
		}
		p.takeLease(r, lease, r.model.counted[lease], r.model)
		tried = lease
	}
}

func (p *planner) missingLease(units map[string]int) string {
	missing := ""
	for name, n := range units {
		if (p.reserved[name] || p.leased[name]+n > p.leases[name].Count) && n > 0 && (missing == "" || name < missing) {
			missing = name
		}
	}
	return missing
}

// reserve keeps later waiters from taking the units that come free.
func (p *planner) reserve(lease string) {
	if p.reserved == nil {
		p.reserved = map[string]bool{}
	}
	p.reserved[lease] = true
}

// bestSlot returns the free slot that holds most of the request's conversation; failing that, one on
// the least busy worker, whose cache has been unused longest. The worker is nil if r can join none.
func (s *Scheduler) bestSlot(r *request) (best *worker, index int) {
	most := math.MinInt
	for _, w := range r.model.workers {
		if !s.takes(w, r) || s.batchRefusal(w, r) != "" {
			continue
		}
		for i, free := range w.slots {
			if free.request != nil {
				continue
			}
			n := s.affinity(r, w, free)
			// A shared cache is filled from its lowest slot up, since every idle slot's prompt takes room in it.
			if n > most || n == most && (w.running < best.running ||
				w.running == best.running && w.cache == 0 && free.usedAt.Before(best.slots[index].usedAt)) {
				best, index, most = w, i, n
			}
		}
	}
	return best, index
}

// affinity is how well a free slot suits the request. On a shared cache, that of a paused request is kept for it if possible.
func (s *Scheduler) affinity(r *request, w *worker, free slot) int {
	if w.cache == 0 {
		return continues(r.Conversation, free.conversation)
	}
	switch last := s.requests[free.last]; {
	case last == r:
		return math.MaxInt
	case last != nil && last.worker == nil:
		return -1
	case opensLike(r.Conversation, free.conversation):
		return 1 + continues(r.Conversation, free.conversation)
	}
	return continues(r.Conversation, free.conversation)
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
