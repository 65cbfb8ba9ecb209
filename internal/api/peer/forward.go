package peer

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"drayman/internal/api"
	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/traceparent"
)

// forward has another node run the request. With an error, it says whether a third might do better.
func (s *Service) forward(ctx context.Context, live api.Live, node string, onAdmission func(), out *delivery) (elsewhere bool, err error) {
	to, known := s.Member.Peer(node)
	if !known {
		return true, lost(node, "it has left the fleet")
	} else if uint64(len(live.Call.Body)) > math.MaxUint32 {
		return true, reason.New(reason.BodyTooLarge, "a request above 4 GiB cannot be passed to another node; send it to %s itself", node)
	}
	s.forwarded.Add(1)
	s.open.Add(1)
	defer s.open.Add(-1)
	if !s.Member.Draining() {
		s.passing.Add(1)
		defer s.passing.Add(-1)
	}
	live.Request.Ask.Trace = traceparent.Ensure(ctx, live.Request.Header)
	r := receiver{out: out, onAdmission: onAdmission, lease: s.Member.Lease}
	err = s.exchange(ctx, to, func(l *link) error {
		if err := l.putJSON(carry, orderOf(live)); err != nil {
			return err
		}
		return l.send(reqBody, live.Call.Body)
	}, r.read)
	switch {
	case err == nil && r.failure == nil:
		return false, nil
	case err == nil:
		return r.failure.Elsewhere, r.failure.refusal()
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

// logForward is the request's line on the node where it entered. The node that served it has the usual one.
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

// receiver plays a reply's frames to the caller.
type receiver struct {
	out         *delivery
	onAdmission func()
	lease       time.Duration
	failure     *failure
}

func (r *receiver) read(l *link) error {
	for {
		k, content, err := l.next()
		switch {
		case err != nil:
			return err
		case k == end && len(content) == 0:
			return nil
		case k == end:
			return json.Unmarshal(content, &r.failure)
		}
		if err := r.play(k, content); err != nil {
			return err
		}
		if r.out.delivered {
			l.readLimit = r.lease
		}
	}
}

func (r *receiver) play(k kind, content []byte) (err error) {
	switch k {
	case admitted:
		r.onAdmission()
	case begin:
		var o opening
		if err := json.Unmarshal(content, &o); err != nil {
			return err
		}
		r.out.Begin(o.Head, o.Timing)
	case ran:
		took, _ := binary.Varint(content)
		r.out.Ran(time.Duration(took))
	case event:
		name, data, _ := bytes.Cut(content, []byte{'\n'})
		err = r.out.Event(client.Event{Name: string(name), Data: data})
	case heartbeat:
		err = r.out.Heartbeat()
	case write:
		err = r.out.Write(content)
	}
	if err != nil {
		return relay.ErrGone
	}
	return nil
}
