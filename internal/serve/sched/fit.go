package sched

import (
	"slices"
	"strings"

	"drayman/internal/core/reason"
	"drayman/internal/text/size"
)

// Misfits returns, by name, the models that can never be loaded under these settings, and why.
func Misfits(settings Configure) map[string]*reason.Error {
	s := New()
	settings.apply(s)
	misfits := map[string]*reason.Error{}
	for _, m := range s.ordered {
		if m.cannotFit != nil {
			misfits[m.Name] = m.cannotFit
		}
	}
	return misfits
}

// resize works out what each model reserves, and which can never fit. Pinned models take their room
// first, in name order; one that does not fit takes none.
func (s *Scheduler) resize() {
	left := s.budget.clone()
	var pinned []*model
	for _, m := range s.ordered {
		if !m.Pinned {
			continue
		}
		s.fit(m, m.Replicas, left, pinned)
		if m.cannotFit == nil {
			pinned = append(pinned, m)
			for range m.Replicas {
				left.subtract(m.need)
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
func (s *Scheduler) fit(m *model, copies int, left amount, pinned []*model) {
	m.cannotFit, m.need = neverFits(m, copies, s.budget, left, pinned), nil
	if m.cannotFit != nil {
		s.refuseWaiters(m, m.cannotFit)
		retire(m.workers, reason.New(reason.OverBudget, "%s", m.cannotFit.Message))
	}
	if m.Size == nil {
		return
	}
	m.cards = without(m.Size.Names(), size.RAM)
	// A measured peak can make a model run alone, but never bars it: it did run, and one leak
	// must not ban it for good.
	need := m.Size.Max(nil)
	for _, room := range left {
		if peak, ok := m.peak[room.pool]; ok {
			need[room.pool] = max(need[room.pool], min(peak, room.bytes/int64(copies)))
		}
	}
	m.need = amountOf(need)
	m.outgrown = !amountOf(m.peak).fits(m.need)
}

func neverFits(m *model, copies int, budget, left amount, pinned []*model) *reason.Error {
	for _, p := range pinned {
		if lease := shared(m.exclusive, p.exclusive); lease != "" {
			return reason.New(reason.NeverFits,
				"model %q needs the exclusive lease %q, which is held for good by %s, a pinned model; unpin it or change `leases`",
				m.Name, lease, p.label())
		}
	}
	for _, pool := range m.Size.Names() {
		need := m.Size[pool] * int64(copies)
		if need <= left.in(pool) {
			continue
		}
		if _, exists := budget.pools()[pool]; !exists && pool != size.RAM {
			return reason.New(reason.NeverFits,
				"model %q needs %s of %s, but there is no GPU %s; correct its `gpus` or `memory`, or, if drayman cannot see the card, give %[3]s a budget in `memory`",
				m.Name, size.Format(need), pool, strings.TrimPrefix(pool, "gpu"))
		}
		if need > budget.in(pool) {
			return reason.New(reason.NeverFits,
				"model %q needs %s of %s, but the budget is %s; raise `memory`, or use a smaller model or `context`",
				m.Name, size.Format(need), pool, size.Format(budget.in(pool)))
		}
		var names []string
		for _, p := range pinned {
			if p.need.in(pool) > 0 {
				names = append(names, p.label())
			}
		}
		return reason.New(reason.NeverFits,
			"model %q needs %s of %s, but the pinned models (%s) leave %s of the %s budget; raise `memory`, or unpin one",
			m.Name, size.Format(need), pool, strings.Join(names, ", "), size.Format(left.in(pool)), size.Format(budget.in(pool)))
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

func (e Measured) apply(s *Scheduler) {
	w := s.worker(e.Worker)
	if w == nil || w.dormant() || w.state == Waking {
		return
	}
	if e.Asleep != nil {
		w.setAsleep(amountOf(e.Asleep))
	}
	if amountOf(e.Peak).fits(w.size) {
		return
	}
	w.size = amountOf(w.size.pools().Max(e.Peak))
	w.holds = w.size
	w.setAsleep(w.asleep)
	if w.version == w.model.Version {
		w.model.peak = w.model.peak.Max(e.Peak)
		s.resize()
	}
}
