package sched

import (
	"slices"
	"time"
)

// The functions here are a trial's handling of a shared cache. A request joins a worker's batch if it can do so from
// the batch's start. Otherwise it begins the next, once that one has ended. In fact it may start sooner, as
// members leave, and then ends no later.

// occupy gives a request its place on a resident, no sooner than earliest, and returns when it ends.
func (t *trial) occupy(own *resident, r *request, earliest instant, run time.Duration) instant {
	if len(own.batches) == 0 {
		ends := max(earliest, own.slots.freeAt(1)).Add(run)
		own.slots.take(1, ends)
		own.pausesAt = max(own.pausesAt, ends)
		return ends
	}
	earliest = max(earliest, own.lastJoined) // nobody passes a waiter, even to another replica
	newcomer := r.asMember(run, run)
	best := t.batchFor(own, newcomer, earliest)
	ends := best.endFor(newcomer, earliest)
	if !best.takes(newcomer, earliest) {
		t.allowForLateJoin(best, newcomer)
		best.from, best.members, best.tokens = max(earliest, best.idleAt()), best.members[:0], 0
	}
	for i := range best.members {
		t.delay(best.members[i].request, newcomer.delay(best.members[i].left))
	}
	best.add(newcomer)
	own.lastJoined = best.from
	idle := best.idleAt()
	own.keptUntil, own.pausesAt = max(own.keptUntil, idle), max(own.pausesAt, idle)
	return ends
}

// batchFor returns the batch of the worker that has been chosen for the newcomer, or else the one in which it ends first.
func (t *trial) batchFor(own *resident, newcomer member, earliest instant) *batch {
	for _, b := range own.batches {
		if newcomer.request == t.first.request && b.worker != nil && b.worker == t.first.worker {
			return b
		}
	}
	return slices.MinFunc(own.batches, func(a, b *batch) int {
		return a.endFor(newcomer, earliest).Compare(b.endFor(newcomer, earliest))
	})
}

// takes reports whether the newcomer can be a member from the batch's start.
func (b *batch) takes(newcomer member, earliest instant) bool {
	return !earliest.After(b.from) && !b.roomAt(newcomer.request).After(b.from) && !b.endangeredBy(newcomer)
}

// endFor is when the newcomer would end, as the last member of this batch or the first of the next.
func (b *batch) endFor(newcomer member, earliest instant) instant {
	if !b.takes(newcomer, earliest) {
		return max(earliest, b.idleAt()).Add(newcomer.left)
	}
	end := b.from.Add(newcomer.left)
	for i := range b.members {
		end = end.Add(b.members[i].delay(newcomer.left))
	}
	return end
}

// allowForLateJoin is for a newcomer that is played after the batch, but may in fact join as soon as it has room.
// It would then slow the members that remain, and others may be waiting for their keys and leases.
func (t *trial) allowForLateJoin(b *batch, newcomer member) {
	joins := b.roomAt(newcomer.request)
	for i := range b.members {
		if m := &b.members[i]; b.endOf(m).After(joins) {
			t.holdLonger(m.request, newcomer.delay(m.left))
		}
	}
}

// delay notes that a member ends later.
func (t *trial) delay(r *request, by time.Duration) {
	if ends, played := t.ends[r]; played {
		t.ends[r] = ends.Add(by)
	}
	t.holdLonger(r, by)
}

// holdLonger notes that a request keeps its key and its leases for longer.
func (t *trial) holdLonger(r *request, by time.Duration) {
	if r.key.limit > 0 {
		t.key(r.key).delay(by)
	}
	if len(r.model.counted) == 0 {
		return
	}
	for name := range r.model.counted {
		t.lease(name).delay(by)
	}
}

func (u *units) delay(by time.Duration) {
	for i := range u.held {
		u.held[i].until = u.held[i].until.Add(by)
	}
}

// startBatch gives a resident that has been loaded or woken its first batch, if it has a shared cache.
func (r *resident) startBatch(cache int) {
	if cache > 0 {
		r.batches = []*batch{{worker: r.first, from: r.slots.idleAt(), cache: cache}}
	}
}
