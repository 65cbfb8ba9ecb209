package node

import (
	"drayman/internal/activity"
	"drayman/internal/ticket"
	"drayman/internal/trace"
)

// recordEnd adds a request that its carrier has closed to the record, unless its refusal is there already.
func (n *Node) recordEnd(p *place, result ticket.Result) {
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
	n.tellOfRequest(p, activity.Request{Change: activity.Ended, Why: why, Result: result})
}

func (n *Node) record(p *place, outcome string, result ticket.Result) {
	ask := p.ask
	if ask.Errand() {
		return
	}
	n.Arrivals.Add(trace.Arrival{
		At: p.arrived, Model: ask.Model, Class: ask.Class, Key: ask.Key, DeadlineMs: ask.Deadline.Milliseconds(),
		Rough: ask.PromptTokens, Prompt: result.PromptTokens, Cached: result.CachedTokens, Output: result.OutputTokens,
		MaxTokens: ask.MaxTokens, Outcome: outcome,
	})
}
