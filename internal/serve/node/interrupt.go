package node

import (
	"time"

	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/sched"
)

func (n *Node) interrupt(a sched.Interrupt) {
	p := n.tickets[a.ID]
	p.evicting = a.Evict
	if p.replica != nil {
		p.replica.letYield(p.id, true)
	}
	select {
	case p.interrupt <- ticket.Interruption{Evict: a.Evict}:
	default: // its carrier has not looked at the last one, which says the same
	}
}

func (p *request) Hold() {
	p.node.post(func() {
		if p.replica != nil {
			p.replica.letYield(p.id, false)
		}
		p.node.step(sched.Hold{ID: p.id})
	})
}

func (p *request) Report(progress ticket.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.progress = progress
}

func (p *request) Yield(progress ticket.Progress) {
	n := p.node
	if !progress.Resumable {
		progress = ticket.Progress{}
	}
	p.Report(progress)
	err := n.call(func() {
		r, before := p.replica, p.kept
		if r == nil {
			return
		}
		p.replica, p.kept = nil, progress
		r.midBatch = progress.Prompt < 1
		r.letYield(p.id, false)
		why := slotWanted
		if p.evicting || r.stage != serving {
			why = memoryWanted
		}
		n.notifyRequest(p, activity.Request{Change: activity.Interrupted, Why: why, Lost: !progress.Resumable})
		left := sched.Left{Expected: p.ask.Exclusive}
		if p.ask.Exclusive == 0 {
			left = p.left(r, progress)
		}
		n.step(sched.Yield{
			ID: p.id, Advanced: progress.Prompt > before.Prompt || progress.Output > before.Output,
			Left: left.Expected, Longest: left.Longest, Spread: left.Spread,
		})
	})
	if err != nil {
		p.deliver(ticket.Turn{Err: errStopped})
	}
}

// left is how much longer a request needs that has come so far.
func (p *request) left(r *replica, progress ticket.Progress) sched.Left {
	done := r.record.Until(p.work, p.kept.Prompt, p.kept.Output, progress.Output)
	return sched.LeftOf(r.record.Left(p.work, progress.Prompt, progress.Output), done)
}

// refreshETAs tells the scheduler how far the running requests have really come.
func (n *Node) refreshETAs() {
	n.refreshedAt = time.Now()
	left := map[sched.RequestID]sched.Left{}
	for id := range n.sched.Running() {
		p := n.tickets[id]
		if p.replica == nil {
			continue
		}
		p.mu.Lock()
		progress := p.progress
		p.mu.Unlock()
		// Within a prefill batch nothing is reported, and the clock is the better guide.
		if progress.Output > 0 && p.ask.Exclusive == 0 {
			left[id] = p.left(p.replica, progress)
		}
	}
	n.step(sched.Progress{Left: left})
}
