package peer

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/client"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/reason"
	"drayman/internal/relay"
	"drayman/internal/size"
	"drayman/internal/ticket"
)

// readerPatience is above the time that the other node gives its own caller to read.
const readerPatience = 90 * time.Second

// serve answers one link until it closes. It reads on while a request runs, so as to see the caller leave.
func (s *Service) serve(x *api.Exchange) error {
	l, err := s.accept(x)
	if l == nil {
		return err
	}
	l.writeLimit = readerPatience
	ctx, leave := context.WithCancel(x.R.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer l.close()
	defer leave()
	for {
		k, content, err := l.next()
		if err == nil {
			running.Wait() // it has sent its end, or the next would not have come
			err = s.answer(ctx, l, k, content, &running)
		}
		if err != nil {
			return nil //nolint:nilerr // the connection is no longer HTTP's
		}
	}
}

func (s *Service) answer(ctx context.Context, l *link, k kind, content []byte, running *sync.WaitGroup) (err error) {
	var reply any
	switch k {
	case hello:
		var g greeting
		if err = json.Unmarshal(content, &g); g.Refresh {
			s.Member.Refresh(ctx)
		}
		reply = s.Member.Own()
	case ask:
		var a ticket.Ask
		err = json.Unmarshal(content, &a)
		o := s.quote(a)
		reply = quotation{Option: o, Refuses: o.LastResort}
	case carry:
		return s.take(ctx, l, content, running)
	default:
		err = fmt.Errorf("%w with a frame of kind %q", errProtocol, k)
	}
	if err == nil {
		err = l.putJSON(answer, reply)
	}
	if err != nil {
		return err
	}
	return l.flush()
}

// take reads the rest of a request, and starts it.
func (s *Service) take(ctx context.Context, l *link, content []byte, running *sync.WaitGroup) error {
	var o order
	if err := json.Unmarshal(content, &o); err != nil {
		return err
	}
	k, length, err := l.nextHeader()
	if err != nil || k != reqBody {
		return errors.Join(err, errProtocol)
	}
	l.readLimit = readerPatience
	if int64(length) > s.Options.Config().MaxBody {
		_, err = l.in.Discard(length)
	} else {
		o.Call.Body = make([]byte, length)
		_, err = io.ReadFull(l.in, o.Call.Body)
	}
	if l.readLimit = 0; err != nil {
		return err
	}
	s.received.Add(1)
	s.open.Add(1)
	running.Go(func() {
		defer s.open.Add(-1)
		out := newSender(l)
		out.end(s.run(ctx, o, out))
	})
	return nil
}

// run is where this node decides for itself, by its own file and its own scheduler.
func (s *Service) run(ctx context.Context, o order, out *sender) *failure {
	req, err := s.request(o)
	if err != nil {
		f := failureOf(err)
		f.Elsewhere = true // the sender found nothing wrong with it
		return f
	}
	out.sent = s.Member.Traffic.Send(s.Member.Name, req.Model)
	defer out.sent.End(false)
	if o.MaxRunning > 0 && s.Options.Config().Keys[o.Call.Key].MaxRunning == 0 {
		release, err := s.caps.await(ctx, req, o.MaxRunning, out)
		if err != nil {
			return failureOf(err)
		}
		defer release()
	}
	tell := func() {
		s.admitted(out.sent, &req.Ask)
		_ = out.frame(admitted, nil) // the reader sees a broken link
	}
	if err := relay.Carry(ctx, admitter{s.Scheduler, tell}, req, out); err != nil {
		return failureOf(err)
	}
	return nil
}

func (s *Service) request(o order) (*relay.Request, error) {
	cfg, name := s.Options.Config(), s.Member.Name
	if s.Member.Draining() {
		return nil, reason.New(reason.Draining, "node %s takes no new work from the fleet", name)
	} else if o.Call.Body == nil {
		return nil, reason.New(reason.BodyTooLarge, "the request is larger than %s, the `max_body` of node %s", size.Format(cfg.MaxBody), name)
	}
	// The caller's own word for the model may choose a variant of it here. If it means anything else, the sender's counts.
	req, err := o.Call.Request(cfg)
	if err != nil || req.Model != o.Model {
		o.Call.Model = o.Model
		req, err = o.Call.Request(cfg)
	}
	if err != nil {
		why := *reason.Of(err, reason.Internal)
		why.Message = "on node " + name + ", " + why.Message
		return nil, &why
	}
	return req, nil
}

// pulseEvery is well within the patience of a node with the shortest lease.
const pulseEvery = 200 * time.Millisecond

// sender is the relay.Writer of a link. It sends a pulse through any silence, by which the other node tells
// a long wait from a frozen process.
type sender struct {
	l    *link
	sent *fleet.Sent

	mu    sync.Mutex
	pulse *time.Timer // nil after the end
	buf   []byte
}

func newSender(l *link) *sender {
	out := &sender{l: l}
	out.mu.Lock()
	defer out.mu.Unlock()
	out.pulse = time.AfterFunc(pulseEvery, func() { _ = out.frame(pulse, nil) })
	return out
}

func (o *sender) frame(k kind, content []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pulse == nil {
		return relay.ErrGone
	}
	if err := o.l.send(k, content); err != nil {
		o.l.close()
		return err
	}
	o.pulse.Reset(pulseEvery)
	return nil
}

// Begin and Ran go out with the frame that follows them.
func (o *sender) Begin(head *engine.Head, t relay.Timing) {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.l.putJSON(begin, opening{head, t}) // plain values always encode
}

func (o *sender) Ran(took time.Duration) {
	o.sent.End(true)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.l.put(ran, binary.AppendVarint(nil, int64(took)))
}

func (o *sender) Event(e client.Event) error {
	o.buf = append(append(append(o.buf[:0], e.Name...), '\n'), e.Data...)
	return o.frame(event, o.buf)
}

func (o *sender) Heartbeat() error { return o.frame(heartbeat, nil) }

func (o *sender) Write(p []byte) error {
	for part := range slices.Chunk(p, step) {
		if err := o.frame(write, part); err != nil {
			return err
		}
	}
	return nil
}

func (o *sender) end(f *failure) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.pulse.Stop()
	o.pulse = nil
	var content []byte
	if f != nil {
		content, _ = json.Marshal(f) // plain values always encode
	}
	if o.l.send(end, content) != nil {
		o.l.close()
	}
}
