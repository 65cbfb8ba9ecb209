// Package activity defines the events that a node emits about its workers and requests. They hold no prompt text.
package activity

import (
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

// Observer is called on the node's goroutine, so it must not block or call the node.
type Observer interface {
	Worker(Worker)
	Request(Request)
}

// Observers passes each event to all of its members.
type Observers []Observer

// Worker passes on news of a worker.
func (all Observers) Worker(e Worker) {
	for _, o := range all {
		o.Worker(e)
	}
}

// Request passes on news of a request.
func (all Observers) Request(e Request) {
	for _, o := range all {
		o.Request(e)
	}
}

// Change is what has just happened.
type Change string

// A worker's life begins with Loading and ends with Exited.
const (
	Loading Change = "loading"
	Ready   Change = "ready"
	Frozen  Change = "frozen"
	Thawed  Change = "thawed"
	Exited  Change = "exited"

	// A sleep has these four in turn, unless it fails. It ends a freeze.
	FallingAsleep Change = "falling_asleep"
	Asleep        Change = "asleep"
	Waking        Change = "waking"
	Awake         Change = "awake"
)

// A request's life ends with Ended. One that is refused at once has nothing before that.
const (
	Admitted    Change = "admitted"
	Started     Change = "started" // once for each turn
	Interrupted Change = "interrupted"
	Ended       Change = "ended"
)

// Worker is an event in the life of a worker.
type Worker struct {
	At     time.Time
	Change Change
	ID     uint64
	Model  string
	Took   time.Duration // in Ready, Asleep and Awake: how long it took to get there
	Paused int           // in FallingAsleep: the requests that sleep with it
	Why    *reason.Error // in FallingAsleep and Exited
}

// Request is an event in the life of a request.
type Request struct {
	At      time.Time
	Change  Change
	ID      uint64
	Ask     ticket.Ask
	Arrived time.Time
	ETA     time.Duration // promised at admission
	Bound   time.Duration // given with the ETA
	Guess   bool          // the ETA was only a guess
	Turns   int           // how often it has been started

	// These are for Started.
	Worker         uint64
	Slot           int
	Queued, Loaded time.Duration

	// Why, in Interrupted, is outranked if its slot was wanted, evicted if its worker's memory was, and
	// otherwise what broke its connection. In Ended it is set unless the worker or the caller ended it.
	Why *reason.Error
	// Lost, in Interrupted, says that the work of this turn is thrown away and has to be done again.
	Lost bool
	// These are for Ended.
	Refused bool // it was never admitted
	Result  ticket.Result
}

// Outcome is how a request ended.
type Outcome string

// The outcomes.
const (
	Answered  Outcome = "answered"
	Rejected  Outcome = "rejected"  // the worker replied with an error
	Abandoned Outcome = "abandoned" // the caller left
	Refused   Outcome = "refused"   // not admitted
	Failed    Outcome = "failed"    // admitted, and then not served
)

// Outcome is for Ended.
func (e Request) Outcome() Outcome {
	switch {
	case e.Refused:
		return Refused
	case e.Why != nil:
		return Failed
	case e.Result.Outcome == ticket.Answered:
		return Answered
	case e.Result.Outcome == ticket.Rejected:
		return Rejected
	}
	return Abandoned
}
