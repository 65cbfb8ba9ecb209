package job

import (
	"context"
	"time"

	"drayman/internal/engine"
)

// storage reads and writes jobs. It makes no decision about which jobs run, or where; see dispatcher.
// sqliteStore implements it for one machine, and postgresStore for a fleet.
//
// A write returns once it is synced to disk, and once the queue's counts and watchers reflect it.
type storage interface {
	// guard brackets a use of the database. Its context ends if the database is found to be down. Defer the
	// function, which turns a driver's error into one that a user can act on.
	guard(context.Context) (context.Context, func(*error))
	// find returns the jobs that a query selects. The argument is the query from its WHERE on.
	find(ctx context.Context, rest string, args ...any) ([]Job, error)
	// runningCondition returns an SQL condition that selects the running jobs among those stored as queued, and
	// the value of its one parameter, $1.
	runningCondition() (condition string, arg any)
	// countOpen counts the jobs that have not ended: all of them, and those of one owner.
	countOpen(ctx context.Context, owner string) (all, own int, err error)

	// insert stores new jobs and fills in their positions. It zeroes each job whose idempotency key is taken.
	insert([]Job, []Spec) error
	// saveFailure stores a job's failure count and latest failure. An error is ignored.
	saveFailure(Job, *engine.Refusal)
	// saveProgress stores how far a job has come, unless it has ended or another node has taken it.
	saveProgress(Job, []byte) error
	// finish stores a job's outcome, unless it has ended or another node has taken it.
	finish(Job, outcome) error
	// requeue turns failed jobs into queued ones, and returns how many it changed.
	requeue(context.Context, []Job) (int, error)
	// keepFailed sets when a group's failed jobs are deleted, if they have no such time yet.
	keepFailed(ctx context.Context, group string, until time.Time) error
	cancelWhere(ctx context.Context, where string, arg string) error
	deleteWhere(ctx context.Context, where string, arg string) error
}
