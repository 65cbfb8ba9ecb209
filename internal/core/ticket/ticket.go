// Package ticket is the contract between the scheduler and the code that sends a request to a worker.
//
// The sender asks for admission and gets a Ticket. It waits for a Turn, which names a worker and a slot, calls that
// worker, and closes the ticket exactly once. A request that is interrupted gives its slot back and continues in a
// later Turn. No method waits for a worker.
package ticket

import (
	"context"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

// Ask is what the scheduler needs to know of a request. It holds no prompt text.
// Nodes send it to each other as JSON, so the JSON names of its fields must not change.
type Ask struct {
	Model    string // configured name, with aliases resolved
	Class    string
	Priority int    // of the class, from 0 to 1000; higher goes first
	Key      string // name of the API key; empty without one
	Kind     launch.Kind
	Deadline time.Duration // from now; zero if the caller set none
	Job      string        // the job that it is a part of, if any
	Trace    string        // the W3C trace id, in hex; may be empty
	Trivial  bool          // it runs no model, so its time says nothing of the model's latency
	// LoadOnly says that it only waits for the model to be loaded, so that an unload cancels it.
	LoadOnly bool
	// WholeCache says that its calls do not pass through the engine, and may fill all of a shared cache.
	WholeCache bool
	// Exclusive is set for a measurement, which no other work may run beside. It is the expected duration.
	Exclusive time.Duration `json:"Sole"`

	// Conversation has one hash per message, each covering the messages up to it, so that a
	// conversation can return to the slot that holds its prompt cache.
	Conversation []uint64
	PromptTokens int  // rough
	Resumable    bool // an interruption would lose nothing; false if the class is not preemptible
	Divisible    bool // its inputs go to the worker in groups, between which it can give way in any class
	MaxTokens    int  // zero if the caller set no limit
	// TurnKind is a hash of the route and of the kind of conversational turn, such as a reply to a tool's result.
	// Replies of one kind tend to have similar lengths.
	TurnKind uint32
}

// IsControl reports whether the request only loads a model or reserves the machine, and has no prompt.
func (a Ask) IsControl() bool { return a.Kind == "" && a.PromptTokens == 0 }

// Admitter takes requests into the queue. A refusal is a *reason.Error.
type Admitter interface {
	Admit(Ask) (Ticket, error)
}

// Forecast is the estimate that a request would be given if it arrived now.
type Forecast struct {
	ETA   time.Duration
	Bound time.Duration // see Ticket.Bound; zero if it is not known
	Guess bool          // the ETA is only a guess
	Run   time.Duration // the part of it on the worker
	Width int           // requests that the model runs at once
	// TooLate is why the request's deadline could not be promised, or nil.
	TooLate *reason.Error
}

// Outlook is the current estimate for an admitted request.
type Outlook struct {
	ETA   time.Duration // from now
	Bound time.Duration // likewise
	Guess bool          // the ETA is only a guess
	Doubt reason.Doubt  // why the ETA should not be shown as a time
	Why   *reason.Error // why it waits, or is frozen or asleep
}

// Ticket is a request's place in the queue, and later its slot.
type Ticket interface {
	// ETA is the time to completion that was promised at admission. It is a guess if it rests on work or a
	// load that has never been timed, or that is taking longer than its forecast.
	ETA() (eta time.Duration, guess bool)
	// Bound was given with the ETA: the time within which about nine such requests in ten are done.
	Bound() time.Duration
	// Outlook is the live ETA. Any goroutine may call it. It is zero once the request has ended.
	Outlook() Outlook
	// Turns delivers one Turn after admission, and one more after each call of ConnectionFailed, Yield or Outgrow.
	Turns() <-chan Turn
	// ConnectionFailed reports that the connection to the worker failed or was cut short. The next Turn either has an
	// error with the real cause, such as the worker's last output, or starts the request again. The second happens only
	// if retry is true, which says that nothing of the reply has reached the caller.
	ConnectionFailed(cause error, retry bool)
	// Yield answers an Interruption: the connection is closed, whatever could be saved is saved, and
	// the slot may be given away. Another Turn follows, perhaps on another process, replica or slot.
	// A request that finishes instead just calls Close.
	Yield(Progress)
	// Outgrow gives the slot back because the request needs something that a reload would give it.
	// The next Turn is on a worker that was started later.
	Outgrow(launch.Need)
	// Hold says that the request must now run to its end, because it cannot be resumed and part of its reply has been
	// delivered. It is called at most once, whether or not an Interruption is pending.
	Hold()
	// Report tells how far the request is, for live ETAs. It is cheap enough to call on every token.
	Report(Progress)
	// Close gives up the place or the slot. Close the connection to the worker first.
	Close(Result)
}

// Turn is one stay of a request in a slot of a ready worker. If Err is set, the request is refused instead.
type Turn struct {
	Err *reason.Error // if set, nothing else is

	Launch   *launch.Launch // read-only
	Endpoint launch.Endpoint
	Slot     int
	PID      int           // zero for a server that runs elsewhere
	Queued   time.Duration // waited, not counting Loaded
	Loaded   time.Duration // part of the wait that the model spent loading

	// Preemptible says that the request may be interrupted, so it should run in a resumable way.
	Preemptible bool
	// Interrupt is buffered and delivers at most one value in a turn, after a frozen worker has been
	// thawed. The worker may be asleep, and then answer nothing. It is nil unless Preemptible.
	Interrupt <-chan Interruption
	// Frozen returns the total time that the worker has been frozen or asleep during this turn, including a
	// pause now under way. Any goroutine may call it. It may be nil.
	Frozen func() time.Duration
	// Asleep reports whether the worker sleeps, or is falling asleep or waking. Any goroutine may call it. It may be nil.
	Asleep func() bool
	// Session is what the engine keeps about the worker. It may be nil.
	Session Session
}

// Session is an engine's own record of one running worker, such as what its slots hold. It is safe for concurrent use.
type Session interface {
	// Flush saves the prompt caches that are worth keeping, because the worker is about to stop.
	// It takes until the context's deadline at most, or a second if there is none.
	Flush(context.Context)
	// Share readies the worker for calls that do not pass through the engine, and may overwrite any slot.
	// Call release when they have ended.
	Share(context.Context) (release func())
	// Restores reports whether a checkpoint spares this launch its prefill, if that is known.
	Restores() (works, known bool)
}

// Share is Session.Share, for a turn that may have no session.
func (t Turn) Share(ctx context.Context) (release func()) {
	if t.Session == nil {
		return func() {}
	}
	return t.Session.Share(ctx)
}

// Interruption asks a request to give up its slot.
type Interruption struct {
	// Evict says that the worker will be killed or put to sleep as soon as its requests have yielded. Otherwise only
	// the slot is wanted.
	Evict bool
}

// Progress is how far a request has come.
type Progress struct {
	Prompt float64 // share of the prompt that is processed, from 0 to 1
	Output int     // tokens so far, over all turns
	// Resumable, in Yield, says that the next turn continues from here. Otherwise it starts from nothing.
	Resumable bool
}

// Outcome is how a request ended.
type Outcome int

// The outcomes.
const (
	Abandoned Outcome = iota // the caller left, or no turn came
	Answered                 // the worker gave a whole, successful reply
	Rejected                 // the worker replied with an error, which does not make it unhealthy
	Stalled                  // the worker was silent for longer than its stall timeout
)

// Result describes a finished request, for the scheduler's estimates. Figures are zero when unknown. Times cover the
// whole request, and leave out the time that a worker was frozen.
type Result struct {
	Outcome      Outcome
	Why          *reason.Error // with Abandoned: what ended it, unless the caller left
	PromptTokens int           // including cached ones
	CachedTokens int
	OutputTokens int
	Prefill      time.Duration
	Decode       time.Duration
	Ran          time.Duration // time on workers, summed over turns
	Drafts       Drafts
}

// Drafts is the effect of speculative decoding on a request, in the worker's time.
type Drafts struct {
	Decoded time.Duration // the request's share of the steps that were measured
	Saved   time.Duration // against steps without drafts; negative for a loss
}
