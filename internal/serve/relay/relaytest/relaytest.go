// Package relaytest stands in for the node in tests of the request path.
package relaytest

import (
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

// ETA is what every ticket promises.
const ETA = 1500 * time.Millisecond

// Node gives every request the same turn, and records what it is told.
type Node struct {
	Turn    ticket.Turn
	Refusal *reason.Error // if set, Admit returns it
	Hold    chan struct{} // if set, turns wait for it to be closed
	Retries int           // how often a request may start again

	// These are called, if set, on the request's goroutine. OnYield gives the next turn.
	OnReport func(ticket.Progress)
	OnYield  func(ticket.Progress) ticket.Turn
	OnHold   func()

	Asks    chan ticket.Ask
	Results chan ticket.Result
}

// New returns a node that can record a thousand requests.
func New(turn ticket.Turn) *Node {
	return &Node{Turn: turn, Asks: make(chan ticket.Ask, 1000), Results: make(chan ticket.Result, 1000)}
}

// Admit implements ticket.Admitter.
func (n *Node) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	n.Asks <- ask
	if n.Refusal != nil {
		return nil, n.Refusal
	}
	t := &fakeTicket{node: n, retries: n.Retries, turns: make(chan ticket.Turn, 1), closed: make(chan struct{})}
	if n.Hold == nil {
		t.turns <- n.Turn
		return t, nil
	}
	go func() {
		select {
		case <-n.Hold:
			t.turns <- n.Turn
		case <-t.closed:
		}
	}()
	return t, nil
}

type fakeTicket struct {
	node    *Node
	retries int
	turns   chan ticket.Turn
	closed  chan struct{}
}

func (p *fakeTicket) ETA() (time.Duration, bool) { return ETA, false }
func (p *fakeTicket) Bound() time.Duration       { return 2 * ETA }
func (p *fakeTicket) Outlook() ticket.Outlook    { return ticket.Outlook{ETA: ETA, Bound: 2 * ETA} }
func (p *fakeTicket) Turns() <-chan ticket.Turn  { return p.turns }

func (p *fakeTicket) ConnectionFailed(cause error, retry bool) {
	p.retries--
	if retry && p.retries >= 0 {
		p.turns <- p.node.Turn
		return
	}
	p.turns <- ticket.Turn{Err: reason.New(reason.WorkerExited, "the worker exited: %v", cause)}
}

func (p *fakeTicket) Yield(progress ticket.Progress) {
	turn := p.node.Turn
	if p.node.OnYield != nil {
		turn = p.node.OnYield(progress)
	}
	p.turns <- turn
}

func (p *fakeTicket) Outgrow(launch.Need) { p.turns <- p.node.Turn }

func (p *fakeTicket) Hold() {
	if p.node.OnHold != nil {
		p.node.OnHold()
	}
}

func (p *fakeTicket) Report(progress ticket.Progress) {
	if p.node.OnReport != nil {
		p.node.OnReport(progress)
	}
}

func (p *fakeTicket) Close(r ticket.Result) {
	close(p.closed) // panics on a second call
	p.node.Results <- r
}
