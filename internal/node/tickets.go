package node

import (
	"errors"
	"net"
	"time"

	"drayman/internal/estimate"
	"drayman/internal/reason"
	"drayman/internal/sched"
	"drayman/internal/ticket"
)

// place is one request's ticket.
type place struct {
	node  *Node
	ask   ticket.Ask
	turns chan ticket.Turn

	// Set by Run during admission, and only read afterwards.
	id  sched.RequestID
	eta time.Duration

	// These belong to Run.
	admitted bool
	refusal  *reason.Error
	replica  *replica
	began    time.Time
}

// Admit puts a request in the queue.
func (n *Node) Admit(ask ticket.Ask) (ticket.Ticket, error) {
	p := &place{node: n, ask: ask, turns: make(chan ticket.Turn, 1)}
	if err := n.call(func() { n.admit(p) }); err != nil {
		return nil, err
	}
	if p.refusal != nil {
		return nil, p.refusal
	}
	return p, nil
}

func (n *Node) admit(p *place) {
	ask := p.ask
	arrive := sched.Arrive{Model: ask.Model, Class: ask.Class, Key: ask.Key, Deadline: ask.Deadline, Conversation: ask.Conversation}
	if m := n.models[ask.Model]; m != nil {
		if p.refusal = m.wrongKind(ask.Kind); p.refusal != nil {
			return
		}
		arrive.Run = m.record.Run(ask.PromptTokens, ask.MaxTokens)
	}
	n.lastID++
	p.id, arrive.ID = n.lastID, n.lastID
	n.tickets[p.id] = p
	n.step(arrive)
	p.admitted = true
}

func (n *Node) refuse(id sched.RequestID, why *reason.Error) {
	p := n.tickets[id]
	delete(n.tickets, id)
	p.replica = nil
	if !p.admitted {
		p.refusal = why
		return
	}
	p.deliver(ticket.Turn{Err: why})
}

func (n *Node) grant(a sched.Run) {
	p, r := n.tickets[a.ID], n.replicas[a.Worker]
	// The kind of a model that had to be downloaded is known only now.
	if err := r.model.wrongKind(p.ask.Kind); err != nil {
		p.deliver(ticket.Turn{Err: err})
		return
	}
	p.replica, p.began = r, time.Now()
	r.used()
	p.deliver(ticket.Turn{Launch: r.plan.Launch, Endpoint: r.process.Endpoint(), Slot: a.Slot, Queued: a.Queued, Loaded: a.Loaded})
}

// deliver never blocks: the contract has each turn taken before the next is due.
func (p *place) deliver(turn ticket.Turn) {
	select {
	case p.turns <- turn:
	default:
	}
}

func (p *place) ETA() time.Duration        { return p.eta }
func (p *place) Turns() <-chan ticket.Turn { return p.turns }

func (p *place) Broke(cause error, retry bool) {
	op, ok := errors.AsType[*net.OpError](cause)
	broke := sched.Broke{ID: p.id, Cause: cause.Error(), Retry: retry, Unsent: ok && op.Op == "dial"}
	if p.node.call(func() { p.node.step(broke) }) != nil {
		p.deliver(ticket.Turn{Err: errStopped})
	}
}

func (p *place) Close(result ticket.Result) {
	n, at := p.node, time.Now()
	n.post(func() {
		answered := result.Outcome == ticket.Answered
		if r := p.replica; r != nil && answered {
			r.used()
			r.record.Learn(estimate.Sample{
				Prompt: p.ask.PromptTokens, MaxTokens: p.ask.MaxTokens,
				Output: result.OutputTokens, Took: at.Sub(p.began), Decode: result.Decode,
			})
			n.remember(r)
		}
		delete(n.tickets, p.id)
		n.step(sched.Finish{ID: p.id, Answered: answered, Stalled: result.Outcome == ticket.Stalled})
	})
}
