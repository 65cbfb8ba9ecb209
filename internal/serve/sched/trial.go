package sched

import (
	"cmp"
	"slices"
	"time"
)

const (
	// swapTime is about what it takes to stop a worker, and to check the files of the next.
	swapTime = 50 * time.Millisecond
	// mostLanes is more than any model has.
	mostLanes = 1 << 16
)

// trial is a simulation that predicts when requests would end if nothing else were started before them. It begins
// with the running work. To play a request is to give it the earliest time at which a worker, a slot, its key and
// its leases are all available. A trial changes nothing in the scheduler.
type trial struct {
	s         *Scheduler
	priority  int // lower work gives way, if it can
	residents []*resident
	evicted   []*model // while awake
	room      amount   // the memory that no resident has
	roomAt    instant  // when the evictions so far are over
	floor     instant  // until then a measurement has the machine
	keys      map[*key]*units
	leases    map[string]*units

	first start                // see begin
	ends  map[*request]instant // of those that have been played
}

// resident is the workers of one model that take work, or one worker that is leaving or asleep.
type resident struct {
	model      *model
	first      *worker
	workers    int
	leaving    bool
	busy       bool // it has had a request
	exclusive  []string
	size       amount
	slots      units
	batches    []*batch // one for each worker with a shared cache
	keptUntil  instant  // it cannot be stopped before then, even if its slots are free
	lastJoined instant  // when the last waiter that was played joined a batch

	paused   []*request // those that would sleep with it, or do
	pausesAt instant    // when all others have ended; for a sleeper, when it has fallen asleep
	asleep   bool
	wakesIn  time.Duration
}

// units is a resource that work holds some of for a time.
type units struct {
	free int
	held []held // by rising time
}

type held struct {
	count int
	until instant
}

// freeAt is the earliest time at which so many units are free. It is zero if they are free now.
func (u *units) freeAt(count int) (at instant) {
	for i, free := 0, u.free; free < count && i < len(u.held); i++ {
		free, at = free+u.held[i].count, u.held[i].until
	}
	return at
}

// idleAt is when all of the units are free.
func (u *units) idleAt() instant {
	if len(u.held) == 0 {
		return 0
	}
	return u.held[len(u.held)-1].until
}

// hold notes units that are in use now.
func (u *units) hold(count int, until instant) {
	i, _ := slices.BinarySearchFunc(u.held, until, func(h held, t instant) int { return h.until.Compare(t) })
	u.free -= count
	u.held = slices.Insert(u.held, i, held{count, until})
}

// take holds the units that come free first.
func (u *units) take(count int, until instant) {
	for u.free < count && len(u.held) > 0 {
		first := &u.held[0]
		n := min(first.count, count-u.free)
		u.free, first.count = u.free+n, first.count-n
		if first.count == 0 {
			u.held = slices.Delete(u.held, 0, 1)
		}
	}
	u.hold(count, until)
}

func (s *Scheduler) newTrial(priority int) *trial {
	t := &trial{s: s, priority: priority, room: s.capacity.clone(), floor: s.now, keys: map[*key]*units{}, leases: map[string]*units{}, ends: map[*request]instant{}}
	for _, frozen := range []bool{false, true} { // frozen work has given up its leases, and goes on once it has them back
		for _, w := range s.workers {
			if w.frozen() == frozen {
				t.add(w)
			}
		}
	}
	return t
}

