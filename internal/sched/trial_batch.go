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
	newcomer := member{r, run, run}
	best, joined := 0, own.batches[0].with(newcomer, earliest)
	for i := 1; i < len(own.batches); i++ {
		if b := own.batches[i].with(newcomer, earliest); b.endOf(r, run).Before(joined.endOf(r, run)) {
			best, joined = i, b
		}
	}
	own.batches[best] = joined
	for _, m := range joined.members[:len(joined.members)-1] {
		t.delay(m, newcomer.delay(m.left))
	}
	idle := joined.idleAt()
	own.keptUntil, own.pausesAt = max(own.keptUntil, idle), max(own.pausesAt, idle)
	return joined.endOf(r, run)
}

// with returns the batch that the newcomer would be the last member of: this one, or the next.
func (b *batch) with(newcomer member, earliest instant) *batch {
	next := *b
	if earliest.After(b.from) || b.roomAt(newcomer.request).After(b.from) || b.endangeredBy(newcomer) {
		next.from, next.members = max(earliest, b.idleAt()), nil
	}
	next.members = append(slices.Clip(next.members), newcomer)
	return &next
}

// delay notes that a member ends later, and so holds its key and its leases for longer.
func (t *trial) delay(m member, by time.Duration) {
	if ends, played := t.ends[m.request]; played {
		t.ends[m.request] = ends.Add(by)
	}
	if m.key.limit > 0 {
		t.key(m.key).delay(by)
	}
	for name := range m.model.counted {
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
