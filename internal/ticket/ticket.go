// Package ticket is the contract between the node, which gives out turns, and whoever carries a request.
//
// A carrier asks for admission, waits for a turn, calls the worker that the turn names, and closes the
// ticket exactly once. No method waits for a worker.
package ticket

import (
	"time"

	"drayman/internal/launch"
	"drayman/internal/reason"
)

// Ask is what the scheduler needs to know of a request. It holds no prompt text.
type Ask struct {
	Model    string // configured name, with aliases resolved
	Class    string
	Key      string // name of the API key; empty without one
	Kind     launch.Kind
	Deadline time.Duration // from now; zero if the caller set none

	// Conversation has one hash per message, each covering the messages up to it, so that a
	// conversation can return to the slot that holds its prompt cache.
	Conversation []uint64
	PromptTokens int // rough
	MaxTokens    int // zero if the caller set no limit
}

// Admitter takes requests into the queue. A refusal is a *reason.Error.
type Admitter interface {
	Admit(Ask) (Ticket, error)
}

// Ticket is a request's place in the queue, and later its slot.
type Ticket interface {
	// ETA is the time to completion that was promised at admission.
	ETA() time.Duration
	// Turns delivers one Turn after admission, and one more after each call of Broke.
	Turns() <-chan Turn
	// Broke reports that the connection to the worker failed or was cut short. The next Turn either
	// carries the real cause, such as the worker's last words, or, only if retry is true (nothing
	// of the reply has reached the caller), starts the request again.
	Broke(cause error, retry bool)
	// Close gives up the place or the slot. Close the connection to the worker first.
	Close(Result)
}

// Turn is a slot on a ready worker, or the reason that there will be none.
type Turn struct {
	Err *reason.Error // if set, nothing else is

	Launch   *launch.Launch // read-only
	Endpoint launch.Endpoint
	Slot     int
	Queued   time.Duration // waited, not counting Loaded
	Loaded   time.Duration // part of the wait that the model spent loading
}

// Outcome is how a request ended.
type Outcome int

// The outcomes.
const (
	Abandoned Outcome = iota // the caller left, or no turn came
	Answered                 // the worker gave a whole, successful reply
	Rejected                 // the worker replied with an error, which does not mean that it is ill
	Stalled                  // the worker was silent for longer than its stall timeout
)

// Result is what a finished request teaches the scheduler. Figures are zero when unknown.
type Result struct {
	Outcome      Outcome
	PromptTokens int // including cached ones
	CachedTokens int
	OutputTokens int
	Prefill      time.Duration
	Decode       time.Duration
}
