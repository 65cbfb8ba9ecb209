package sched

import (
	"cmp"
	"time"
)

// The functions here predict what plan will do, for ETAs. They change nothing.

// contestMemory is how long after its last request a higher class is still expected to come back.
const contestMemory = time.Minute

// workAhead is the slot time that the model's waiters will take before a new request starts.
func (s *Scheduler) workAhead(r *request) time.Duration {
	var own time.Duration
	place := 0
	if q := r.model.lane(r.class).queue(r.key); q != nil {
		own, place = q.work(), q.count
		for behind := q.back; behind != nil && behind.startBy.After(r.startBy); behind = behind.prev {
			own -= behind.runTime()
			place--
		}
	}
	return own + s.othersAhead(r, place)
}

// othersAhead is the slot time that higher classes and other keys take before a request that has place
// others of its own queue in front of it.
func (s *Scheduler) othersAhead(r *request, place int) time.Duration {
	var sum time.Duration
	for _, l := range r.model.lanes {
		switch {
		case l.class == r.class:
			for _, q := range l.queues {
				if q.key == r.key || (place == 0 && q.front.givesWayTo(r)) {
					continue
				}
				turns := place
				if q.key.lastGrant <= r.key.lastGrant {
					turns++
				}
				sum += q.work() / time.Duration(q.count) * time.Duration(min(turns, q.count))
			}
		case l.class.Priority >= r.class.Priority:
			sum += l.work()
		}
	}
	return sum
}

// untilRun is how long a request waits for a slot, with so much work ahead of it on its own model.
func (s *Scheduler) untilRun(r *request, ahead time.Duration) time.Duration {
	return s.untilLoaded(r) + s.untilSlot(r, ahead)
}

func (s *Scheduler) untilSlot(r *request, ahead time.Duration) time.Duration {
	m := r.model
	width, running := r.width(), 0
	for name, units := range m.counted {
		width = min(width, max(s.leases[name].Count/units, 1))
	}
	if limit := r.key.limit; limit > 0 && (ahead > 0 || r.key.full()) {
		width = min(width, limit)
	}
	// Running work on this model, or on another that holds a lease of its, ends first.
	var left time.Duration
	soonest := never
	for _, w := range s.workers {
		if (w.model != m || w.leaving()) && !sharesCount(w.model, m) {
			continue
		}
		for other := range w.requests() {
			remaining := s.untilFree(other, r)
			running, left, soonest = running+1, left+remaining, min(soonest, remaining)
		}
	}
	if running < width {
		soonest = 0
	}
	if m.Shared.Tokens > 0 && len(m.counted) == 0 {
		soonest = 0 // the requests that run need not be like this one
	}
	soonest = max(soonest, s.untilKeyFree(r), s.untilJoins(r))
	if ahead == 0 {
		return soonest
	}
	// When the request starts, the other slots are on average halfway through a request each.
	busyElsewhere := time.Duration(width-1) * r.runTime() / 2
	queued := m.slowed(ahead-busyElsewhere, r.Footprint, min(width, r.workerWidth()))
	return max((left+queued)/time.Duration(width), soonest)
}

// untilKeyFree is how long until the request's key is below its cap, on whatever models its work runs.
func (s *Scheduler) untilKeyFree(r *request) time.Duration {
	if !r.key.full() {
		return 0
	}
	soonest := never
	for _, w := range s.workers {
		for other := range w.requests() {
			if other.key == r.key {
				soonest = min(soonest, s.remaining(other))
			}
		}
	}
	if soonest == never {
		return exitTimeout // its requests have just lost their worker
	}
	return soonest
}

// width is how many requests the model runs at once with the workers that it has, or with its first.
func (m *model) width() int { return m.widthFor(m.latest) * max(m.usable(), 1) }

// width is the same for requests like this one.
func (r *request) width() int { return r.workerWidth() * max(r.model.usable(), 1) }

// timeFor is how long the model needs for so much work at its full width.
func (m *model) timeFor(work time.Duration) time.Duration {
	return m.slowed(work/time.Duration(m.width()), m.latest, m.widthFor(m.latest))
}

func sharesCount(a, b *model) bool {
	for name := range a.counted {
		if b.counted[name] > 0 {
			return true
		}
	}
	return false
}

// untilLoaded is how long until the request's model has a worker that would take it.
func (s *Scheduler) untilLoaded(r *request) time.Duration {
	wait := max(s.untilWorker(r), s.protectedTurnDelay(r), s.measurementDelay(r))
	if by := s.outranked(r); by != nil {
		wait = max(wait, s.untilIdle(by, r))
	}
	return wait
}

// untilIdle is how long a model goes on with its present work before r's may have the device.
func (s *Scheduler) untilIdle(m *model, r *request) time.Duration {
	var wait time.Duration
	for _, w := range m.workers {
		if !w.dormant() {
			wait = max(wait, s.loadLeft(w)+s.drainTime(w, r))
		}
	}
	return wait + s.servesFor(m, r, s.now)
}

