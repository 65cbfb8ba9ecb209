package sched

import "drayman/internal/core/reason"

// Outgrow says that a running request needs a larger launch than its worker's. It leaves its slot, and waits
// for a worker that is started later. The next Check is to find that launch.
type Outgrow struct{ ID RequestID }

func (e Outgrow) apply(s *Scheduler) {
	r := s.requests[e.ID]
	if r == nil || r.worker == nil {
		return
	}
	r.outgrew, r.model.check.passed = s.lastWorker, false
	s.release(r)
	if why := s.modelRefusal(r.model); why != nil {
		s.refuse(r, why)
		return
	}
	s.enqueue(r)
}

// replaceOutgrown retires the workers that are too small for the lane's first waiter. That is a swap like any
// other, so it waits while a higher class uses them, and then returns why. A retired worker finishes what it runs,
// but for work of a lower class than those who wait for the model, which is interrupted.
func (p *planner) replaceOutgrown(l *lane) (why wait) {
	r := l.first
	if r.outgrew == 0 {
		return wait{}
	}
	for _, w := range l.model.workers {
		if w.id > r.outgrew || !w.staying() {
			continue
		}
		switch by := p.outranked(r); {
		case by != nil:
			return wait{code: reason.Outranked, model: by}
		case p.importance(w) > p.rank(r.demand):
			return wait{code: reason.Outranked, model: w.model}
		case !p.reachedOrTickAt(p.nextIdleGap(w, r)):
			return wait{code: reason.AwaitingLull, workers: []*worker{w}}
		case p.deferToDeadline(start{request: r, load: true, victims: []*worker{w}}):
			return wait{code: reason.DeadlineFirst}
		}
		w.retire = reason.New(reason.Reconfigured, "a request needs another launch")
		p.retired = true
		if w.dormant() {
			p.tickNow() // so that stopUnneeded sees it
		} else if w.running == 0 && !w.changing() {
			p.stop(w, w.retire)
		}
	}
	return wait{}
}
