package sched

import (
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
)

// A worker with a shared cache has more slots than it is always wise to use. A request joins those that run there if:
//
//   - fewer run than its width, which is the number that has proved fastest for prompts of its size, or more;
//     see firstWidth;
//   - the tokens that all of them are expected to hold fit in the cache. The engine keeps the exact count, and
//     pauses a reply that would overflow it;
//   - it slows no request of its class or above past that one's deadline.
//
// Preemptible work does not run beside a higher class at all; see crowds. Nobody passes a waiter that cannot join,
// so a large one gets its room as the others end.
//
// On such a worker, Run and the other forecasts are the times that a request would take alone.

// Footprint is what a request takes of a shared cache. Both figures are rough.
type Footprint struct {
	Prompt int
	Tokens int // with its reply; zero is the whole cache
}

func (f Footprint) tokensIn(cache int) int {
	if f.Tokens == 0 {
		return cache
	}
	return min(f.Tokens, cache)
}

// widthFor is how many requests like this one a worker of the model runs at once.
func (m *model) widthFor(f Footprint) int {
	if m.Shared.Tokens == 0 {
		return m.Slots
	}
	return min(m.bestWidth(f), m.Shared.Tokens/f.tokensIn(m.Shared.Tokens))
}

func (m *model) bestWidth(f Footprint) int {
	return min(max(m.Shared.Widths.For(f.Prompt).Best, 1), m.Slots)
}

// firstWidth is a width that an arrival keeps, whatever is learned later. A few callers who wait for their replies
// all get them at once, though that may be slower in all. A deadline keeps the width that it was admitted with.
func (r *request) firstWidth() (width int) {
	if !r.class.Preemptible && r.demand.open < estimate.FewCallers {
		width = estimate.FewCallers
	}
	if r.Deadline > 0 {
		width = max(width, r.model.bestWidth(r.Footprint))
	}
	return width
}

// joinWidth is the number of running requests at which r has to wait.
func (r *request) joinWidth() int {
	return max(r.model.bestWidth(r.Footprint), min(r.leastWidth, r.model.Slots))
}

// workerWidth is widthFor for this request.
func (r *request) workerWidth() int {
	cache := r.model.Shared.Tokens
	if cache == 0 {
		return r.model.Slots
	}
	return min(r.joinWidth(), cache/r.tokensIn(cache))
}

// slowed is how long a request takes among so many like it, if it takes so long alone.
func (m *model) slowed(alone time.Duration, f Footprint, together int) time.Duration {
	if m.Shared.Tokens == 0 {
		return alone
	}
	return scaled(alone, m.Shared.Widths.For(f.Prompt).Slowdown(float64(together)))
}

func scaled(d time.Duration, factor float64) time.Duration {
	return time.Duration(min(float64(d)*factor, float64(never)))
}

func (r *request) crowding() float64 { return r.model.Shared.Widths.For(r.Prompt).Crowding }

// batch is the requests that share a worker from some time on, if no more join them.
type batch struct {
	worker  *worker // nil if it has not been started
	from    instant
	cache   int
	tokens  int // of the cache, that the members hold
	members []member
}

// member is a request, and the time that it would still need alone.
type member struct {
	*request
	left     time.Duration
	booked   time.Duration // the same, as its own deadline reckons
	crowding float64
	// What the other members add to left and to booked.
	delayed, bookedDelayed time.Duration
}

func (r *request) asMember(left, booked time.Duration) member {
	return member{request: r, left: left, booked: booked, crowding: r.crowding()}
}

// batchOn returns what runs on a worker, less the requests that are about to leave it.
func (s *Scheduler) batchOn(w *worker, leaves func(*request) bool) *batch {
	ready := s.now.Add(s.loadLeft(w))
	b := &batch{worker: w, from: ready, cache: w.cache}
	for r := range w.requests() {
		if leaves(r) {
			b.from = ready.Add(r.model.yieldTime())
			continue
		}
		left := s.leftAlone(r)
		b.add(r.asMember(left, min(left, max(r.Run, r.High, r.elapsed(s.now))-r.elapsed(s.now))))
	}
	return b
}

// add lets a request join. Each member slows each other one while both run.
func (b *batch) add(newcomer member) {
	for i := range b.members {
		m := &b.members[i]
		m.delayed += newcomer.delay(m.left)
		newcomer.delayed += m.delay(newcomer.left)
		m.bookedDelayed += newcomer.delay(m.booked)
		newcomer.bookedDelayed += m.delay(newcomer.booked)
	}
	b.tokens += newcomer.tokensIn(b.cache)
	b.members = append(b.members, newcomer)
}

func (b *batch) endOf(m *member) instant { return b.from.Add(m.left).Add(m.delayed) }

// delay is what the member adds to a request that needs so long alone.
func (m *member) delay(left time.Duration) time.Duration {
	return scaled(min(left, m.left), m.crowding)
}

func (b *batch) idleAt() instant {
	at := b.from
	for i := range b.members {
		at = max(at, b.endOf(&b.members[i]))
	}
	return at
}

// roomAt is when enough members have ended for r to join.
func (b *batch) roomAt(r *request) instant {
	width, tokens := units{free: r.joinWidth()}, units{free: b.cache}
	if len(b.members) < width.free && b.tokens+r.tokensIn(b.cache) <= b.cache {
		return b.from
	}
	for _, m := range b.members {
		width.hold(1, b.endOf(&m))
		tokens.hold(m.tokensIn(b.cache), b.endOf(&m))
	}
	return max(b.from, width.freeAt(1), tokens.freeAt(r.tokensIn(b.cache)))
}

