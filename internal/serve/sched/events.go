package sched

import (
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/size"
)

// RequestID is chosen by the caller, and never used twice.
type RequestID uint64

// WorkerID names one worker process. It is never reused, so a late event cannot be taken for a newer worker's.
type WorkerID uint64

// Event is something that happened.
type Event interface{ apply(*Scheduler) }

// Configure replaces the settings. Workers of models whose Version is unchanged are left alone, within the budget.
type Configure struct {
	Budget   size.Pools
	Classes  map[string]Class
	Leases   map[string]Lease
	KeyLimit map[string]int // most running requests per key; absent is no limit
	MaxQueue int            // waiting requests per class, from which on keys are held to equal shares; zero is no limit
	Models   []Spec
}

// Class is a level of service.
type Class struct {
	Priority    int
	MaxWait     time.Duration // zero is never
	Preemptible bool
}

// Lease is exclusive to one resident model, or else bounds the units that running requests hold.
type Lease struct {
	Exclusive bool
	Count     int
}

// Spec describes a model.
type Spec struct {
	Name    string
	Version string     // changes when the workers have to be restarted
	Size    size.Pools // declared or estimated; nil until a Check has found out
	Peak    size.Pools // measured in earlier runs
	Load    time.Duration
	// LoadGuess says that no load of this launch has been timed.
	LoadGuess bool
	// Refitted says that the launch is fitted to the budget, so that a new Size is that of another launch.
	Refitted bool

	Slots     int
	Shared    SharedCache
	Replicas  int
	Hot       bool
	Pinned    bool
	Unlisted  bool // the reasons of other models do not name it
	External  bool // runs elsewhere: there is no process that could exit
	Remote    bool // on another machine, so its work takes nothing from others
	Freezable bool
	// SlowBatches says that requests in its other slots slow a request by much, as they do on a CPU.
	SlowBatches bool
	Resumable   bool // its interrupted requests can usually continue where they stopped
	UnloadAfter time.Duration
	Leases      map[string]int
}

// SharedCache describes one cache for all of a worker's slots. The zero value says that each slot has its own, and
// that all are to be used.
type SharedCache struct {
	Tokens int
	Widths estimate.Widths
}

// SleepSpec describes how a model's workers sleep. The zero value says that they cannot.
type SleepSpec struct {
	Possible    bool
	Holds       size.Pools    // expected of a sleeper
	Takes, Wake time.Duration // to fall asleep, and to wake
	Guess       bool          // no wake of this launch has been timed
	// KeepsRequests says that running requests pause, and go on when the worker wakes.
	KeepsRequests bool
	// LendsLeases says that a sleeper has let go of its device, so that others may have its exclusive leases.
	LendsLeases bool
	// Freezes says that a sleeper only leaves its weights to the page cache. A wake that has to read them again
	// is slow, but a load would then be slower still.
	Freezes bool
}

// Arrive asks for admission. The answer, in the same step, is Admit or Refuse.
type Arrive struct {
	ID       RequestID
	Model    string
	Class    string
	Key      string
	Deadline time.Duration // zero if the caller set none
	Run      time.Duration // expected time on the worker; zero if there is no evidence
	Longest  time.Duration // the most that it is likely to take, if that is more
	Spread
	Footprint
	Conversation []uint64
	Resumable    bool // on a resumable model, an interruption loses nothing
	Measurement  bool // it needs the machine to itself
	// Size is the rough tokens of a request that only reads, such as an embedding, and otherwise zero.
	Size int
	// Divisible says that it can give up its slot between two of its inputs, even if its class is not preemptible.
	Divisible bool
}

// Finish ends a request, whether it waits or runs.
type Finish struct {
	ID       RequestID
	Answered bool // the worker gave a whole reply
	Stalled  bool // the worker was silent for longer than its stall timeout
	// Widths, if set, replaces the model's with what the answer has taught.
	Widths *estimate.Widths
}

// ConnectionFailed says that a running request lost its connection. The answer is a later Run or Refuse.
type ConnectionFailed struct {
	ID     RequestID
	Cause  string
	Retry  bool   // nothing has been delivered, so it may start again
	Unsent bool   // it never reached the worker, so it cannot have been the cause
	Host   string // the worker's host and port, which the error of a server that runs elsewhere names
}

// Yield answers Interrupt: the request has left its slot, and waits again.
type Yield struct {
	ID       RequestID
	Advanced bool          // something of this attempt was kept
	Left     time.Duration // expected time that it still needs; zero if there is no evidence
	Longest  time.Duration // the most that it is likely to need, if that is more
	Spread
}

// Hold says that a running request can no longer be interrupted without harm.
type Hold struct{ ID RequestID }

// Progress corrects the time that running requests still need.
type Progress struct{ Left map[RequestID]Left }

// Left is what a running request needs still, at its model's usual speed.
type Left struct {
	Expected time.Duration
	Longest  time.Duration // the most that it is likely to need
	Done     time.Duration // what its progress since it got its slot would usually have taken
	Spread
}