// untilFree is how long a running request keeps its slot from the waiter, which may be nil.
func (s *Scheduler) untilFree(running, waiter *request) time.Duration {
	if waiter != nil && (s.mayInterrupt(running, waiter) || running.givesWayTo(waiter)) {
		return min(s.remaining(running), running.model.yieldTime())
	}
	if t := s.protectedTurn; waiter != nil && t != nil && t.demand == running.demand && !t.served.IsZero() &&
		running.preemptible && !running.held && running.class.Priority < waiter.class.Priority {
		if running.model == waiter.model && running.model.width() == 1 {
			return interruptTime // the rest is in protectedTurnDelay
		}
		if !running.mustFinish {
			return min(s.remaining(running), t.left(s.now)+interruptTime)
		}
	}
	return s.remaining(running)
}

// drainTime is how long until all of a worker's slots are free for the waiter, which may be nil.
func (s *Scheduler) drainTime(w *worker, waiter *request) time.Duration {
	var longest time.Duration
	for r := range w.requests() {
		longest = max(longest, s.untilFree(r, waiter))
	}
	return longest
}

// slowed stretches a forecast by what higher classes have lately cost such work.
func (s *Scheduler) slowed(r *request, forecast time.Duration) time.Duration {
	if !r.class.Preemptible || !s.contested(r.class.Priority, s.now.Add(-contestMemory)) {
		return forecast
	}
	return time.Duration(float64(forecast) * r.demand.slowdown)
}

func (s *Scheduler) learnSlowdown(r *request) {
	if d := r.demand; s.contested(r.class.Priority, r.arrived) && r.estimated {
		seen := float64(s.now.Sub(r.arrived)) / float64(r.forecast)
		d.slowdown += (min(max(seen, 1), protectedShare) - d.slowdown) / 4
	}
}

func (s *Scheduler) untilWorker(r *request) time.Duration {
	m := r.model
	soonest := never
	for _, w := range m.workers {
		if !w.usable() {
			continue
		}
		wait := s.loadLeft(w)
		if c := w.claim; c != nil && c.request != nil && !s.mayPass(r, w, c) {
			wait = s.drainTime(w, c.request) + s.loadAndServeTime(c.request, r) + m.swapCost()
		}
		soonest = min(soonest, wait)
	}
	if soonest != never {
		return soonest
	}
	if w := m.sleeper(); w != nil && w.retire != nil { // it wakes and finishes before another is started
		return s.untilRoom(r) + m.readyIn() + s.drainTime(w, r) + m.Load
	}
	return max(s.untilRoom(r), m.health.retryAt.Sub(s.now)) + m.readyIn()
}

// untilRoom is how long until a model without a worker can be started.
func (s *Scheduler) untilRoom(r *request) time.Duration {
	m := r.model
	if first := s.firstBefore(m, r); first != nil {
		r = first // the load is made for that one
	}
	var drain time.Duration
	room, need := s.capacity.clone(), m.roomNeeded()
	moves := make([]move, 0, 2*len(s.workers))
	for _, w := range s.workers {
		if w.model == m && !w.dormant() {
			drain = max(drain, s.drainTime(w, r))
		} else if w.holds.overlaps(need) || w.blocksByLease(m) {
			drain = max(drain, s.sleepLeft(w))
		}
		if w.blocksByLease(m) && (w.leaving() || w.keepsLeaseOf(m)) {
			mv := stopping(w)
			if w.lendsLeases && w.expectsSleep() {
				mv = sleeping(w)
			}
			drain = max(drain, s.untilMoved(mv, r))
			continue
		}
		room.subtract(w.settlesAt())
		if !w.model.Pinned && w != m.sleeper() && !w.mustWake() {
			moves = s.appendMoves(moves, w, r)
		}
	}
	victims, _ := cheapestCover(moves, need, room)
	for _, mv := range victims {
		drain = max(drain, s.untilMoved(mv, r))
		room.add(mv.frees)
	}

	// Other unloaded models that come first, and do not fit beside this one, are each loaded and served first.
	room.subtract(need)
	for _, other := range s.ordered {
		first := s.firstBefore(other, r)
		if first == nil || other == m || other.usable() > 0 {
			continue
		}
		if other.roomNeeded().fits(room) && shared(other.exclusive, m.exclusive) == "" {
			room.subtract(other.roomNeeded())
		} else {
			drain += s.loadAndServeTime(first, r)
		}
	}
	return drain
}

// appendMoves adds the ways in which a worker could make room for r. They cost only their wait, and a sleep
// that pays goes before a stop.
func (s *Scheduler) appendMoves(moves []move, w *worker, r *request) []move {
	stop := stopping(w)
	stop.cost = s.untilYield(stop, r) + time.Millisecond
	if !s.maySleep(w) {
		return append(moves, stop)
	}
	sleep := sleeping(w)
	sleep.cost = s.untilYield(sleep, r) + time.Millisecond/2
	if trip := w.model.Sleep.roundTrip(); trip > w.loadTook() {
		sleep.cost += trip
	}
	return append(moves, stop, sleep)
}

