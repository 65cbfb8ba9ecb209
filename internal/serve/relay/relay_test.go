package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/serve/relay/relaytest"
)

func TestAWaitingStreamGetsHeartbeatsAndThenEvents(t *testing.T) {
	bubble(t, func(r *rig) {
		r.node.Hold = make(chan struct{})
		time.AfterFunc(25*time.Second, func() { close(r.node.Hold) })
		r.carry(says("a"))
		r.succeeded("begin", "beat", "beat", "keep-alive", "a", "end")
		r.equal("the wait so far", r.timing.Queued, heartbeat)
		r.equal("the ETA", r.timing.ETA, relaytest.ETA)
	})
}

func TestEventsPutOffTheHeartbeat(t *testing.T) {
	bubble(t, func(r *rig) {
		r.carry(func(_ context.Context, sink engine.Sink) (engine.Ending, error) {
			for range 3 {
				time.Sleep(heartbeat - time.Second)
				r.must(sink.Chat(text("a")))
			}
			return ended, nil
		})
		r.succeeded("begin", "a", "a", "a", "end")
		r.equal("the time on the worker", r.result.Ran, 3*(heartbeat-time.Second))
	})
}

func TestAnEarlyFailureKeepsItsOwnStatus(t *testing.T) {
	bubble(t, func(r *rig) {
		r.carry(fails(engine.Refuse(http.StatusBadRequest, reason.BadRequest, "no")))
		r.failed(reason.BadRequest, ticket.Rejected)
	})
}

func TestSilenceIsAStall(t *testing.T) {
	bubble(t, func(r *rig) {
		r.req.Stream = false
		r.carry(func(ctx context.Context, sink engine.Sink) (engine.Ending, error) {
			time.Sleep(stallTimeout - time.Second)
			sink.Progress()
			return hangs(ctx, sink)
		})
		r.failed(reason.WorkerStalled, ticket.Stalled)
		r.equal("the time", r.took, 2*stallTimeout-time.Second)
	})
}

func TestAFreezeIsNeitherSilenceNorRunTime(t *testing.T) {
	bubble(t, func(r *rig) {
		const freeze = time.Hour
		began := time.Now()
		r.req.Stream = false
		r.node.Turn.Frozen = func() time.Duration { return min(time.Since(began), freeze) }
		r.carry(func(ctx context.Context, _ engine.Sink) (engine.Ending, error) {
			time.Sleep(freeze + time.Second)
			return ended, ctx.Err()
		})
		r.succeeded("begin", "whole:")
		r.equal("the time on the worker", r.result.Ran, time.Second)
	})
}

func TestASlowReaderIsNotTheWorkersSilence(t *testing.T) {
	bubble(t, func(r *rig) {
		r.req.Heartbeat, r.readTakes = 0, 3*stallTimeout
		r.carry(says("a", "b"))
		r.succeeded("begin", "a", "b", "end")
	})
}

func TestTheSlotIsFreeBeforeTheEndIsSent(t *testing.T) {
	bubble(t, func(r *rig) {
		r.onWrite = func(what string) {
			if closed := len(r.node.Results) == 1; closed != (what == "end") {
				r.Errorf("the ticket is closed at %q: %t", what, closed)
			}
		}
		r.carry(says("a"))
		r.succeeded("begin", "a", "end")
	})
}

func TestABrokenConnectionStartsAgainOnlyIfTheCallerHasNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.node.Retries = 1
		r.carry(after(time.Second, fails(io.ErrUnexpectedEOF)), after(2*time.Second, says("a")))
		r.succeeded("begin", "a", "end")
		r.equal("the time on the worker", r.result.Ran, 2*time.Second)
	})
	bubble(t, func(r *rig) {
		r.node.Retries = 1
		r.carry(saysAndFails("a", io.ErrUnexpectedEOF))
		r.failed(reason.WorkerExited, ticket.Abandoned, "begin", "a")
	})
}

