// Package relay sends one request to a worker and passes the reply back.
//
// It owns the request's ticket and timers. It waits for a slot, keeps a stream alive with heartbeats, detects a
// stalled worker, and starts again if the connection breaks before the caller has seen any of the reply. An
// interrupted request gives up its slot, and continues when it gets another. At the end, the connection to the
// worker is closed first, then the ticket, and only then is the end of the reply sent.
package relay

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
)

// Request is a request for a worker, with what the scheduler needs to admit it.
type Request struct {
	engine.Request
	Ask       ticket.Ask
	Heartbeat time.Duration // zero turns heartbeats off

	// Encoder writes a reply of chat events in the caller's format. It is nil on routes that have none.
	Encoder chat.Encoder
	// Translated says that the reply will come as chat events, whichever worker serves it.
	Translated bool

	// Suspend, if set, receives the progress of an unfinished reply that is not streamed and can be continued. It is
	// called when the context ends, or when the request is refused its next turn after an interruption. An identical
	// request that passes the state as Resume continues from there.
	Suspend func(state []byte)
	Resume  []byte
}

// Timing holds a request's estimates, and the times that have been measured so far.
type Timing struct {
	ETA            time.Duration // promised at admission
	Bound          time.Duration // given with the ETA
	Guess          bool          // the ETA is only a guess
	Queued, Loaded time.Duration // while the request still waits, all of its wait is in Queued
	Ran            time.Duration // zero until the worker has finished
	// Ignored names the fields and tools of the request that have no effect.
	Ignored []string `json:",omitempty"`
}

// Writer sends a reply to the caller. Its methods are never called concurrently, or after Carry has returned. It must
// not buffer, and a write must fail in bounded time if the caller has left or stopped reading.
type Writer interface {
	// Begin is called at most once for each Carry, before any write. A nil head opens a stream of events.
	Begin(*engine.Head, Timing)
	Event(client.Event) error
	Heartbeat() error
	Write([]byte) error
}

// Timer is implemented by a Writer that wants the final run time, which Begin lacks if the worker was still running.
type Timer interface{ Ran(time.Duration) }

// ErrGone is what Carry returns when the caller has left or stopped reading.
var ErrGone = errors.New("the caller has gone")

// Cause is the error of a request whose context has ended: the reason that it was given, or else ErrGone.
func Cause(ctx context.Context) error {
	if why, ok := errors.AsType[*reason.Error](context.Cause(ctx)); ok {
		return why
	}
	return ErrGone
}

// Carry admits the request and writes its reply. Any error but ErrGone holds a *reason.Error that has not been sent to
// the client yet, whether or not the reply has begun. To end a request and have the client told why, cancel the context
// with a *reason.Error as the cause.
func Carry(ctx context.Context, admitter ticket.Admitter, req *Request, w Writer) error {
	return carry(ctx, admitter, req, w, catalogJob)
}

func carry(ctx context.Context, admitter ticket.Admitter, req *Request, w Writer, newJob jobMaker) error {
	if req.Header == nil {
		req.Header = http.Header{}
	}
	req.Ask.Trace = traceparent.Ensure(ctx, req.Header)
	t, err := admitter.Admit(req.Ask)
	if err != nil {
		return reason.Of(err, reason.Internal)
	}
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	out := newOutput(w, req, t, leave)
	defer out.close()

	c := &carrier{ticket: t, req: req, out: out, newJob: newJob}
	end, err := c.serve(ctx)
	if err == nil {
		err = out.finish(end, c.ran)
	}
	if err != nil && ctx.Err() != nil {
		return Cause(ctx)
	}
	return err
}

// carrier holds the state of one request across its turns.
type carrier struct {
	ticket  ticket.Ticket
	req     *Request
	out     *output
	newJob  jobMaker
	job     engine.Job // nil until the first turn
	engine  string     // the name of the job's engine
	ran     time.Duration
	held    bool // ticket.Hold has been called
	reloads int  // for a larger context, or for logprobs
}

// serve runs the request in each turn that the scheduler grants, until it ends. It then closes the ticket.
func (c *carrier) serve(ctx context.Context) (end engine.Ending, err error) {
	var result ticket.Result
	var paused bool // between an interruption and the next turn
	defer func() {
		c.closeJob(err != nil && (paused || ctx.Err() != nil))
		result.Ran = c.ran
		if result.Outcome == ticket.Abandoned {
			result.Why, _ = errors.AsType[*reason.Error](cmp.Or(context.Cause(ctx), err))
		}
		c.ticket.Close(result)
	}()
	for {
		var turn ticket.Turn
		select {
		case turn = <-c.ticket.Turns():
		case <-ctx.Done():
			return end, ErrGone
		}
		if turn.Err != nil {
			return end, turn.Err
		}
		if c.out.delivered && !paused {
			return end, reason.Of(err, reason.WorkerError) // starting again would repeat what the caller has
		}
		if why := c.openJob(turn.Launch.Engine); why != nil {
			return end, why
		}
		end, err = c.attempt(ctx, turn)
		if need := c.need(err, turn.Launch, paused); need != (launch.Need{}) {
			paused = paused || c.out.delivered
			c.ticket.Outgrow(need)
			continue
		}
		_, refused := errors.AsType[*engine.Refusal](err)
		yield, yielded := errors.AsType[*engine.YieldError](err)
		paused = yielded
		switch {
		case err == nil:
			result = end.Result
		case errors.Is(err, errStalled):
			result.Outcome = ticket.Stalled
			err = reason.New(reason.WorkerStalled, "model %q sent nothing for %s; if it needs longer, raise its `stall_timeout`",
				c.req.Model, turn.Launch.StallTimeout)
		case ctx.Err() != nil:
			err = ErrGone
		case refused:
			result.Outcome = ticket.Rejected
		case yielded:
			if !yield.Resumable {
				c.ran = 0 // discarded work must not count towards the learned run time
			}
			c.ticket.Yield(yield.Progress)
			continue
		default:
			c.ran = 0
			c.ticket.ConnectionFailed(err, !c.out.delivered)
			continue
		}
		return end, err
	}
}

var errStalled = errors.New("the worker stalled")

func (c *carrier) attempt(ctx context.Context, turn ticket.Turn) (engine.Ending, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.out.start(turn)
	w := newWatch(c, turn, func() { stop(errStalled) })
	defer w.stop()
	end, err := c.job.Call(ctx, turn, w)
	ran, _ := w.Clock()
	c.ran += ran
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return end, err
}
