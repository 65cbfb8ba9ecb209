package peer

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/serve/relay"
	"drayman/internal/text/size"
)

const (
	// keepAliveEvery is well below the silence that a node with the shortest lease tolerates.
	keepAliveEvery = 200 * time.Millisecond
	// writeTimeout is above the time that the other node gives its own caller to read.
	writeTimeout = 90 * time.Second
	// writeSize is the most of a reply's body that goes in one frame.
	writeSize = 64 * size.KiB
)

// sender is the relay.Writer for a request that another node has forwarded. It sends empty frames while there is
// nothing else to send, so that the other node can tell a long wait from a frozen process.
type sender struct {
	sent *fleet.Sent // the request in this node's count of its traffic

	mu        sync.Mutex
	lines     *json.Encoder
	response  *http.ResponseController
	keepAlive *time.Timer // nil after stop
}

func newSender(w http.ResponseWriter) *sender {
	out := &sender{lines: json.NewEncoder(w), response: http.NewResponseController(w)}
	out.mu.Lock()
	defer out.mu.Unlock()
	out.keepAlive = time.AfterFunc(keepAliveEvery, func() { _ = out.send(frame{}) })
	return out
}

// stop must come before the handler returns or panics, since nothing may be written after that.
func (o *sender) stop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.keepAlive.Stop()
	o.keepAlive = nil
}

// send writes a frame. After an error net/http ends the request's context, so callers may ignore it.
func (o *sender) send(f frame) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.keepAlive == nil {
		return relay.ErrGone
	}
	o.keepAlive.Reset(keepAliveEvery)
	_ = o.response.SetWriteDeadline(time.Now().Add(writeTimeout)) // if the connection is gone, the write says so
	if err := o.lines.Encode(f); err != nil || f.Begin != nil || f.Ran != nil {
		return err // these two go out with the frame that follows them
	}
	return o.response.Flush()
}

func (o *sender) Begin(head *engine.Head, t relay.Timing) {
	_ = o.send(frame{Begin: &opening{head, t}})
}
func (o *sender) Event(e client.Event) error { return o.send(frame{Event: &e}) }
func (o *sender) Heartbeat() error           { return o.send(frame{Heartbeat: true}) }
func (o *sender) end(f *failure)             { _ = o.send(frame{End: true, Failure: f}) }

func (o *sender) Ran(took time.Duration) {
	o.sent.End(true)
	_ = o.send(frame{Ran: &took})
}

func (o *sender) Write(p []byte) error {
	for part := range slices.Chunk(p, int(writeSize)) {
		if err := o.send(frame{Write: part}); err != nil {
			return err
		}
	}
	return nil
}