func TestAnInterruptedStreamGoesOnAsOneReply(t *testing.T) {
	bubble(t, func(r *rig) {
		kept := ticket.Progress{Prompt: 1, Output: 1, Resumable: true}
		r.node.OnYield = func(p ticket.Progress) ticket.Turn {
			r.equal("the progress", p, kept)
			time.Sleep(2*heartbeat + time.Second)
			return r.node.Turn
		}
		r.carry(after(time.Second, saysAndFails("a", &engine.YieldError{Progress: kept})), after(time.Second, says("b")))
		r.succeeded("begin", "a", "beat", "beat", "keep-alive", "b", "end")
		r.equal("the time on the worker", r.result.Ran, 2*time.Second)
		r.equal("jobs", r.jobs, 1)
	})
}

func TestAPausedReplyIsNeverContinuedByAnotherEngine(t *testing.T) {
	yield := &engine.YieldError{Progress: ticket.Progress{Prompt: 1, Output: 1, Resumable: true}}
	swap := func(r *rig) {
		r.node.OnYield = func(ticket.Progress) ticket.Turn { return turnOn("other") }
	}
	bubble(t, func(r *rig) {
		swap(r)
		r.carry(saysAndFails("a", yield))
		r.failed(reason.WeightsChanged, ticket.Abandoned, "begin", "a")
	})
	bubble(t, func(r *rig) { // the caller has seen nothing, so the reply starts again
		swap(r)
		r.req.Stream = false
		r.carry(saysAndFails("a", yield), says("b"))
		r.succeeded("begin", "whole:b")
	})
}

func TestHoldIsPassedOnOnce(t *testing.T) {
	bubble(t, func(r *rig) {
		holds := 0
		r.node.OnHold = func() { holds++ }
		r.carry(func(_ context.Context, sink engine.Sink) (engine.Ending, error) {
			sink.Hold()
			sink.Hold()
			return ended, nil
		})
		r.equal("holds", holds, 1)
	})
}

func TestACallerThatHasGoneEndsTheRequestAtTheNextHeartbeat(t *testing.T) {
	for name, hold := range map[string]bool{"waiting": true, "running": false} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				turns := []call{hangs}
				if hold {
					r.node.Hold, turns = make(chan struct{}), nil
				}
				r.gone = true
				r.carry(turns...)
				r.equal("it is ErrGone", errors.Is(r.err, ErrGone), true)
				r.equal("the outcome", r.result.Outcome, ticket.Abandoned)
				r.equal("the time", r.took, heartbeat)
			})
		})
	}
}

func TestASuspendedReplyGoesOnInALaterRequest(t *testing.T) {
	var state []byte
	bubble(t, func(r *rig) {
		r.req.Stream, r.req.Suspend = false, func(s []byte) { state = s }
		time.AfterFunc(time.Second, func() { r.cancel(reason.New(reason.ShuttingDown, "it is time")) })
		r.carry(func(ctx context.Context, sink engine.Sink) (engine.Ending, error) {
			r.must(sink.Chat(text("a")))
			return hangs(ctx, sink)
		})
		r.failed(reason.ShuttingDown, ticket.Abandoned)
		r.equal("the reason that the node is told", r.result.Why.Code, reason.ShuttingDown)
	})
	bubble(t, func(r *rig) {
		r.req.Stream, r.req.Resume = false, state
		r.carry(says("b"))
		r.succeeded("begin", "whole:ab")
		r.equal("the job's own state", r.resumed, jobState)
	})
	bubble(t, func(r *rig) {
		r.req.Stream, r.req.Resume = false, []byte("damaged")
		r.carry(says("b"))
		r.succeeded("begin", "whole:b")
	})
}

func TestARefusalAtAdmissionWritesNothing(t *testing.T) {
	bubble(t, func(r *rig) {
		r.node.Refusal = reason.New(reason.QueueFull, "full")
		r.equal("the error", Carry(r.ctx, r.node, r.req, r), error(r.node.Refusal))
		time.Sleep(2 * heartbeat)
		synctest.Wait()
		r.equal("writes", len(r.written), 0)
	})
}
