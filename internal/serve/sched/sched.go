// Package sched is the scheduling policy. It decides which request runs next, and which models are loaded, put to
// sleep or stopped.
//
// It is pure. Step takes the time and one event and returns actions. There is no I/O, clock, goroutine or
// randomness, so the same events always give the same actions. The caller must:
//
//   - never let the time go back, and send Tick when the time that NextTick returns has come;
//   - answer each Check with Checked, and each Start with Exited, whether or not Ready came between;
//   - answer each Sleep with Slept and each Wake with Woke, unless Exited comes first;
//   - answer each Interrupt with Yield, Hold, ConnectionFailed or Finish;
//   - end each request that was not refused with Finish.
//
// An event only updates the state. Then plan derives all decisions from that state again, so there is no
// half-finished swap to undo when a caller leaves or a worker dies.
//
// # Terms
//
//   - A waiter is an admitted request that has no slot. A lane holds the waiters of one model and class, in one
//     queue for each API key.
//   - Room is memory and exclusive leases. A claim is a model's request for room, and its victims are the workers
//     that would be stopped or put to sleep for it.
//   - A protected turn is a short time in which starved work outranks everything. Rank is a class's priority, raised
//     during such a turn.
//   - An idle gap is a time in which a higher class does not use its model.
//   - A measurement is a request that needs the machine to itself.
//
// # Where to look
//
// events.go has the inputs and outputs, state.go the state, and plan.go the order of the decisions. A rule about
// slots belongs in slots.go or preempt.go, one about memory in room.go or victims.go, and one about deadlines in
// deadline.go. eta.go and trial.go predict those decisions, and must follow a change to them. ticks.go explains how
// a rule waits for a time. The transcripts in testdata show the policy at work.
package sched

import "time"

// Scheduler is the state of one machine. It is not safe for concurrent use.
type Scheduler struct {
	budget   amount
	leases   map[string]Lease
	keys     map[string]*key
	capped   bool // some key has a limit
	maxQueue int

	models       map[string]*model
	ordered      []*model // by name
	classes      []*class // by falling priority
	workers      []*worker
	requests     map[RequestID]*request
	broken       []*request // those that lost their connection, and wait to learn whether their worker died
	measurements []*request // those that need the machine to themselves
	deadlines    []*request // waiters with a deadline, by falling priority, and then in the order that meets them all

	leased     map[string]int // units of each counting lease in use
	grants     uint64
	lastWorker WorkerID
	closing    bool

	protectedTurn *protectedTurn // the protected turn, if there is one
	nextProtected instant
	protectedTime time.Duration // what past turns have taken

	// capacity is the budget, or less where other programs have taken the memory.
	capacity amount
	// epoch counts the changes of what workers hold. A reading of free memory is exact only within its epoch.
	epoch uint64
	// takenAt is the latest epoch that began with memory being taken. Readings from then on are at worst too low.
	takenAt uint64
	// settled is the time by which the memory of the last worker to exit is sure to be free again.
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
