package sched

import "slices"

// A divisible request also stands aside for short work of its class on another model of the same device, such as the
// chat that answers a question during indexing. Side by side, each would take several times as long.
//
// The time that it may lose counts against the same allowance as the requests that pass it on its own model.

// asideMargin is how many times its expected run a short request has the device for.
const asideMargin = 2

// passOtherModels has the long requests on the device stand aside for r, which is about to run.
func (s *Scheduler) passOtherModels(r *request) {
	run := r.runTime()
	r.passes, r.passesUntil = nil, s.now.Add(asideMargin*run)
	if run == 0 || r.class.open == r.demand.open {
		return
	}
	for _, w := range s.workers {
		if w.model == r.model || w.state != Serving || !sameDevice(w.model, r.model) {
			continue
		}
		long := w.firstLong(r.class)
		if long == nil || run*shorterBy > long.wholeRun || slices.Contains(r.passes, long.demand) {
			continue
		}
		cost := max(int(float64(long.Size)*float64(asideMargin*run)/float64(long.wholeRun)), leastPassCost)
		if long.passedBy+cost <= long.Size {
			long.passedBy += cost
			r.passes = append(r.passes, long.demand)
		}
	}
}

// firstLong returns the request of the class that may be passed and runs on the worker, or else is the first to wait for it.
func (w *worker) firstLong(c *class) (first *request) {
	for r := range w.requests() {
		if r.class == c && r.mayBePassed() {
			return r
		}
	}
	if l := w.model.lane(c); l != nil {
		for _, q := range l.queues {
			if q.front.mayBePassed() && (first == nil || sooner(q.front, first) < 0) {
				first = q.front
			}
		}
	}
	return first
}

// extendPause keeps the requests that r has passed aside for a moment after its end, for the next call of the same question.
func (s *Scheduler) extendPause(r *request) {
	for _, d := range r.passes {
		d.asideUntil = s.now.Add(thawDelay)
	}
	if r.Size == 0 {
		return
	}
	shared := slices.ContainsFunc(s.workers, func(w *worker) bool { return w.model != r.model && sameDevice(w.model, r.model) })
	if long := r.worker.firstLong(r.class); shared && long != nil && long.resumed && r.isShortBeside(long) {
		r.demand.asideUntil = s.now.Add(thawDelay)
	}
}

// standsAside reports whether r is a long request that has to leave the device to short ones now. A deadline that
// waits for its model ends that.
func (s *Scheduler) standsAside(r *request) bool {
	if !r.mayBePassed() || s.deadlineWaitsFor(r.model, r.class.Priority) {
		return false
	}
	if r.worker == nil && r.passedBy > 0 && !s.reached(r.demand.asideUntil) {
		return true
	}
	for _, w := range s.workers {
		for short := range w.requests() {
			if slices.Contains(short.passes, r.demand) && !w.frozen() && short.runTime()*shorterBy <= r.wholeRun && !s.reached(short.passesUntil) {
				return true
			}
		}
	}
	return false
}
