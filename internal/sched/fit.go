package sched

import (
	"maps"
	"slices"
	"strings"

	"drayman/internal/reason"
	"drayman/internal/size"
)

// Misfits returns, by name, the models that can never be loaded under these settings, and why.
func Misfits(settings Configure) map[string]*reason.Error {
	s := New()
	settings.apply(s)
	misfits := map[string]*reason.Error{}
	for _, m := range s.ordered {
		if m.never != nil {
			misfits[m.Name] = m.never
		}
	}
	return misfits
}

// resize works out what each model reserves, and which can never fit. Pinned models take their room
// first, in name order; one that does not fit takes none.
func (s *Scheduler) resize() {
	left := maps.Clone(s.budget)
	var pinned []*model
	for _, m := range s.ordered {
		if !m.Pinned {
			continue
		}
		s.fit(m, m.Replicas, left, pinned)
		if m.never == nil {
			pinned = append(pinned, m)
			for range m.Replicas {
				subtract(left, m.need)
			}
		}
	}
	for _, m := range s.ordered {
		if !m.Pinned {
			s.fit(m, 1, left, pinned)
		}
	}
}

// fit sizes a model of which copies workers must fit into left.
func (s *Scheduler) fit(m *model, copies int, left size.Pools, pinned []*model) {
	m.never, m.need = neverFits(m, copies, s.budget, left, pinned), nil
	if m.never != nil {
		s.refuseWaiters(m, m.never)
		retire(m.workers, reason.New(reason.OverBudget, "%s", m.never.Message))
	}
	if m.Size == nil {
		return
	}
	m.cards = without(m.Size.Names(), size.RAM)
	// A measured peak can make a model run alone, but never bars it: it did run, and one leak
	// must not ban it for good.
	m.need = m.Size.Max(nil)
	for pool, peak := range m.peak {
		if room, ok := left[pool]; ok {
			m.need[pool] = max(m.need[pool], min(peak, room/int64(copies)))
		}
	}
}

func neverFits(m *model, copies int, budget, left size.Pools, pinned []*model) *reason.Error {
	for _, p := range pinned {
		if lease := shared(m.exclusive, p.exclusive); lease != "" {
			return reason.New(reason.NeverFits,
				"model %q needs the exclusive lease %q, which the pinned model %q holds for good; unpin it or change `leases`",
				m.Name, lease, p.Name)
		}
	}
	for _, pool := range m.Size.Names() {
		need := m.Size[pool] * int64(copies)
		if need <= left[pool] {
			continue
		}
		if need > budget[pool] {
			return reason.New(reason.NeverFits,
				"model %q needs %s of %s, but the budget is %s; raise `memory`, or use a smaller model or `context`",
				m.Name, size.Format(need), pool, size.Format(budget[pool]))
		}
		var names []string
		for _, p := range pinned {
			if p.need[pool] > 0 {
				names = append(names, p.Name)
			}
		}
		return reason.New(reason.NeverFits,
			"model %q needs %s of %s, but the pinned models (%s) leave %s of the %s budget; raise `memory`, or unpin one",
			m.Name, size.Format(need), pool, strings.Join(names, ", "), size.Format(left[pool]), size.Format(budget[pool]))
	}
	return nil
}

// shared returns a lease that is in both lists, or "".
func shared(a, b []string) string {
	for _, name := range a {
		if slices.Contains(b, name) {
			return name
		}
	}
	return ""
}

func add(to, amount size.Pools) {
	for pool, n := range amount {
		to[pool] += n
	}
}

func subtract(from, amount size.Pools) {
	for pool, n := range amount {
		from[pool] -= n
	}
}

// lack returns how much of need the room does not cover; nil if it covers all.
func lack(need, room size.Pools) size.Pools {
	var short size.Pools
	for pool, n := range need {
		if n > 0 && n > room[pool] {
			if short == nil {
				short = size.Pools{}
			}
			short[pool] = n - room[pool]
		}
	}
	return short
}

// overlap reports whether both amounts draw on some pool.
func overlap(a, b size.Pools) bool {
	for pool, n := range a {
		if n > 0 && b[pool] > 0 {
			return true
		}
	}
	return false
}

func (e Measured) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil || lack(e.Peak, w.size) == nil {
		return
	}
	w.size = w.size.Max(e.Peak)
	if w.version == w.model.Version {
		w.model.peak = w.model.peak.Max(e.Peak)
		s.resize()
	}
}
