package node

import (
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/trace"
)

func (n *Node) notifyWorker(r *replica, e activity.Worker) {
	e.At, e.ID, e.Model = time.Now(), uint64(r.id), r.model.name
	n.Observers.Worker(e)
}

func (n *Node) notifyRequest(p *request, e activity.Request) {
	e.At, e.ID, e.Ask, e.Arrived, e.ETA = time.Now(), uint64(p.id), p.ask, p.arrived, p.eta
	e.Bound, e.Guess, e.Turns = p.bound, p.guess, p.started
	if e.Change == activity.Ended && e.Result.Outcome != ticket.Answered {
		p.mu.Lock()
		e.Result.OutputTokens = p.progress.Output // what a cut stream had made
		p.mu.Unlock()
	}
	n.Observers.Request(e)
}

// Reasons that observers are told, and callers are not.
var (
	slotWanted   = &reason.Error{Code: reason.Outranked, Message: "higher work needs its slot"}
	memoryWanted = &reason.Error{Code: reason.Evicted, Message: "higher work needs its worker's memory"}
	brokeOff     = &reason.Error{Code: reason.WorkerError, Message: "the connection to its worker broke"}
	stalled      = &reason.Error{Code: reason.WorkerStalled, Message: "its worker was silent for longer than its `stall_timeout`"}
)

// recordEnd adds a request that its carrier has closed to the record, unless its refusal is there already.
func (n *Node) recordEnd(p *request, result ticket.Result) {
	if n.tickets[p.id] == nil {
		return
	}
	outcomes := [...]string{
		ticket.Abandoned: trace.Abandoned, ticket.Answered: trace.Answered, ticket.Rejected: trace.Rejected, ticket.Stalled: trace.Stalled,
	}
	n.record(p, outcomes[result.Outcome], result)
	why := result.Why
	if result.Outcome == ticket.Stalled {
		why = stalled
	}
	n.notifyRequest(p, activity.Request{Change: activity.Ended, Why: why, Result: result})
}

func (n *Node) record(p *request, outcome string, result ticket.Result) {
	ask := p.ask
	if ask.IsControl() {
		return
	}
	n.Arrivals.Add(trace.Arrival{
		At: p.arrived, Model: ask.Model, Class: ask.Class, Key: ask.Key, DeadlineMs: ask.Deadline.Milliseconds(),
		Rough: ask.PromptTokens, Prompt: result.PromptTokens, Cached: result.CachedTokens, Output: result.OutputTokens,
		MaxTokens: ask.MaxTokens, Outcome: outcome,
	})
}