// add takes in a worker and what it runs.
func (t *trial) add(w *worker) {
	s := t.s
	leaving := w.leaving() || (w.claim != nil && w.claim.model.roomCleared) // in the second case its eviction has begun
	if w.dormant() {
		t.addSleeper(w, w.leaving() || (leaving && !w.toSleep))
		return
	}
	own := t.resident(w.model)
	if own == nil || leaving {
		own = &resident{model: w.model, leaving: leaving, first: w, exclusive: w.exclusive}
		t.residents = append(t.residents, own)
	}
	own.workers++
	own.size.add(w.settlesAt())
	t.room.subtract(w.settlesAt())
	own.slots.free += len(w.slots)
	ready := s.now.Add(s.loadLeft(w))
	if w.starting() {
		own.slots.hold(len(w.slots)-w.running, ready)
	}
	if w.cache > 0 {
		own.batches = append(own.batches, s.batchOn(w, t.interrupts))
	}
	if w.state == Waking {
		own.busy, own.pausesAt = true, ready
		if w.toFallAsleep() != nil {
			t.roomAt = max(t.roomAt, ready)
		}
	}
	for r := range w.requests() {
		resumes := ready
		for name, count := range r.leases {
			if w.frozen() {
				resumes = max(resumes, t.lease(name).freeAt(count))
			}
		}
		end := resumes.Add(s.remaining(r))
		if r.key.limit > 0 {
			t.key(r.key).hold(1, end) // no work is interrupted for a key's cap
		}
		if t.interrupts(r) {
			end = min(end, ready.Add(r.model.yieldTime()))
		}
		if s.mayPause(r, t.priority) {
			own.paused = append(own.paused, r)
		} else {
			own.pausesAt = max(own.pausesAt, end)
		}
		own.busy = true
		slotFree := end
		if r.mayBePassed() && r.class.Priority == t.priority { // it gives up its slot, but not its worker
			slotFree, own.keptUntil = min(end, ready.Add(r.model.yieldTime())), max(own.keptUntil, end)
		}
		own.slots.hold(1, slotFree)
		for name, count := range r.leases {
			t.lease(name).hold(count, end)
		}
		if r.Measurement {
			t.floor = max(t.floor, end)
		}
	}
}

func (t *trial) interrupts(r *request) bool { return r.interruptibleAt(t.priority) }

// interruptibleAt reports whether a deadline of this priority may count on the request being interrupted, even in a protected turn.
func (r *request) interruptibleAt(priority int) bool {
	return r.preemptible && !r.held && r.class.Priority < priority
}

// resident returns the model's workers that take work, or nil.
func (t *trial) resident(m *model) *resident {
	for _, r := range t.residents {
		if r.model == m && !r.leaving && !r.asleep {
			return r
		}
	}
	return nil
}

func (t *trial) key(k *key) *units {
	if t.keys[k] == nil {
		t.keys[k] = &units{free: k.limit}
	}
	return t.keys[k]
}

func (t *trial) lease(name string) *units {
	if t.leases[name] == nil {
		t.leases[name] = &units{free: t.s.leases[name].Count}
	}
	return t.leases[name]
}

// begin plays a request that starts before all others. A promise among them keeps the run time that it was booked with.
func (t *trial) begin(first start) {
	t.first = first
	r := first.request
	for _, w := range first.victims {
		victim := t.resident(w.model)
		if i := slices.IndexFunc(t.residents, func(r *resident) bool { return (r.leaving || r.asleep) && r.first == w }); i >= 0 {
			victim = t.residents[i]
		}
		switch {
		case victim.workers > 1:
			victim.workers--
			victim.slots.free -= len(w.slots)
			victim.batches = slices.DeleteFunc(victim.batches, func(b *batch) bool { return b.worker == w })
			victim.size.subtract(w.size)
			t.room.add(w.size)
		case w.claim != nil && w.toSleep:
			t.sleep(victim, w.model.Sleep.Wake)
		default:
			t.evict(victim)
		}
	}
	run := r.runTime()
	if r.Deadline == 0 || r.class.Priority != t.priority {
		run = t.s.length(r)
	}
	if first.load {
		// It holds its key and its leases only once it runs, and is asked again before that.
		own := t.load(r.model, t.floor)
		own.busy = true
		if r.worker == nil { // a sleeper's own request has its slot already
			t.ends[r] = t.occupy(own, r, t.floor, run)
		}
		return
	}
	ends := t.play(r, run)
	if r.Measurement {
		t.floor = ends
	}
}

// playAll returns when each of the requests ends.
func (t *trial) playAll(requests []*request) []instant {
	for _, r := range requests {
		t.play(r, r.runTime())
	}
	ends := make([]instant, len(requests))
	for i, r := range requests {
		ends[i] = t.ends[r]
	}
	return ends
}

