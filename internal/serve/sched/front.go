package sched

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"drayman/internal/core/reason"
)

// Running yields the requests that have a slot.
func (s *Scheduler) Running() iter.Seq[RequestID] {
	return func(yield func(RequestID) bool) {
		for _, w := range s.workers {
			for r := range w.requests() {
				if !yield(r.ID) {
					return
				}
			}
		}
	}
}

// Front is View with the running requests and only so many waiting ones, the next to start first.
// Its cost does not grow with the length of the queues.
func (s *Scheduler) Front(now time.Time, most int) View {
	v := s.Machine(now)
	for id := range s.Running() {
		v.Requests = append(v.Requests, s.viewRunning(s.requests[id]))
	}
	waiters := s.viewWaiters(most)
	slices.SortFunc(waiters, func(a, b RequestView) int { return cmp.Or(cmp.Compare(a.Starts, b.Starts), cmp.Compare(a.ID, b.ID)) })
	v.Requests = append(v.Requests, waiters[:min(most, len(waiters))]...)
	return v
}

// Outlook is View for one request, and zero for one that has ended. It only adds up those in front of it.
func (s *Scheduler) Outlook(now time.Time, id RequestID) RequestView {
	s.setClock(now)
	r := s.requests[id]
	if r == nil {
		return RequestView{}
	} else if r.worker != nil {
		return s.viewRunning(r)
	}
	place, own := 0, time.Duration(0)
	for ahead := r.queue.front; ahead != r; ahead = ahead.next {
		place, own = place+1, own+ahead.runTime()
	}
	return s.viewWaiter(r, place, own, s.viewQueue(r.queue))
}

// viewWaiters describes at most so many from the front of each queue.
func (s *Scheduler) viewWaiters(most int) (views []RequestView) {
	for _, m := range s.models {
		for _, l := range m.lanes {
			for _, q := range l.queues {
				common, own := s.viewQueue(q), time.Duration(0)
				for r, place := q.front, 0; r != nil && place < most; r, place = r.next, place+1 {
					views, own = append(views, s.viewWaiter(r, place, own, common)), own+r.runTime()
				}
			}
		}
	}
	return views
}

// queueView is what the waiters of one queue have in common.
type queueView struct {
	loaded time.Duration // the wait for a worker
	guess  bool
	why    *reason.Error
}

func (s *Scheduler) viewQueue(q *queue) queueView {
	return queueView{loaded: s.untilLoaded(q.front), guess: s.waitIsGuess(q.front), why: s.explain(q.lane, q.key)}
}

// viewWaiter takes the request's place in its queue, and the work in front of it there.
func (s *Scheduler) viewWaiter(r *request, place int, own time.Duration, q queueView) RequestView {
	v := s.viewRequest(r, q.loaded+s.untilSlot(r, own+s.othersAhead(r, place)), q.why)
	v.Guess = v.Guess || q.guess
	return v
}