// untilMoved is how long until a move for r has freed its room.
func (s *Scheduler) untilMoved(mv move, r *request) time.Duration {
	if mv.sleeps {
		return s.untilYield(mv, r) + mv.worker.model.Sleep.Takes
	}
	return s.untilYield(mv, r)
}

// untilClear is how long until a worker has no request left that keeps it from a move for r.
func (s *Scheduler) untilClear(mv move, r *request) time.Duration {
	w := mv.worker
	var wait time.Duration
	for other := range w.requests() {
		switch {
		case w.dormant():
			wait = w.model.yieldTime()
		case !mv.sleeps || !s.mayPause(other, r.class.Priority):
			wait = max(wait, s.untilFree(other, r))
		}
	}
	if w.state == Waking {
		wait += s.loadLeft(w)
	}
	return wait + s.sleepLeft(w)
}

// firstBefore returns a waiter for the model that comes before r in the order, or nil.
func (s *Scheduler) firstBefore(m *model, r *request) *request {
	for _, l := range m.lanes {
		first := s.leastSlack(l)
		if first != nil && (l.class.Priority > r.class.Priority ||
			l.class.Priority == r.class.Priority && sooner(first, r) < 0) {
			return first
		}
	}
	return nil
}

// loadAndServeTime is how long the model of first takes to load and to serve what will go before r.
func (s *Scheduler) loadAndServeTime(first, r *request) time.Duration {
	m := first.model
	return m.readyIn() + max(s.servesFor(m, r, s.now.Add(m.readyIn()+m.swapCost())), first.runTime())
}

// untilYield is how long until a worker could be stopped or put to sleep for r.
func (s *Scheduler) untilYield(mv move, r *request) time.Duration {
	w, wait := mv.worker, s.untilClear(mv, r)
	if w.leaving() {
		return wait
	}
	if w.dormant() {
		return max(wait, min(s.untilIdleGap(w, r), s.untilProtected(r)))
	}
	if r.urgent {
		if work := s.urgentWork(w.model, r); work > 0 {
			wait += s.loadLeft(w) + work
		}
		return wait
	}
	m := w.model
	load := s.loadLeft(w)
	quantumEnd := w.readyAt.Add(w.swapCost())
	if w.starting() {
		quantumEnd = s.now.Add(load + m.swapCost())
	}
	if work := s.servesFor(m, r, quantumEnd); work > 0 {
		wait += load + work
	}
	// The model may linger for its callers, but only until the swap is due.
	if untilDue := max(r.startBy, quantumEnd).Sub(s.now); untilDue > wait {
		hopes := s.lingersUntil(m, r).Sub(s.now)
		for _, d := range m.demands {
			if d.open > 0 && d.longPauses < 2 && d.class.Priority >= r.class.Priority {
				hopes = wait + m.linger()
			}
		}
		wait = max(wait, min(hopes, untilDue))
	}
	// If no idle gap comes, the protected turn does.
	return max(wait, min(s.untilIdleGap(w, r), s.untilProtected(r)))
}

// urgentWork is how long a model needs for the urgent deadlines that go before r's.
func (s *Scheduler) urgentWork(m *model, r *request) time.Duration {
	var sum time.Duration
	for _, other := range s.deadlines {
		if other == r {
			break
		}
		if other.model == m {
			sum += other.runTime()
		}
	}
	return m.timeFor(sum)
}

// untilProtected is how long until r could have a protected turn. Its own deadline brings none sooner.
func (s *Scheduler) untilProtected(r *request) time.Duration {
	return max(r.arrived.Add(cmp.Or(r.class.MaxWait, never)), s.nextProtected).Sub(s.now)
}

// servesFor is how long a model goes on with its present waiters before it gives way to r.
func (s *Scheduler) servesFor(m *model, r *request, quantumEnd instant) time.Duration {
	// Higher classes and the key's own earlier requests are sure to go first.
	var sure time.Duration
	for _, l := range m.lanes {
		if l.class.Priority > r.class.Priority {
			sure += l.work()
		} else if l.class.Priority == r.class.Priority {
			if q := l.queue(r.key); q != nil && sooner(q.back, r) < 0 {
				sure += q.work()
			}
		}
	}
	// The rest of r's priority may pass it, but only for a time.
	allowed := max(r.startBy, quantumEnd).Sub(s.now)
	if allowed <= 0 {
		return m.timeFor(sure)
	}
	var all time.Duration
	for _, l := range m.lanes {
		if l.class.Priority >= r.class.Priority {
			all += l.work()
		}
	}
	busy := m.timeFor(all)
	for _, d := range m.demands {
		if d.class.Priority >= r.class.Priority && (d.open > 0 || s.now.Sub(d.lastDone) < m.linger()) {
			// Callers that have kept coming for some time are likely to go on for as long again.
			busy += d.streak.latest.Sub(d.streak.first)
		}
	}
	return max(m.timeFor(sure), min(busy, allowed))
}