// endangeredBy reports whether the newcomer would cost some member more than half of its deadline's margin.
func (b *batch) endangeredBy(newcomer member) bool {
	return slices.ContainsFunc(b.members, func(m member) bool {
		if m.Deadline == 0 || m.class.Priority < newcomer.class.Priority || !b.from.Before(m.due()) {
			return false
		}
		return b.from.Add(m.booked).Add(m.bookedDelayed).Add(newcomer.delay(m.booked)).After(m.halfMargin())
	})
}

// halfMargin is halfway between the end that a request was admitted with and its deadline.
func (r *request) halfMargin() instant {
	target := r.target
	if target.IsZero() { // it is being admitted
		target = r.arrived.Add(r.Deadline / 2)
	}
	return target.Add(r.due().Sub(target) / 2)
}

// batchRefusal returns why r cannot join the requests on a worker that has a slot for it, or "".
func (s *Scheduler) batchRefusal(w *worker, r *request) reason.Code {
	if w.cache == 0 {
		return ""
	}
	leaves := func(other *request) bool { return s.mayInterrupt(other, r) }
	staying, deadlines := 0, false
	for other := range w.requests() {
		if !leaves(other) {
			staying, deadlines = staying+1, deadlines || other.Deadline > 0
		}
	}
	if staying >= r.joinWidth() || w.tokens()+r.tokensIn(w.cache) > w.cache || s.needsOtherReplica(w, r) {
		return reason.SlotsBusy
	}
	if deadlines && s.slowsDeadline(w, r, leaves) {
		return reason.DeadlineFirst
	}
	return ""
}

// needsOtherReplica reports whether the requests on w would endanger r's own deadline, and another replica would
// finish it sooner. Admission counts on the quickest one, even if that is still loading.
func (s *Scheduler) needsOtherReplica(w *worker, r *request) bool {
	if r.Deadline == 0 || len(r.model.workers) < 2 {
		return false
	}
	newcomer := r.asMember(r.runTime(), r.runTime())
	leaves := func(other *request) bool { return other.interruptibleAt(r.class.Priority) }
	here := s.batchOn(w, leaves).endFor(newcomer, s.now)
	return here.After(r.halfMargin()) && slices.ContainsFunc(r.model.workers, func(other *worker) bool {
		return other.usable() && other.cache > 0 && s.batchOn(other, leaves).endFor(newcomer, s.now).Before(here)
	})
}

func (s *Scheduler) slowsDeadline(w *worker, r *request, leaves func(*request) bool) (slows bool) {
	s.cautiously(func() time.Duration {
		run := r.runTime()
		if r.Deadline == 0 {
			run = s.length(r)
		}
		slows = s.batchOn(w, leaves).endangeredBy(r.asMember(run, run))
		return 0
	})
	return slows
}

// tokens is how much of the shared cache its running requests are expected to hold.
func (w *worker) tokens() (sum int) {
	for r := range w.requests() {
		sum += r.tokensIn(w.cache)
	}
	return sum
}

// untilJoins is how long until r could join the requests on one of its model's workers.
func (s *Scheduler) untilJoins(r *request) time.Duration {
	soonest := never
	leaves := func(other *request) bool { return s.mayInterrupt(other, r) }
	for _, w := range r.model.workers {
		if w.usable() && w.cache > 0 {
			soonest = min(soonest, s.batchOn(w, leaves).roomAt(r).Sub(s.now)-s.loadLeft(w))
		}
	}
	if soonest == never {
		return 0
	}
	return soonest
}

// timeInBatch is how long a running request takes for what it would do alone in so long, if no more join it.
func (s *Scheduler) timeInBatch(r *request, alone time.Duration) time.Duration {
	if r.worker.cache == 0 {
		return alone
	}
	takes := alone
	for other := range r.worker.requests() {
		if other != r && !other.interrupted {
			takes += scaled(min(alone, s.leftAlone(other)), other.crowding())
		}
	}
	return takes
}

// timeWithWaiters is the same for any request, and expects those that wait with it to join.
func (s *Scheduler) timeWithWaiters(r *request, alone time.Duration) time.Duration {
	m := r.model
	if m.Shared.Tokens == 0 {
		return alone
	}
	if r.worker != nil && m.lane(r.class) == nil {
		return s.timeInBatch(r, alone)
	}
	open := r.demand.open
	if r.worker == nil && r.queue == nil { // it is being admitted
		open++
	}
	workers := max(m.usable(), 1)
	together := min((open+workers-1)/workers, r.workerWidth())
	if r.key.limit > 0 && len(r.class.waitingByKey) <= 1 {
		together = min(together, r.key.limit)
	}
	return m.slowed(alone, r.Footprint, together)
}

// meter is how a request has shared its workers, over all of its attempts.
type meter struct{ held, share time.Duration }

// meterBatch lets time pass for the requests that compute on a shared cache.
func (w *worker) meterBatch(passed time.Duration) {
	if w.cache == 0 || w.state != Serving || w.frozen() {
		return
	}
	var crowding float64
	for r := range w.requests() {
		crowding += r.crowding()
	}
	for r := range w.requests() {
		r.lag += passed - scaled(passed, 1/(1+crowding-r.crowding()))
		r.meter.held += passed
		r.meter.share += passed / time.Duration(w.running)
	}
}

// Sharing tells how a running request has shared its worker so far, for the estimates.
func (s *Scheduler) Sharing(now time.Time, id RequestID) estimate.Sharing {
	s.setClock(now)
	r := s.requests[id]
	if r == nil || r.worker == nil || r.worker.cache == 0 {
		return estimate.Sharing{}
	}
	return estimate.Sharing{Device: r.model.Device(), Slots: len(r.worker.slots), Held: r.meter.held, Share: r.meter.share}
}

// Device is the sort of hardware that the model computes on.
func (s *Spec) Device() estimate.Device {
	if s.SlowBatches {
		return estimate.CPU
	}
	return estimate.GPU
}
