package node

import (
	"time"

	"drayman/internal/activity"
	"drayman/internal/reason"
	"drayman/internal/ticket"
)

func (n *Node) tellOfWorker(r *replica, e activity.Worker) {
	e.At, e.ID, e.Model = time.Now(), uint64(r.id), r.model.name
	n.Observers.Worker(e)
}

func (n *Node) tellOfRequest(p *place, e activity.Request) {
	e.At, e.ID, e.Ask, e.Arrived, e.ETA = time.Now(), uint64(p.id), p.ask, p.arrived, p.eta
	e.Turns = p.started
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
