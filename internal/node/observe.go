package node

import (
	"time"

	"drayman/internal/activity"
)

func (n *Node) tellOfWorker(r *replica, e activity.Worker) {
	e.At, e.ID, e.Model = time.Now(), uint64(r.id), r.model.name
	n.Observers.Worker(e)
}

func (n *Node) tellOfRequest(p *place, e activity.Request) {
	e.At, e.ID, e.Ask, e.Arrived, e.ETA = time.Now(), uint64(p.id), p.ask, p.arrived, p.eta
	n.Observers.Request(e)
}
