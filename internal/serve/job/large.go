package job

import (
	"context"
	"sync"

	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/text/size"
)

// largeInput is the size above which a job waits for its turn without its input in memory.
const largeInput = size.MiB

// runLarge runs a job twice. The first run only goes as far as its first request, which takes its place in
// the scheduler, and then lets go of the input. The second run begins when that request has its turn.
func (a *attempt) runLarge(ctx context.Context, kind Kind, j Job) (Output, error) {
	release, err := a.reserve(ctx, j)
	if err != nil {
		return Output{}, err
	}
	defer release()

	select {
	case a.queue.reading <- struct{}{}:
	case <-ctx.Done():
		return Output{}, ctx.Err()
	}
	holder := &placeholder{attempt: a}
	out, err := a.run(ctx, kind, j, holder)
	<-a.queue.reading
	if holder.ticket == nil {
		return out, err
	}
	defer holder.abandon()
	select {
	case turn := <-holder.ticket.Turns():
		if turn.Err != nil {
			return Output{}, turn.Err
		}
		holder.turn = &turn
	case <-ctx.Done():
		return Output{}, ctx.Err()
	}
	return a.run(ctx, kind, j, holder)
}

// reserve counts a large job against the limit on bodies, and waits while that is reached. Each backlog may
// always have one such job, so no key, class or model keeps another waiting.
func (a *attempt) reserve(ctx context.Context, j Job) (release func(), err error) {
	q := a.queue
	if a.before != nil {
		<-a.before
	}
	for {
		q.mu.Lock()
		l, freed := q.backlogs[j.backlogKey()], q.freed
		fits := l.large == 0 || q.largeBytes+j.size <= q.Config().AllBodies()
		a.job.Why = nil
		if fits {
			l.large++
			q.largeBytes += j.size
		} else {
			a.job.Why = reason.New(reason.Backlog, "the large jobs under way have %s of requests together, so it waits until one has ended", size.Format(q.largeBytes))
		}
		q.mu.Unlock()
		if fits {
			return func() {
				q.mu.Lock()
				defer q.mu.Unlock()
				l.large--
				q.largeBytes -= j.size
				close(q.freed)
				q.freed = make(chan struct{})
			}, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// placeholder is the admitter of both runs of a large job.
type placeholder struct {
	attempt *attempt

	mu     sync.Mutex
	ticket ticket.Ticket // of the first request, until the second run has taken it
	turn   *ticket.Turn  // nil during the first run
}

func (p *placeholder) Admit(ask ticket.Ask) (t ticket.Ticket, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.turn == nil {
		if p.ticket == nil {
			p.ticket, err = p.attempt.Admit(ask)
			if err != nil {
				return nil, err
			}
		}
		return nil, reason.New(reason.Backlog, "the request is read again when it has its turn")
	}
	if p.ticket == nil {
		return p.attempt.Admit(ask)
	}
	first := &replayed{Ticket: p.ticket, first: make(chan ticket.Turn, 1)}
	first.first <- *p.turn
	p.ticket = nil
	return first, nil
}

// abandon gives up a place that the second run has not taken.
func (p *placeholder) abandon() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ticket != nil {
		p.ticket.Close(ticket.Result{})
	}
}

// replayed is a ticket whose first turn has already been received from it.
type replayed struct {
	ticket.Ticket
	first chan ticket.Turn
}

func (r *replayed) Turns() <-chan ticket.Turn {
	if len(r.first) > 0 {
		return r.first
	}
	return r.Ticket.Turns()
}