// Checked answers Check.
type Checked struct {
	Check
	Err       *reason.Error // the model cannot be started
	Size      size.Pools    // declared or estimated
	Peak      size.Pools    // measured in earlier lives
	Load      time.Duration // expected
	LoadGuess bool
	Sleep     SleepSpec
	Slots     int // of the launch that it found; zero leaves the model's, and its Shared, as they are
	Shared    SharedCache
	Free      size.Pools // what is really free, plus what loading and waking workers hold; an absent pool is unknown
}

// Ready says that a worker has loaded.
type Ready struct{ Worker WorkerID }

// Measured reports the most memory that a worker has used.
type Measured struct {
	Worker WorkerID
	Peak   size.Pools
	Asleep size.Pools // what it would hold asleep, if that can be told while it is awake
}

// Slept answers Sleep.
type Slept struct {
	Worker WorkerID
	Holds  size.Pools // measured
	Free   size.Pools // if set, what is really free now, which spares a wake its Check
	Err    *reason.Error
}

// WakeTimed follows Woke. It says how long the wake took, counting weights that were still being read afterwards.
type WakeTimed struct {
	Worker WorkerID
	Took   time.Duration
}

// Woke answers Wake.
type Woke struct {
	Worker WorkerID
	Err    *reason.Error
}

// Exited says that a worker's processes are gone, asked to or not.
type Exited struct {
	Worker WorkerID
	Cause  *reason.Error // never nil
	// CanShrink says that it ran out of memory, and that the model has a smaller launch.
	CanShrink bool
}

// Unload stops a model's workers once they are idle, and keeps it away until it is asked for.
type Unload struct{ Model string }

// Forgive clears a model's faults, so that it can be tried at once.
type Forgive struct{ Model string }

// Shutdown refuses all waiting and future work, and stops each worker once it is idle.
type Shutdown struct{}

// Tick only lets time pass.
type Tick struct{}

func (Tick) apply(*Scheduler) {}

// Action is something that the caller must do.
type Action interface{ action() }

// Admit promises a time to completion.
type Admit struct {
	ID  RequestID
	ETA time.Duration
	// Bound is the time within which about nine such requests in ten are done.
	Bound time.Duration
	// Guess says that the ETA rests on work or a load that has no forecast, or has outrun it.
	Guess bool
}

// Refuse ends a request that is not running. A Finish for it is harmless.
type Refuse struct {
	ID  RequestID
	Err *reason.Error
}

// Run gives a request a slot.
type Run struct {
	ID     RequestID
	Worker WorkerID
	Slot   int
	Queued time.Duration // not counting Loaded
	Loaded time.Duration
	// Preemptible says that an Interrupt may follow.
	Preemptible bool
}

// Interrupt asks a running request for its slot. Its worker is not frozen, but may be asleep.
type Interrupt struct {
	ID    RequestID
	Evict bool // the worker is to be stopped, so the slot need not be left usable
}

// Freeze suspends a worker.
type Freeze struct{ Worker WorkerID }

// Thaw lets it go on. It comes before any Run, Interrupt or Stop for that worker.
type Thaw struct{ Worker WorkerID }

// Sleep has a worker give back memory. It may be frozen, and then needs no Thaw afterwards. What it takes in
// other pools is already reserved.
type Sleep struct {
	Worker WorkerID
	Paused int // the requests that sleep with it
	Why    *reason.Error
}

// Wake makes a sleeper ready again. Its memory is already reserved.
type Wake struct{ Worker WorkerID }

// Prefetch says that room is being cleared for a model, so that its weights will soon be read. It needs no answer.
type Prefetch struct{ Model string }

// Check asks whether a model's files are sound, how large it is, and what memory is really free.
type Check struct {
	Model   string
	Version string
	Epoch   uint64
	// ForWake says that the model has a sleeper, so that only Checked.Free is wanted.
	ForWake bool
}

// Start starts a worker with the launch that the last Check found. Its memory is already reserved.
type Start struct {
	Worker WorkerID
	Model  string
	Size   size.Pools
}

// Stop ends a worker.
type Stop struct {
	Worker WorkerID
	Kill   bool // at once, with no graceful stop: it is unhealthy, or has nothing to finish
	Why    *reason.Error
}

// Shrink has the model's next Check find the smaller launch that Exited spoke of.
type Shrink struct{ Model string }

// Report is something that the operator should hear of.
type Report struct {
	Model string
	Why   *reason.Error
}

func (Admit) action()     {}
func (Refuse) action()    {}
func (Run) action()       {}
func (Interrupt) action() {}
func (Freeze) action()    {}
func (Thaw) action()      {}
func (Sleep) action()     {}
func (Wake) action()      {}
func (Prefetch) action()  {}
func (Check) action()     {}
func (Start) action()     {}
func (Stop) action()      {}
func (Shrink) action()    {}
func (Report) action()    {}
