package relay

import (
	"net/http"
	"sync"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// keepAliveAfter is how long a stream may carry only heartbeat comments before it also gets a keep-alive event. Some
// clients ignore comments, and give up after a minute or more without an event.
const keepAliveAfter = 20 * time.Second

// output shares a Writer between the request's goroutine and its heartbeat timer. It delays the reply's headers until
// there is something to send, so that an early failure can still set the HTTP status.
type output struct {
	w         Writer
	req       *Request
	leave     func()     // ends the request
	delivered bool       // the caller has part of the reply; only the request's goroutine uses this
	gathered  chat.Reply // the chat events of a reply that is not streamed; only that goroutine uses this too

	mu        sync.Mutex
	beat      *time.Timer // nil when no more heartbeats are due
	begun     bool
	timing    Timing
	admitted  time.Time
	started   bool      // the request has had its first turn
	encodes   bool      // the reply is known to come as chat events
	lastEvent time.Time // when the caller last got more than a comment
}

func newOutput(w Writer, req *Request, t ticket.Ticket, leave func()) *output {
	now := time.Now()
	o := &output{w: w, req: req, leave: leave, admitted: now, lastEvent: now}
	o.timing.ETA, o.timing.Guess = t.ETA()
	o.timing.Bound = t.Bound()
	if req.Translated {
		o.translating(req.Chat.Ignored)
	}
	if req.Stream && req.Heartbeat > 0 {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.beat = time.AfterFunc(req.Heartbeat, o.heartbeat)
	}
	return o
}

func (o *output) start(turn ticket.Turn) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.started, o.timing.Queued, o.timing.Loaded = true, turn.Queued, turn.Loaded
}

func (o *output) heartbeat() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.beat == nil {
		return
	}
	o.open(nil)
	err := o.sent(o.w.Heartbeat()) // a failure ends the request
	if err == nil && o.encodes && time.Since(o.lastEvent) >= keepAliveAfter {
		_ = o.send(o.req.Encoder.KeepAlive())
	}
}

func (o *output) translating(ignored []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.encodes, o.timing.Ignored = true, ignored
}

// chat sends an event in the caller's format, or gathers it if the caller wants one reply.
func (o *output) chat(e chat.Event) error {
	if !o.req.Stream {
		o.gathered.Add(e)
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.delivered = true
	return o.send(o.req.Encoder.Encode(e))
}

// restart discards the gathered reply. It reports false if that is too late, because the caller has part of it.
func (o *output) restart() bool {
	if !o.delivered {
		o.gathered = chat.Reply{}
	}
	return !o.delivered
}

func (o *output) event(e client.Event) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.delivered = true
	return o.send([]client.Event{e})
}

func (o *output) begin(head engine.Head) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.begun {
		return engine.Refuse(http.StatusBadGateway, reason.WorkerError,
			"the worker of model %q does not stream events on %s; ask without streaming", o.req.Model, o.req.Route)
	}
	o.delivered = true
	o.stopBeat()
	o.open(&head)
	return nil
}

func (o *output) write(p []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.sent(o.w.Write(p))
}

// finish sends the last part of the reply, which the engine held back until the ticket was closed.
func (o *output) finish(end engine.Ending, ran time.Duration) error {
	o.close() // from here on, nothing else touches o
	o.timing.Ran = ran
	if w, ok := o.w.(Timer); ok {
		w.Ran(ran)
	}
	if end.End != nil {
		if err := o.chat(*end.End); err != nil || o.req.Stream {
			return err
		}
		body, err := o.req.Encoder.Whole(o.gathered)
		if err != nil {
			return reason.Of(err, reason.WorkerError)
		}
		end.Head, end.Body = engine.JSONHead(), body
	}
	switch {
	case end.Last != nil:
		return o.event(*end.Last)
	case end.Head != nil:
		end.Head.Length = int64(len(end.Body))
		if err := o.begin(*end.Head); err != nil {
			return err
		}
		return o.write(end.Body)
	}
	return nil
}

// close ends the heartbeats, and waits for one that is being written.
func (o *output) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.stopBeat()
}

// The methods below need the lock.

func (o *output) open(head *engine.Head) {
	if o.begun {
		return
	}
	if !o.started {
		o.timing.Queued = time.Since(o.admitted)
	}
	o.begun = true
	o.w.Begin(head, o.timing)
}

func (o *output) send(events []client.Event) error {
	for _, e := range events {
		o.open(nil)
		o.lastEvent = time.Now()
		if err := o.sent(o.w.Event(e)); err != nil {
			return err
		}
	}
	return nil
}

// sent handles the result of a write. A failure ends the request, and a success postpones the next heartbeat.
func (o *output) sent(err error) error {
	if err != nil {
		o.stopBeat()
		o.leave()
		return ErrGone
	}
	if o.beat != nil {
		o.beat.Reset(o.req.Heartbeat)
	}
	return nil
}

func (o *output) stopBeat() {
	if o.beat != nil {
		o.beat.Stop()
		o.beat = nil
	}
}
