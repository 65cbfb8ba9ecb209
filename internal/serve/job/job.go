// Package job is a durable queue. It keeps each job on disk until the job has reached exactly one final state.
//
// Submit returns only once the job is synced. A job stays queued on disk until a single conditional write ends it,
// so after a crash it either runs again or has its one result. A backlog is the jobs of one model, class and owner.
// Only its front is in memory and in the scheduler; of the rest, memory has a count.
//
// Queue, attempt and the rules of a job's life are the same everywhere. Two parts differ between one machine and a
// fleet:
//
//   - storage reads and writes the database: sqlite*.go and postgres*.go.
//   - dispatcher decides which jobs begin here: local.go and fleet*.go. The fleet's policy is pure, in share.go.
package job

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// Status is a job's state.
type Status string

// The states. The last four are final.
const (
	Queued   Status = "queued"
	Running  Status = "running"
	Done     Status = "done"
	Failed   Status = "error"
	Canceled Status = "canceled"
	Expired  Status = "expired"
)

// Statuses lists the states in the order of a job's life.
var Statuses = []Status{Queued, Running, Done, Failed, Canceled, Expired}

// Final reports whether the state can no longer change.
func (s Status) Final() bool { return s != Queued && s != Running }

// Job is a copy of a job's state, without its payload.
type Job struct {
	ID    string
	Kind  string
	Route string // what was called, in the kind's own terms
	Owner string
	Model string
	Class string
	Group string
	Note  string // a JSON object that belongs to the kind, apart from its deadlineField

	Node     string // of a fleet: the one that has it, or had it at its end
	Status   Status
	Failures int             // tries that failed although the model worked
	Failure  *engine.Refusal // why it is not Done; before its end, the latest fault
	Sequence int64           // its rank among the jobs that have ended

	Created, Started, Ended time.Time
	Due                     time.Time // when it expires, or is deleted once it has ended; zero is never
	Keep                    time.Duration

	// These are for a job that has not ended.
	ETA   time.Duration
	Bound time.Duration // within which it is very likely to be done; zero if that is not known
	Guess bool          // the ETA is only a guess
	Doubt reason.Doubt  // why the ETA should not be shown as a time
	Why   *reason.Error // why it waits
	PID   int           // of its latest worker

	Suspension Suspension // only for Kind.Run

	seq, position, size int64
	claim               int64 // the fencing token
	lost                int   // how many nodes died or lost their lease while they had it
}

// Spec is a job to be submitted.
type Spec struct {
	Kind, Route, Group, Note string
	// Ask has the job's model, class, owner and deadline, and the size of its work.
	Ask   ticket.Ask
	Input []byte
	// Reads is how much the job reads into memory besides its input.
	Reads int64
	// Once is an idempotency key. A job of the same owner that has it is returned instead, unless its
	// Digest differs.
	Once, Digest string
	Expires      time.Time     // if it has not begun by then; zero is never
	Keep         time.Duration // after its end; zero is until its group is deleted
}

// Output is what a job that is Done has made.
type Output struct {
	ContentType string
	Body        []byte
}

// Kind is one sort of job.
type Kind struct {
	// Run does the work, through the admitter. It may be called again for the same job, in this process
	// or a later one, and must not do anything lasting before its first admission. Its error holds a *reason.Error, unless the context has ended.
	Run func(ctx context.Context, j Job, input []byte, admitter ticket.Admitter) (Output, error)
	// FailFast makes a job fail if its model fails to load or is quarantined, where it would otherwise wait until the
	// model works. It suits callers that retry by themselves.
	FailFast bool
	// Suspends says that Run uses Job.Suspension for each request that is resumable.
	Suspends bool
}

// Scheduler gives jobs their slots.
type Scheduler interface {
	ticket.Admitter
	Forecast(ticket.Ask) (ticket.Forecast, error)
}

// NewID returns the prefix and 31 hex digits. The first eleven are the time, which keeps an index compact.
func NewID(prefix string) string {
	var random [10]byte
	_, _ = rand.Read(random[:]) // it never fails
	return fmt.Sprintf("%s%011x%x", prefix, time.Now().UnixMilli(), random)
}
