package sched

import (
	"math"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// A promise is a waiting request whose deadline was admitted. Scheduler.deadlines keeps the promises in an order in
// which all can be met, according to a simulation (see trial). Three rules preserve that:
//
//   - A deadline is admitted only if it has a position in that order which makes no other promise late.
//   - Work of the same or a lower class is not started, and no model is loaded for it, if that would take a promise
//     past its target.
//   - When a promise has no slack left, it and those before it become urgent. They then run in that order, before
//     all other work of their class, and a protected turn of a lower class gives way to them.
//
// Until then a promise waits like any other request, which keeps the keys fair and avoids swaps.

const (
	// A new deadline must leave an eighth of its time to spare, for wrong estimates. Later arrivals may use half
	// of that, so that one key's deadlines cannot book the machine against all others.
	ownMargin, othersMargin = 8, 16
	// leastSpare is so little time to spare that it is not worth a Tick.
	leastSpare = 10 * time.Millisecond
)

// due is when the caller's deadline ends.
func (r *request) due() instant { return r.arrived.Add(r.Deadline) }

// deadlinesAt returns the promises of the classes with this priority, and the index of the first.
func (s *Scheduler) deadlinesAt(priority int) (group []*request, from int) {
	for from < len(s.deadlines) && s.deadlines[from].class.Priority > priority {
		from++
	}
	to := from
	for to < len(s.deadlines) && s.deadlines[to].class.Priority == priority {
		to++
	}
	return s.deadlines[from:to:to], from
}

// deadlineGroups returns the promises, split by priority.
func (s *Scheduler) deadlineGroups() (groups [][]*request) {
	for rest := s.deadlines; len(rest) > 0; {
		group, _ := s.deadlinesAt(rest[0].class.Priority)
		groups, rest = append(groups, group), rest[len(group):]
	}
	return groups
}

// deadlineWaitsFor reports whether a promise of at least this priority waits for the model.
func (s *Scheduler) deadlineWaitsFor(m *model, priority int) bool {
	return slices.ContainsFunc(s.deadlines, func(r *request) bool { return r.model == m && r.class.Priority >= priority })
}

// booking is a place for a request among the promises of its priority.
type booking struct {
	index   int
	takes   time.Duration // from now until the request is done
	spare   time.Duration // the least that any of the promises then has
	crowded bool          // an earlier promise would be late
}

// book finds the best place for a deadline: with the other work for its model, by its due time, or last.
func (s *Scheduler) book(r *request) booking {
	group, _ := s.deadlinesAt(r.class.Priority)
	withModel, byDue := -1, 0
	if r.model.usable() > 0 {
		withModel = 0
	}
	for i, other := range group {
		if other.model == r.model {
			withModel = i + 1
		}
		if !other.due().After(r.due()) {
			byDue = i + 1
		}
	}
	before := s.newTrial(r.class.Priority).playAll(group)
	var best booking
	places := slices.Compact([]int{withModel, byDue, len(group)})
	for i, index := range slices.DeleteFunc(places, func(index int) bool { return index < 0 }) {
		b := s.tryPlace(r, group, index, before)
		if i == 0 || b.betterThan(best) {
			best = b
		}
	}
	return best
}

// tryPlace plays the promises with r among them. Before has the times at which they end without it.
func (s *Scheduler) tryPlace(r *request, group []*request, index int, before []instant) booking {
	t := s.newTrial(r.class.Priority)
	t.playAll(group[:index])
	b := booking{index: index, takes: t.play(r, r.runTime()).Sub(s.now)}
	b.spare = r.due().Sub(s.now) - b.takes - b.takes/ownMargin
	for i := index; i < len(group); i++ {
		done := t.play(group[i], group[i].runTime())
		if done.After(before[i]) {
			spare := group[i].due().Sub(done) - done.Sub(s.now)/othersMargin
			b.spare, b.crowded = min(b.spare, spare), b.crowded || spare < 0
		}
	}
	return b
}

func (b booking) betterThan(other booking) bool {
	if b.crowded != other.crowded {
		return other.crowded
	}
	return b.spare > other.spare
}

// admitDeadline sets the request's target if its deadline can be met. Otherwise it returns the refusal.
func (s *Scheduler) admitDeadline(r *request, f forecast) *reason.Error {
	needs := s.cautiously(func() time.Duration {
		booked := s.book(r).takes
		return max(s.slowed(r, s.untilRun(r, s.workAhead(r))+r.runTime()), booked+booked/ownMargin)
	})
	if needs <= r.Deadline && f.eta <= r.Deadline {
		// Half of the time to spare may be spent on waiting. The other half is the margin for wrong estimates.
		// There is some even behind a protected turn, which would otherwise give way at the last moment.
		planned := min(s.slowed(r, r.forecast), r.Deadline-r.Deadline/othersMargin)
		r.target = s.now.Add(planned + (r.Deadline-planned)/2)
		return nil
	}
	if r.Hopeful > 0 && f.wait+r.Hopeful < r.Deadline {
		r.model.guessedLate++
	}
	run, _ := s.ownTime(r)
	err := reason.New(reason.DeadlineTooSoon, "model %q would need %s (%s to wait, %s to run), ",
		r.Model, about(f.eta, f.guess), rounded(f.eta-run), rounded(run))
	err.ETA, err.Bound, err.Guess, err.RetryAfter = f.eta, f.bound, f.guess, max(f.wait, shortestRetry)
	if f.eta > r.Deadline {
		err.Message += "more than the deadline of " + r.Deadline.String()
	} else {
		err.Message += "and may need " + rounded(needs).String() + ", so the deadline of " + r.Deadline.String() + " cannot be promised"
	}
	if why := s.explainProtectedTurn(r); why != nil {
		err.Message += "; " + why.Message
	}
	err.Message += s.draining(s.workersInTheWay(r.model), r.class) + "; allow more time or try later"
	return err
}

// about formats an ETA for a message.
func about(eta time.Duration, guess bool) string {
	if guess {
		return "at a guess " + rounded(eta).String()
	}
	return "about " + rounded(eta).String()
}

// addDeadline adds a request with a deadline to the promises, before it joins its queue.
func (s *Scheduler) addDeadline(r *request) {
	if r.Deadline == 0 || r.Measurement || !s.now.Before(r.due()) {
		return
	}
	_, from := s.deadlinesAt(r.class.Priority)
	s.cautiously(func() time.Duration {
		s.deadlines = slices.Insert(s.deadlines, from+s.book(r).index, r)
		return 0
	})
}

// dropDeadline takes a request out of the promises. An urgent one becomes an ordinary waiter that is overdue.
func (s *Scheduler) dropDeadline(r *request) {
	s.deadlines = without(s.deadlines, r)
	if r.urgent {
		r.urgent = false
		r.reorder(r.arrived)
	}
}

// putFirst moves a promise to the front once a load has been begun for it, so that the load is not undone for
// the sake of an order that no longer fits. It stays in its place if running first would harm another.
func (s *Scheduler) putFirst(c *claim) {
	if c.purpose != forRequest {
		return
	}
	group, _ := s.deadlinesAt(c.request.class.Priority)
	if i := slices.Index(group, c.request); i > 0 && s.endangered(group, start{request: c.request}) < 0 {
		copy(group[1:], group[:i])
		group[0] = c.request
	}
}

// updateDeadlines forgets the deadlines that have passed, and makes those urgent that have no time to spare.
func (s *Scheduler) updateDeadlines() {
	if len(s.deadlines) == 0 {
		return
	}
	for _, r := range slices.Clone(s.deadlines) {
		if s.reachedOrTickAt(r.due()) {
			s.dropDeadline(r)
		}
	}
	for _, group := range s.deadlineGroups() {
		done := s.playCautiously(group, nil)
		last := -1
		for i, r := range group {
			spare := r.target.Sub(done[i])
			r.cutBy = s.now.Add(spare + r.due().Sub(r.target)/2)
			if r.urgent || r.becomesUrgent || spare < leastSpare || s.reachedOrTickAt(s.now.Add(spare)) {
				last = i
			}
		}
		for i, r := range group[:last+1] {
			r.urgent, r.becomesUrgent = true, false
			r.reorder(instant(1 + i)) // far earlier than any other request's startBy
		}
	}
}

// playCautiously returns when each of the promises would end. If first is set, that request starts before them.
func (s *Scheduler) playCautiously(group []*request, first *start) (done []instant) {
	s.cautiously(func() time.Duration {
		t := s.newTrial(group[0].class.Priority)
		if first != nil {
			t.begin(*first)
		}
		done = t.playAll(group)
		return 0
	})
	return done
}

// start is a request that could start now, or have its model loaded.
type start struct {
	request *request
	worker  *worker // on which it would run, if that has been chosen
	load    bool
	victims []*worker // of the load
}

// endangered returns the index of the last of the promises that would miss its target because of the start, or -1.
func (s *Scheduler) endangered(group []*request, first start) int {
	var undisturbed []instant
	done := s.playCautiously(group, &first)
	for i, r := range slices.Backward(group) {
		if r == first.request || !done[i].After(r.target) {
			continue
		}
		if undisturbed == nil {
			undisturbed = s.playCautiously(group, nil)
		}
		if done[i].After(undisturbed[i]) && !isNext(group[:i], first.request, done, undisturbed) {
			return i
		}
	}
	return -1
}

// isNext reports whether r is an urgent one of these promises, and its start delays none that is before it. The later
// ones have to wait for it anyway, so it is not held up by how a trial guessed that its room would be cleared.
func isNext(promises []*request, r *request, done, undisturbed []instant) bool {
	place := slices.Index(promises, r)
	return r.urgent && place >= 0 && slices.EqualFunc(done[:place], undisturbed[:place], func(a, b instant) bool { return !a.After(b) })
}

// deferToDeadline makes a start wait if it would endanger a deadline, and reports whether it did. That deadline
// becomes urgent in the next pass.
func (p *planner) deferToDeadline(first start) bool {
	r := first.request
	for _, group := range p.deadlineGroups() {
		if (r == group[0] && r.urgent) || !p.mustRespectDeadlines(first, group[0].class.Priority) {
			continue
		}
		if i := p.endangered(group, first); i >= 0 {
			if !group[i].urgent {
				group[i].becomesUrgent = true
				p.tickNow()
			}
			return true
		}
	}
	return false
}

// mustRespectDeadlines reports whether a start has to take care not to delay the promises of a priority. Higher work does not,
// nor does lower work that is sure to give way. But an eviction cannot be taken back, a worker takes time to fall asleep,
// and work that cannot be resumed may come to hold its slot.
func (s *Scheduler) mustRespectDeadlines(first start, priority int) bool {
	r := first.request
	if r.class.Priority < priority {
		slowToLeave := first.load && r.model.Sleep.Possible
		return len(first.victims) > 0 || slowToLeave || !r.class.Preemptible || !r.Resumable || !r.model.Resumable
	}
	return r.class.Priority == priority && s.rank(r.demand) != math.MaxInt
}

// afterDeadlines is how long a request takes if it waits for the promises that go before it. It is zero if none does.
func (s *Scheduler) afterDeadlines(r *request) time.Duration {
	group, _ := s.deadlinesAt(r.class.Priority)
	if len(group) == 0 {
		return 0
	}
	ahead := 0
	for ahead < len(group) && group[ahead].urgent {
		ahead++
	}
	if r.Deadline == 0 {
		ahead = max(ahead, s.endangered(group, start{request: r})+1)
	} else {
		ahead = s.book(r).index
	}
	if ahead == 0 {
		return 0
	}
	t := s.newTrial(r.class.Priority)
	t.playAll(group[:ahead])
	return t.play(r, r.runTime()).Sub(s.now)
}

// endsInTime reports whether the turn's work, which would be lost if it were cut, is so near its end that it is
// worth a part of the deadline's margin.
func (s *Scheduler) endsInTime(t *protectedTurn, r *request) bool {
	work := s.finishing(t)
	if work == nil {
		return false
	}
	left := s.cautiously(func() time.Duration { return s.remaining(work) })
	return s.now.Add(left).Before(r.cutBy) && !s.reached(r.cutBy)
}

// deadlineOutranks reports whether a protected turn has to give way to a deadline of a higher class: one that is
// urgent, or one that runs beside the turn's work on the same device, and might not end in time at that pace.
func (s *Scheduler) deadlineOutranks(t *protectedTurn) bool {
	priority := t.demand.class.Priority
	for _, r := range s.deadlines {
		if r.urgent && r.class.Priority > priority && !s.endsInTime(t, r) {
			return true
		}
	}
	for _, w := range s.workers {
		for r := range w.requests() {
			if r.Deadline == 0 || r.class.Priority <= priority || !sameDevice(w.model, t.demand.model) {
				continue
			}
			if s.reached(r.target.Add(-r.runTime())) && !s.reached(r.due()) {
				return true
			}
		}
	}
	return false
}
