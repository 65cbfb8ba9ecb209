package sim

import (
	"cmp"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

// fifo models a plain model swapper. It respects the budget, the leases, the
// slots and the queue limit, and makes room by stopping the least recently used
// models once they are idle.
type fifo struct {
	sched.Configure
	grouped bool
	misfits map[string]*reason.Error

	lines      []*line // one for each model
	waiting    map[string]int
	running    map[sched.RequestID]*resident
	residents  []*resident
	lastWorker sched.WorkerID
	actions    []sched.Action
}

type line struct {
	sched.Spec
	waiters []sched.Arrive
}

type resident struct {
	id              sched.WorkerID
	line            *line
	ready, stopping bool
	running         int
	lastRequest     sched.RequestID
}

func (f *fifo) NextTick() time.Time      { return time.Time{} }
func (f *fifo) Protected() time.Duration { return 0 }

func (f *fifo) Step(_ time.Time, event sched.Event) []sched.Action {
	f.actions = f.actions[:0]
	switch e := event.(type) {
	case sched.Configure:
		f.configure(e)
	case sched.Arrive:
		f.admit(e)
	case sched.Ready:
		f.residents[f.find(e.Worker)].ready = true
	case sched.Finish:
		f.running[e.ID].running--
		delete(f.running, e.ID)
	case sched.Exited:
		i := f.find(e.Worker)
		f.residents = slices.Delete(f.residents, i, i+1)
	}
	for f.serveOne() {
	}
	return f.actions
}

func (f *fifo) find(id sched.WorkerID) int {
	return slices.IndexFunc(f.residents, func(r *resident) bool { return r.id == id })
}

func (f *fifo) configure(settings sched.Configure) {
	f.Configure, f.misfits = settings, sched.Misfits(settings)
	f.waiting, f.running = map[string]int{}, map[sched.RequestID]*resident{}
	for _, spec := range settings.Models {
		f.lines = append(f.lines, &line{Spec: spec})
	}
	for _, pinned := range []bool{true, false} {
		for _, l := range f.lines {
			for l.Pinned == pinned && (pinned || l.Hot) && f.misfits[l.Name] == nil && f.copies(l) < l.Replicas && f.fits(l, f.residents) {
				f.start(l)
			}
		}
	}
}

func (f *fifo) admit(a sched.Arrive) {
	l := f.lines[slices.IndexFunc(f.lines, func(l *line) bool { return l.Name == a.Model })]
	if f.misfits[a.Model] != nil || (f.MaxQueue > 0 && f.waiting[a.Class] >= f.MaxQueue && len(l.waiters) > 0) {
		f.actions = append(f.actions, sched.Refuse{ID: a.ID})
		return
	}
	l.waiters = append(l.waiters, a)
	f.waiting[a.Class]++
}

// serveOne gives one waiting request a slot. Otherwise it starts a worker, or
// makes room for one, for the earliest request that has none.
func (f *fifo) serveOne() bool {
	lines := slices.DeleteFunc(slices.Clone(f.lines), func(l *line) bool { return len(l.waiters) == 0 })
	slices.SortFunc(lines, func(a, b *line) int { return cmp.Compare(a.waiters[0].ID, b.waiters[0].ID) })
	if !f.grouped {
		lines = lines[:min(len(lines), 1)]
	}
	if slices.ContainsFunc(lines, f.dispatch) {
		return true
	}
	for _, l := range lines {
		if f.copies(l) < l.Replicas && f.fits(l, f.residents) {
			f.start(l)
		} else if f.copies(l) == 0 {
			f.evictFor(l)
			break
		}
	}
	return false
}

func (f *fifo) dispatch(l *line) bool {
	for name, units := range l.Leases {
		for _, r := range f.residents {
			units += r.running * r.line.Leases[name]
		}
		if lease := f.Leases[name]; !lease.Exclusive && units > lease.Count {
			return false
		}
	}
	for _, r := range f.residents {
		if r.line == l && r.ready && !r.stopping && r.running < plainWidth(l.Spec) {
			a := l.waiters[0]
			l.waiters, f.running[a.ID], r.lastRequest = l.waiters[1:], r, a.ID
			r.running++
			f.waiting[a.Class]--
			f.actions = append(f.actions, sched.Run{ID: a.ID, Worker: r.id})
			return true
		}
	}
	return false
}

func (f *fifo) copies(l *line) int {
	n := 0
	for _, r := range f.residents {
		if r.line == l {
			n++
		}
	}
	return n
}

func (f *fifo) fits(l *line, beside []*resident) bool {
	for pool, n := range l.Size {
		for _, r := range beside {
			n += r.line.Size[pool]
		}
		if l.Size[pool] > 0 && n > f.Budget[pool] {
			return false
		}
	}
	for name := range l.Leases {
		if f.Leases[name].Exclusive && slices.ContainsFunc(beside, func(r *resident) bool { return r.line != l && r.line.Leases[name] > 0 }) {
			return false
		}
	}
	return true
}

func (f *fifo) start(l *line) {
	f.lastWorker++
	f.residents = append(f.residents, &resident{id: f.lastWorker, line: l})
	f.actions = append(f.actions, sched.Start{Worker: f.lastWorker, Model: l.Name})
}

// evictFor stops the idle workers that are in the way, if that is enough.
func (f *fifo) evictFor(l *line) {
	var staying, idle []*resident
	for _, r := range f.residents {
		switch {
		case r.stopping:
		case r.line.Pinned || !r.ready || r.running > 0 || (f.grouped && len(r.line.waiters) > 0):
			staying = append(staying, r)
		default:
			idle = append(idle, r)
		}
	}
	if !f.fits(l, staying) {
		return
	}
	slices.SortStableFunc(idle, func(a, b *resident) int { return cmp.Compare(b.lastRequest, a.lastRequest) })
	for _, r := range idle {
		if with := append(staying, r); f.fits(l, with) {
			staying = with
		} else {
			r.stopping = true
			f.actions = append(f.actions, sched.Stop{Worker: r.id, Why: &reason.Error{Code: reason.Evicted}})
		}
	}
}

// plainWidth returns how many requests a plain queue runs at once. With a
// shared cache, where drayman would choose, it uses llama-server's default.
func plainWidth(spec sched.Spec) int {
	if spec.Shared.Tokens > 0 {
		return min(spec.Slots, 4)
	}
	return spec.Slots
}

func (*fifo) Sharing(time.Time, sched.RequestID) estimate.Sharing { return estimate.Sharing{} }
