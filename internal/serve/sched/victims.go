package sched

import "slices"

// victims returns the cheapest moves that meet the claim, supposing that every earlier claim is
// met, every leaving worker has left, and there is extra capacity. It reports false if no set would do.
func (p *planner) victims(c *claim, extra amount) (victims []move, ok bool) {
	need := c.model.roomNeeded()
	if extra == nil && !need.fits(p.unclaimed) {
		return nil, false
	}
	victims, ok = p.inTheWay(c)
	if !ok {
		return nil, false
	}
	room := p.spare
	if extra != nil || victims != nil {
		room = room.clone()
		room.add(extra)
		for _, mv := range victims {
			room.add(mv.frees)
		}
	}
	if need.fits(room) {
		p.preferSleep(victims, c, room)
		return victims, true
	} else if p.swapsFull(need, room) {
		return nil, false
	}
	p.candidates = p.candidates[:0]
	for _, w := range p.workers {
		if w.leaving() || w.claim != nil || slices.ContainsFunc(victims, func(mv move) bool { return mv.worker == w }) || !p.movable(w, c) {
			continue
		}
		p.candidates = append(p.candidates, p.priced(stopping(w), c))
		if p.maySleep(w) {
			p.candidates = append(p.candidates, p.priced(sleeping(w), c))
		}
	}
	c.short = need.beyond(room)
	chosen, ok := cheapestCover(p.candidates, need, room)
	return append(victims, chosen...), ok
}

// preferSleep lets the workers that give up an exclusive lease do so by sleeping, where that is cheaper and the
// room, which has their memory in it, allows.
func (p *planner) preferSleep(victims []move, c *claim, room amount) {
	for i, mv := range victims {
		w := mv.worker
		if c.model.health.crowded || !w.lendsLeases || !p.maySleep(w) || p.priced(sleeping(w), c).cost > p.priced(mv, c).cost {
			continue
		}
		need := w.asleep.clone()
		need.add(c.model.roomNeeded())
		if need.fits(room) {
			victims[i] = sleeping(w)
			room.subtract(w.asleep)
		}
	}
}

// inTheWay returns the workers that have to go however much room there is, or false if one of them cannot.
func (p *planner) inTheWay(c *claim) (victims []move, ok bool) {
	m, leases := c.model, c.model.leasesNeeded()
	if len(leases) == 0 && !m.health.crowded {
		return nil, true
	}
	if slices.ContainsFunc(p.claims, func(earlier *claim) bool { return shared(earlier.model.leasesNeeded(), leases) != "" }) {
		return nil, false
	}
	for _, w := range p.workers {
		unwanted := m.health.crowded && w.running == 0 && len(w.model.lanes) == 0 && w.holds.overlaps(m.need)
		switch {
		case w.leaving() || w.claim != nil:
		case (unwanted || w.keepsLeaseOf(m)) && p.movable(w, c):
			victims = append(victims, stopping(w))
		case w.keepsLeaseOf(m):
			return nil, false
		}
	}
	return victims, true
}

// movable reports whether the worker may be displaced for the claim, now or once it has drained. A sleeper does
// not drain: it may be stopped unless that loses a request, or its model comes first.
func (s *Scheduler) movable(w *worker, c *claim) bool {
	if w.model == c.model || w.model.Pinned {
		return false
	}
	if w.dormant() && (w.mustWake() || w.model.claim != nil || (c.request != nil && s.importance(w) > s.rank(c.request.demand))) {
		return false
	}
	return c.required() || s.reached(w.unusedAt(c))
}

// swapsFull reports whether a pool in which the need is not met is being cleared for enough models already.
func (p *planner) swapsFull(need, room amount) bool {
	for _, s := range need {
		if s.bytes > max(room.in(s.pool), 0) && p.swaps.in(s.pool) >= mostSwaps {
			return true
		}
	}
	return false
}

// unusedAt is when a worker has been idle long enough to be displaced by an optional load, or endOfTime if it is in
// use. It waits as long as swapping it out and back would take, so at worst twice the best possible time is lost. A
// hot model waits only half as long for one that has served nothing but preemptible work, whose callers mind a load
// less.
func (w *worker) unusedAt(c *claim) instant {
	m := w.model
	if m.Hot || len(m.lanes) > 0 || w.running > 0 || (w.state != Serving && w.state != Asleep) {
		return endOfTime
	}
	grace := w.swapCost() + c.model.readyIn()
	if c.purpose == forRestore && !slices.ContainsFunc(m.demands, func(d *demand) bool { return !d.class.Preemptible }) {
		grace /= 2
	}
	return w.idleSince.Add(max(grace, shortestGrace))
}
