// Package peer carries live requests between the nodes of a fleet.
//
// A node opens a connection, called a link, with an HTTP upgrade on the other's usual port. Inside it runs TLS 1.3, in
// which each side proves the key that it published in the database. So a link needs no configuration and no certificate
// authority, and is private whether or not the port has `tls`. Over it the nodes speak HTTP/1.1, with the routes below.
//
// A reply is sent as the calls that relay makes on its Writer, and the node that the caller reached replays them on its
// own. A node that receives a forwarded request never forwards it again.
package peer

import (
	"time"

	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/engine"
	"drayman/internal/serve/relay"
)

const (
	path = "/drayman/v1/peer"
	// protocol changes only when old and new nodes could misread each other. A new field needs no change,
	// since a node skips those that it does not know.
	protocol = "drayman-peer/2"
)

// The routes inside a connection. All take POST.
const (
	helloRoute = "/hello" // takes a greeting, and gives a fleet.Report
	quoteRoute = "/quote" // takes a ticket.Ask, and gives a quotation
	runRoute   = "/run"   // takes an order followed by the request's body, and gives frames
)

type greeting struct {
	Refresh bool // the table has changed
}

// order is a forwarded request without its body. It has the name of the caller's API key, and never the secret.
type order struct {
	Call       api.Call
	Model      string // as the sender resolved it
	MaxRunning int    // of the key, in the sender's file
}

// frame is one line of JSON in the reply to an order. An empty one only shows that the node is alive.
type frame struct {
	Admitted bool `json:",omitempty"`

	// Each of these is the call of that name on the relay.Writer.
	Begin     *opening       `json:",omitempty"`
	Event     *client.Event  `json:",omitempty"`
	Heartbeat bool           `json:",omitempty"`
	Write     []byte         `json:",omitempty"`
	Ran       *time.Duration `json:",omitempty"`

	// End is set in the last frame, so that a reply which is cut short is never taken for a whole one.
	End     bool     `json:",omitempty"`
	Failure *failure `json:",omitempty"`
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

// ofTheNode reports whether a failure is due to the node and not to the request, so that another node may be tried. A
// crashed or stalled worker does not count, since the request could do the same on every node.
func ofTheNode(code reason.Code) bool {
	switch code {
	case reason.UnknownModel, reason.QueueFull, reason.DeadlineTooSoon, reason.NeverFits, reason.MemoryTaken, reason.ModelUnavailable,
		reason.LoadFailed, reason.LoadTimeout, reason.OutOfMemory, reason.BackingOff, reason.Quarantined,
		reason.ShuttingDown, reason.Draining, reason.NodeLost:
		return true
	}
	return false
}