// play returns when a request ends that runs for so long. Later ones may still slow it, on a shared cache.
func (t *trial) play(r *request, run time.Duration) instant {
	if ends, played := t.ends[r]; played { // out of turn, by begin
		return ends
	}
	begins := t.floor
	if r.key.limit > 0 {
		begins = max(begins, t.key(r.key).freeAt(1)) // no model is loaded for a key that is at its cap
	}
	own := t.resident(r.model)
	if own == nil {
		own = t.load(r.model, begins)
	}
	for name, count := range r.model.counted {
		begins = max(begins, t.lease(name).freeAt(count))
	}
	ends := t.occupy(own, r, begins, run)
	own.busy, t.ends[r] = true, ends
	if r.key.limit > 0 {
		t.key(r.key).take(1, ends)
	}
	for name, count := range r.model.counted {
		t.lease(name).take(count, ends)
	}
	return ends
}

// load makes a model resident, by a start or a wake, and displaces those that fall idle first.
func (t *trial) load(m *model, earliest instant) *resident {
	sleeper, need := t.sleeper(m), m.need
	if sleeper != nil {
		need = sleeper.first.toWake
	}
	soon := t.s.now.Add(interruptTime) // an interruption is as good as no wait
	byIdleness := slices.SortedStableFunc(slices.Values(t.residents), func(a, b *resident) int {
		return cmp.Or(cmp.Compare(max(t.movableAt(a), soon), max(t.movableAt(b), soon)), cmp.Compare(a.wanted(), b.wanted()))
	})
	byIdleness = without(byIdleness, sleeper)
	for _, other := range byIdleness {
		if other.model != m && shared(other.exclusive, m.exclusive) != "" {
			t.displace(other)
		}
		if other.model == m || shared(other.exclusive, m.exclusive) != "" {
			t.evict(other)
		}
	}
	inTheWay := func(other *resident) bool {
		return (other.leaving || !other.model.Pinned) && !other.mustWake() && other.size.overlaps(need.beyond(t.room))
	}
	for _, other := range byIdleness {
		if inTheWay(other) {
			t.displace(other)
		}
	}
	for _, other := range byIdleness { // those that sleep now may still hold too much
		if inTheWay(other) {
			t.evict(other)
		}
	}
	begins := max(earliest, m.health.retryAt, t.roomAt)
	if sleeper != nil {
		t.wake(sleeper, begins)
		return sleeper
	}
	own := &resident{model: m, exclusive: m.exclusive, size: m.need, slots: units{free: m.Slots}}
	readyIn := m.Load
	if slices.Contains(t.evicted, m) { // plan may have put it to sleep instead
		readyIn = max(readyIn, m.Sleep.Wake)
	}
	own.slots.hold(m.Slots, begins.Add(readyIn))
	own.startBatch(m.Shared.Tokens)
	t.room.subtract(m.need)
	t.residents = append(t.residents, own)
	return own
}

// wanted orders residents that fall idle together: those that are leaving anyway, then those without waiters,
// and sleepers last.
func (r *resident) wanted() int {
	if r.leaving {
		return -1
	}
	if r.asleep {
		return mostLanes + len(r.model.lanes)
	}
	return len(r.model.lanes)
}

// stoppableAt is when a resident has nothing left to finish. A load that nothing has been played on is killed.
func (t *trial) stoppableAt(r *resident) instant {
	if r.asleep && len(r.paused) > 0 {
		return r.pausesAt.Add(r.model.yieldTime())
	} else if r.asleep {
		return r.pausesAt
	}
	if !r.busy {
		return t.s.now
	}
	return max(r.slots.idleAt(), r.keptUntil, t.s.now)
}

func (t *trial) evict(r *resident) {
	if !slices.Contains(t.residents, r) {
		return
	}
	t.residents = without(t.residents, r)
	t.room.add(r.size)
	gone := t.stoppableAt(r).Add(swapTime)
	if !r.asleep {
		gone = gone.Add(r.model.Sleep.Takes) // plan may find a way for it to sleep
		t.evicted = append(t.evicted, r.model)
	}
	t.roomAt = max(t.roomAt, gone)
}
