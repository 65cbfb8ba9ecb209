// Package sched is the scheduling policy: who runs next, and which model gives way.
//
// It is pure. Step takes the time and one event and returns actions; there is no I/O, clock, goroutine
// or randomness, so the same events always give the same actions. The caller must:
//
//   - never let the time go back, and send Tick when the time that NextTick returns has come;
//   - answer each Check with Checked, and each Start with Exited, whether or not Ready came between;
//   - answer each Sleep with Slept and each Wake with Woke, unless Exited comes first;
//   - answer each Interrupt with Yield, Hold, Broke or Finish;
//   - end each request that was not refused with Finish.
//
// An event only changes facts. Decisions are then derived afresh from all the facts by plan, so there
// is no half-made swap to undo when a caller leaves or a worker dies.
package sched

import "time"

// Scheduler is the state of one machine. It is not safe for concurrent use.
type Scheduler struct {
	budget   amount
	leases   map[string]Lease
	keys     map[string]*key
	maxQueue int

	models   map[string]*model
	ordered  []*model // by name
	classes  []*class // by falling priority
	workers  []*worker
	requests map[RequestID]*request
	broken   []*request // waiting to learn whether their worker died
	soles    []*request // those that need the machine to themselves
	promises []*request // waiters with a deadline, by falling priority, and then in the order that meets them all

	leased     map[string]int // units of each counting lease in use
	turns      uint64
	lastWorker WorkerID
	closing    bool

	turn          *turn // the protected turn, if there is one
	nextProtected instant
	protected     time.Duration // what past turns have taken

	// capacity is the budget, or less where other programs have taken the memory.
	capacity amount
	// epoch counts the changes of what workers hold. A reading of free memory is exact only within its epoch.
	epoch uint64
	// takenAt is the latest epoch that began with memory being taken. Readings from then on are at worst too low.
	takenAt uint64
	// settled is when the memory of the last worker to exit has surely come back.
	settled instant

	origin   time.Time // the caller's time at firstStep
	now      instant
	nextTick instant
	cautious bool // see cautiously
	actions  []Action
	planner  planner

	// onUnreached is set only by tests. It is told each future time that reached is asked about.
	onUnreached func(instant)
}

// New returns a scheduler with no models. Its first event should be Configure.
func New() *Scheduler {
	return &Scheduler{
		models:   map[string]*model{},
		requests: map[RequestID]*request{},
		leased:   map[string]int{},
		keys:     map[string]*key{},
	}
}

// Step applies one event. The actions are valid until the next call.
func (s *Scheduler) Step(now time.Time, event Event) []Action {
	s.setClock(now)
	s.nextTick, s.actions = 0, s.actions[:0]
	event.apply(s)
	s.plan()
	s.scheduleTicks()
	return s.actions
}

func (s *Scheduler) emit(a Action) { s.actions = append(s.actions, a) }

// rounded shortens a duration for a message.
func rounded(d time.Duration) time.Duration {
	switch {
	case d >= 10*time.Second:
		return d.Round(time.Second)
	case d >= time.Second:
		return d.Round(100 * time.Millisecond)
	case d >= time.Millisecond:
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Microsecond)
}
