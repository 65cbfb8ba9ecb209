// Package reason names why a request waits or is refused, and why a model gives way.
//
// Codes are part of the public interface: they appear in error replies, logs and `drayman ps`.
// Messages are for people, and name the cause, the numbers and the next step.
package reason

import (
	"errors"
	"fmt"
	"time"
)

// Code is the stable name of a reason.
type Code string

// Refusals and failures.
const (
	BadRequest       Code = "bad_request"
	BodyTooLarge     Code = "body_too_large"
	Unauthorized     Code = "unauthorized"
	Forbidden        Code = "forbidden"
	UnknownRoute     Code = "unknown_route"
	UnknownModel     Code = "model_not_found"
	WrongKind        Code = "wrong_model_kind"
	ContextExceeded  Code = "context_length_exceeded"
	WeightsChanged   Code = "weights_changed"
	QueueFull        Code = "queue_full"
	DeadlineTooSoon  Code = "deadline_unreachable"
	NeverFits        Code = "never_fits"
	MemoryTaken      Code = "memory_taken"
	ModelUnavailable Code = "model_unavailable"
	LoadFailed       Code = "load_failed"
	LoadTimeout      Code = "load_timeout"
	OutOfMemory      Code = "out_of_memory"
	MemoryLimit      Code = "memory_limit_reached"
	WorkerExited     Code = "worker_exited"
	WorkerStalled    Code = "worker_stalled"
	WorkerError      Code = "worker_error"
	BackingOff       Code = "backing_off"
	Quarantined      Code = "quarantined"
	ShuttingDown     Code = "shutting_down"
	Internal         Code = "internal_error"
	NotFound         Code = "not_found"
	Conflict         Code = "conflict"
	DiskFull         Code = "disk_full"
	Canceled         Code = "canceled"
	Expired          Code = "expired"
	StoreDown        Code = "store_unavailable"
	NodeLost         Code = "node_lost"
	Draining         Code = "draining"
)

// Waits.
const (
	Preparing     Code = "preparing"
	Loading       Code = "loading"
	Waking        Code = "waking"
	Sleeping      Code = "sleeping"
	SlotsBusy     Code = "slots_busy"
	NoRoom        Code = "no_room"
	LeaseBusy     Code = "lease_busy"
	KeyLimit      Code = "key_limit"
	GivingWay     Code = "giving_way"
	Outranked     Code = "outranked"
	AwaitingLull  Code = "awaiting_lull"
	ProtectedTurn Code = "protected_turn"
	DeadlineFirst Code = "deadline_first"
	MakingRoom    Code = "making_room"
	Measuring     Code = "measuring"
	Backlog       Code = "backlog"
)

// Stops.
const (
	Evicted      Code = "evicted"
	SleepFailed  Code = "sleep_failed"
	Idle         Code = "idle"
	Unloaded     Code = "unloaded"
	Reconfigured Code = "reconfigured"
	OverBudget   Code = "over_budget"
)

// Error is a reason that can be shown to the caller.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// RetryAfter is when asking again is worthwhile; zero if waiting will not help.
	RetryAfter time.Duration `json:"-"`
	// ETA is how long the request would have taken; zero if that is beside the point.
	ETA time.Duration `json:"-"`
	// Bound is the time within which it would very likely have been done.
	Bound time.Duration `json:"-"`
	// Guess says that the ETA is only a guess.
	Guess bool `json:"-"`
	// Shared says that a worker ended while it ran several requests, so any of them may have been the cause.
	Shared bool `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// New formats a reason.
func New(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Of returns the reason inside err, or err's text under the fallback code.
func Of(err error, fallback Code) *Error {
	if r, ok := errors.AsType[*Error](err); ok {
		return r
	}
	return &Error{Code: fallback, Message: err.Error()}
}
