package job

import (
	"context"

	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// dispatcher decides which stored jobs begin on this machine. It contains no SQL; see storage.
// localDispatcher takes every job in order. fleetDispatcher takes this node's share, as share.go computes it.
type dispatcher interface {
	// run begins jobs until ctx ends, and returns when none is active. The jobs run under the context work.
	// It calls abandon, which ends that context, if the scheduler stops.
	run(ctx, work context.Context, abandon func())
	// forecast returns what a new job would be promised, not counting its backlog.
	forecast(ticket.Ask) (ticket.Forecast, error)
	// position tells whether a job that is not active here waits in its backlog, and about how far back.
	// It needs the lock.
	position(Job, *backlog) (ahead int, waits bool)
	// describeRemote adds what is known of a job that is not active here, and has left its backlog.
	describeRemote(context.Context, Job) Job
	// handOff leaves a job to the other nodes if one of them can avoid this failure, and reports whether it did.
	handOff(Job, *engine.Refusal) bool

	// beforeTry is called before each try of a job.
	beforeTry(context.Context, *attempt) error
	// onStart is called when a job first gets a slot, and onExit when its attempt is over. Both need the lock.
	onStart(*attempt)
	onExit(*attempt)
}
