package sched

import "slices"

// victims returns the cheapest workers to evict for the claim, supposing that every earlier claim is
// met, every leaving worker has left, and there is extra capacity. It reports false if no set would do.
func (p *planner) victims(c *claim, extra amount) (victims []*worker, ok bool) {
	m := c.model
	if extra == nil && !m.need.fits(p.unclaimed) {
		return nil, false
	}
	if victims, ok = p.inTheWay(c); !ok {
		return nil, false
	}
	room := p.spare
	if extra != nil || victims != nil {
		room = room.clone()
		room.add(extra)
		for _, w := range victims {
			room.add(w.size)
		}
	}
	if m.lacks().fits(room) {
		return victims, true
	} else if p.swapsFull(m.lacks(), room) {
		return nil, false
	}
	p.candidates = p.candidates[:0]
	for _, w := range p.workers {
		if !w.leaving() && w.claim == nil && !slices.Contains(victims, w) && p.movable(w, c) {
			p.candidates = append(p.candidates, candidate{w, p.evictionCost(w, c)})
		}
	}
	c.short = m.lacks().beyond(room)
	chosen, ok := cheapestCover(p.candidates, c.short)
	return append(victims, chosen...), ok
}

// inTheWay returns the workers that have to go however much room there is, or false if one of them cannot.
func (p *planner) inTheWay(c *claim) (victims []*worker, ok bool) {
	m := c.model
	if len(m.exclusive) == 0 && !m.health.crowded {
		return nil, true
	}
	if slices.ContainsFunc(p.claims, func(earlier *claim) bool { return shared(earlier.model.exclusive, m.exclusive) != "" }) {
		return nil, false
	}
	for _, w := range p.workers {
		unwanted := m.health.crowded && w.running == 0 && len(w.model.lanes) == 0 && w.size.overlaps(m.need)
		switch {
		case w.leaving() || w.claim != nil:
		case (unwanted || w.blocksByLease(m)) && p.movable(w, c):
			victims = append(victims, w)
		case w.blocksByLease(m):
			return nil, false
		}
	}
	return victims, true
}

func (s *Scheduler) movable(w *worker, c *claim) bool {
	return w.model != c.model && !w.model.Pinned && (c.insists() || s.unused(w, c))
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

// unused reports whether a worker may be displaced by a load that nobody strictly needs. The grace is
// what the swap back would cost, so at worst twice the best possible time is lost. A hot model waits only
// half as long for one that has served nothing but preemptible work, whose callers mind a load less.
func (s *Scheduler) unused(w *worker, c *claim) bool {
	m := w.model
	if m.Hot || len(m.lanes) > 0 || w.running > 0 || w.state != Serving {
		return false
	}
	grace := w.backIn() + c.model.readyIn()
	if c.purpose == forRestore && !slices.ContainsFunc(m.demands, func(d *demand) bool { return !d.class.Preemptible }) {
		grace /= 2
	}
	return s.reached(w.idleSince.Add(max(grace, shortestGrace)))
}
