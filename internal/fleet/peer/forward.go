package peer

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/serve/relay"
)

// forward runs the request on another node. After an error, elsewhere says whether a further node is worth trying.
func (s *Service) forward(ctx context.Context, live api.Live, node string, onAdmission func(), out *delivery) (elsewhere bool, err error) {
	to, known := s.Member.Peer(node)
	if !known {
		return true, lost(node, "it has left the fleet")
	}
	s.forwarded.Add(1)
	s.open.Add(1)
	defer s.open.Add(-1)
	if !s.Member.Draining() {
		s.openForwards.Add(1)
		defer s.openForwards.Add(-1)
	}
	live.Request.Ask.Trace = traceparent.Ensure(ctx, live.Request.Header)
	failed, err := s.sendOrder(ctx, to, live, onAdmission, out)
	switch {
	case err == nil && failed == nil:
		return false, nil
	case err == nil:
		return failed.Elsewhere, failed.refusal()
	case ctx.Err() != nil || errors.Is(err, relay.ErrGone):
		return false, relay.Cause(ctx)
	}
	s.Member.Missed(to, err)
	s.Member.Log.Debug("a node failed a request", "node", node, "error", err)
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return true, lost(node, "it stopped answering")
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return true, lost(node, "it closed the connection")
	}
	return true, lost(node, "the connection failed")
}

// logForward logs the request on the node where it arrived. The node that served it writes the usual log line.
func (s *Service) logForward(ctx context.Context, live api.Live, node string, err error) {
	level := live.Config.Log.RequestLevel()
	if !s.Member.Log.Enabled(ctx, level) {
		return
	}
	outcome := "answered"
	if errors.Is(err, relay.ErrGone) {
		outcome = "abandoned"
	} else if err != nil {
		outcome = string(code(err))
	}
	ask := &live.Request.Ask
	s.Member.Log.Log(ctx, level, "request forwarded", "trace_id", ask.Trace, "model", ask.Model, "class", ask.Class, "key", ask.Key, "node", node, "outcome", outcome)
}

func lost(node, how string) error {
	refusal := engine.Refuse(http.StatusServiceUnavailable, reason.NodeLost, "node %s had this request, and %s; try again", node, how)
	refusal.Reason.RetryAfter = time.Second
	return refusal
}

func orderOf(live api.Live) order {
	call, ask := live.Call, &live.Request.Ask
	call.Header, call.Body, call.Class, call.Deadline = live.Request.Header, nil, ask.Class, ask.Deadline
	return order{Call: call, Model: ask.Model, MaxRunning: live.Config.Keys[call.Key].MaxRunning}
}

// sendOrder sends a request to a node and plays the reply to the caller. It returns the node's refusal, if there is one.
func (s *Service) sendOrder(ctx context.Context, to fleet.Peer, live api.Live, onAdmission func(), out *delivery) (*failure, error) {
	reply, err := s.post(ctx, to, runRoute, orderOf(live), live.Call.Body)
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return readFrames(reply, func(f frame) error {
		if f.Admitted {
			onAdmission()
		}
		err := f.play(out)
		if out.delivered {
			reply.limit = s.Member.Lease
		}
		return err
	})
}

// readFrames calls visit for each frame of a reply but the last, and returns the failure in the last, if any.
func readFrames(reply io.Reader, visit func(frame) error) (*failure, error) {
	lines := json.NewDecoder(reply)
	for {
		var f frame
		if err := lines.Decode(&f); err != nil {
			return nil, err
		}
		if f.End {
			_, _ = io.Copy(io.Discard, reply) // so that the connection is kept for the next request
			return f.Failure, nil
		}
		if visit(f) != nil {
			return nil, relay.ErrGone
		}
	}
}

// play makes the call that the frame stands for, if any.
func (f frame) play(out *delivery) error {
	switch {
	case f.Begin != nil:
		out.Begin(f.Begin.Head, f.Begin.Timing)
	case f.Ran != nil:
		out.Ran(*f.Ran)
	case f.Event != nil:
		return out.Event(*f.Event)
	case f.Heartbeat:
		return out.Heartbeat()
	case f.Write != nil:
		return out.Write(f.Write)
	}
	return nil
}
