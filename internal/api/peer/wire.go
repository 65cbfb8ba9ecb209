// Package peer carries live requests between the nodes of a fleet.
//
// A node opens a link with an HTTP upgrade on the other's usual port. Inside it runs TLS 1.3, in which each
// side proves the key that it published in the database. So a link needs no setting and no authority, is
// private whether or not the port has `tls`, and costs its public-key work once. A link carries one exchange
// at a time, and is kept for the next. Closing it is how a caller's leaving reaches the other side.
//
// A reply crosses as the calls that relay makes on its Writer, so it is put into the caller's wire format
// only on the node that the caller reached. A node that is given a request never passes it on.
package peer

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"drayman/internal/api"
	"drayman/internal/engine"
	"drayman/internal/fleet"
	"drayman/internal/launch"
	"drayman/internal/reason"
	"drayman/internal/relay"
)

const (
	path = "/drayman/v1/peer"
	// protocol changes only when old and new nodes could misread each other. New fields and new kinds of
	// frame in a reply need no change: they are skipped.
	protocol = "drayman-peer/1"

	maxFrame = 64 << 20 // but for a request's body; above client.MaxEvent
	// step is how much must cross a link within its patience.
	step = 64 << 10
)

// kind is a frame's first byte. Four bytes of length follow, and then the content.
type kind byte

// An exchange begins with one of these.
const (
	hello   kind = 'H' // a greeting; the answer is a fleet.Report
	ask     kind = 'Q' // a ticket.Ask; the answer is a fleet.Option
	carry   kind = 'C' // an order, followed by a body; the reply is frames up to an end
	reqBody kind = 'B'
)

// These come back.
const (
	answer    kind = 'a'
	admitted  kind = 'd'
	pulse     kind = 'p' // the node is alive, and the request goes on
	begin     kind = 'b' // an opening
	event     kind = 'e' // its name, a line feed and its data
	heartbeat kind = 'h'
	write     kind = 'w'
	ran       kind = 'r' // nanoseconds
	end       kind = 'z' // a failure, or nothing
)

type greeting struct {
	Refresh bool // the table has changed
}

// order is a request without its body. It has the name of the caller's key, and never the key.
type order struct {
	Call       api.Call
	Model      string // as the sender resolved it
	MaxRunning int    // of the key, in the sender's file
}

type opening struct {
	Head   *engine.Head
	Timing relay.Timing
}

// failure is an engine.Refusal with all of its fields.
type failure struct {
	Status                 int
	Code                   reason.Code
	Message, Detail        string
	RetryAfter, ETA, Bound time.Duration
	Guess                  bool
	ContextBound           *launch.Bound
	Elsewhere              bool // another node may well take the request
}

func failureOf(err error) *failure {
	f := api.Explain(err)
	return &failure{
		Status: f.Status, Code: f.Reason.Code, Message: f.Reason.Message, Detail: f.Detail, ContextBound: f.ContextBound,
		RetryAfter: f.Reason.RetryAfter, ETA: f.Reason.ETA, Bound: f.Reason.Bound, Guess: f.Reason.Guess, Elsewhere: ofTheNode(f.Reason.Code),
	}
}

func (f *failure) refusal() error {
	why := &reason.Error{Code: f.Code, Message: f.Message, RetryAfter: f.RetryAfter, ETA: f.ETA, Bound: f.Bound, Guess: f.Guess}
	return &engine.Refusal{Status: f.Status, Reason: why, Detail: f.Detail, ContextBound: f.ContextBound}
}

// ofTheNode is true of the failures that are not the request's doing. One that crashed or stalled a worker
// is not among them, or it could do the same to every node.
func ofTheNode(code reason.Code) bool {
	switch code {
	case reason.UnknownModel, reason.QueueFull, reason.DeadlineTooSoon, reason.NeverFits, reason.MemoryTaken, reason.ModelUnavailable,
		reason.LoadFailed, reason.LoadTimeout, reason.OutOfMemory, reason.BackingOff, reason.Quarantined,
		reason.ShuttingDown, reason.Draining, reason.NodeLost:
		return true
	}
	return false
}

// link is one connection. One goroutine at a time may read, and one may write.
type link struct {
	conn    net.Conn
	raw     net.Conn // below every layer of TLS, so that closing it never waits
	in      *bufio.Reader
	pending []byte // frames that go out with the next flush
	content []byte

	readLimit, writeLimit time.Duration // of silence; zero is none
	to                    fleet.Peer    // for the side that dialled
	idleSince             time.Time
}

func newLink(conn, raw net.Conn) *link {
	l := &link{conn: conn, raw: raw}
	l.in = bufio.NewReaderSize(l, 2048)
	return l
}

func (l *link) close() { l.raw.Close() }

func after(limit time.Duration) time.Time {
	if limit == 0 {
		return time.Time{}
	}
	return time.Now().Add(limit)
}

// Read is for l.in. The deadlines fail only on a connection that is gone, which the call itself reports.
func (l *link) Read(p []byte) (int, error) {
	_ = l.conn.SetReadDeadline(after(l.readLimit))
	return l.conn.Read(p)
}

func (l *link) header(k kind, length int) {
	l.pending = binary.BigEndian.AppendUint32(append(l.pending, byte(k)), uint32(length))
}

// put queues a small frame.
func (l *link) put(k kind, content []byte) {
	l.header(k, len(content))
	l.pending = append(l.pending, content...)
}

func (l *link) putJSON(k kind, v any) error {
	content, err := json.Marshal(v)
	if err == nil {
		l.put(k, content)
	}
	return err
}

// send writes what is queued and one more frame, without copying a large one.
func (l *link) send(k kind, content []byte) error {
	if len(content) <= step/4 {
		l.put(k, content)
		return l.flush()
	}
	l.header(k, len(content))
	if err := l.flush(); err != nil {
		return err
	}
	return l.write(content)
}

func (l *link) flush() error {
	err := l.write(l.pending)
	l.pending = l.pending[:0]
	return err
}

func (l *link) write(p []byte) error {
	for part := range slices.Chunk(p, step) {
		_ = l.conn.SetWriteDeadline(after(l.writeLimit))
		if _, err := l.conn.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) nextHeader() (kind, int, error) {
	head, err := l.in.Peek(5)
	if err != nil {
		return 0, 0, err
	}
	k, length := kind(head[0]), int(binary.BigEndian.Uint32(head[1:]))
	_, err = l.in.Discard(len(head))
	return k, length, err
}

var errProtocol = errors.New("the other node broke the protocol")

// next returns a frame, whose content is valid until the next call.
func (l *link) next() (kind, []byte, error) {
	k, length, err := l.nextHeader()
	if err != nil {
		return 0, nil, err
	} else if length > maxFrame {
		return 0, nil, fmt.Errorf("%w with a frame of %d bytes", errProtocol, length)
	}
	content := slices.Grow(l.content[:0], length)[:length]
	if length <= step { // an idle link does not keep a large one
		l.content = content
	}
	_, err = io.ReadFull(l.in, content)
	return k, content, err
}
