package peer

import (
	"errors"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/serve/relay"
)

// errWrongForm fails a write that the caller could not read. Like any failed write it ends the request: the relay and
// readFrames both answer it by cutting the caller's connection, and no other node is tried.
var errWrongForm = errors.New("a whole reply came for a stream that another node had opened")

// delivery wraps the caller's Writer across all the nodes that are tried, so that the reply begins only once. A stream
// that has had only heartbeats can still move to another node.
type delivery struct {
	relay.Writer
	arrived time.Time
	waited  time.Duration // before this node was tried
	sent    *fleet.Sent

	begun     bool
	delivered bool // the caller has part of this node's reply
	wrongForm bool // see errWrongForm
}

func (d *delivery) Begin(head *engine.Head, t relay.Timing) {
	d.delivered = d.delivered || head != nil
	if d.begun {
		d.wrongForm = head != nil
		return
	}
	d.begun = true
	t.Queued, t.ETA, t.Bound = t.Queued+d.waited, t.ETA+d.waited, t.Bound+d.waited
	d.Writer.Begin(head, t)
}

func (d *delivery) Event(e client.Event) error {
	d.delivered = true
	return d.Writer.Event(e)
}

func (d *delivery) Write(p []byte) error {
	if d.wrongForm {
		return errWrongForm
	}
	return d.Writer.Write(p)
}

// Ran counts the request as ended before the last of the reply is sent, so that the caller's next request, however
// quick, sees the slot as free.
func (d *delivery) Ran(took time.Duration) {
	d.sent.End(true)
	if w, ok := d.Writer.(relay.Timer); ok {
		w.Ran(took)
	}
}
