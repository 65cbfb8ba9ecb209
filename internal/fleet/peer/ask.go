package peer

import (
	"context"
	"sync"
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/fleet"
)

// askLimit is how long a request waits for the other nodes' forecasts.
const askLimit = 300 * time.Millisecond

// quotation is a node's forecast for one request.
type quotation struct {
	fleet.Option
	Refuses bool
}

// question is a call for a forecast that is in flight. There is at most one for each node, so that a burst of requests
// does not open a connection to every node for every request.
type question struct {
	since time.Time
	done  chan struct{}
	// These are set before done is closed.
	answer quotation
	err    error
}

// askAround replaces the other nodes' options with fresh forecasts for this request. A node that is already being asked
// for another request keeps its old figures, unless insist is set, in which case this request waits its turn.
func (s *Service) askAround(ctx context.Context, a ticket.Ask, options []fleet.Option, insist bool) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	var asked sync.WaitGroup
	for i := range options {
		o := &options[i]
		if to, known := s.Member.Peer(o.Node); known && !o.Local && !o.LastResort {
			asked.Go(func() { s.askOne(ctx, to, a, o, insist) })
		}
	}
	asked.Wait()
}

func (s *Service) askOne(ctx context.Context, to fleet.Peer, a ticket.Ask, o *fleet.Option, insist bool) {
	for {
		found, others := s.asking.LoadOrStore(to, &question{since: time.Now(), done: make(chan struct{})})
		q := found.(*question)
		if !others {
			go s.requestQuote(context.WithoutCancel(ctx), to, a, q) // outlive the request, to keep the connection and to notice a dead node
		}
		if (others && !insist) || !q.await(ctx) {
			o.Wait += time.Since(q.since) // the node takes at least this long to respond
			return
		}
		if q.err != nil {
			o.LastResort = true
			return
		} else if !others {
			*o = q.answer.Option
			return
		}
	}
}

func (q *question) await(ctx context.Context) bool {
	select {
	case <-q.done:
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Service) requestQuote(ctx context.Context, to fleet.Peer, a ticket.Ask, q *question) {
	defer close(q.done)
	defer s.asking.Delete(to)
	mark, _ := s.Member.Traffic.Mark(to.Name, a.Model)
	q.err = s.call(ctx, to, quoteRoute, a, &q.answer)
	if q.err != nil {
		s.Member.Missed(to, q.err)
	}
	q.answer.Node, q.answer.Mark, q.answer.LastResort = to.Name, mark, q.answer.Refuses
}
