package sched

import (
	"cmp"
	"maps"
	"slices"

	"drayman/internal/core/reason"
)

func (e Configure) apply(s *Scheduler) {
	s.budget, s.capacity = amountOf(e.Budget), amountOf(e.Budget)
	s.leases, s.maxQueue, s.capped = e.Leases, e.MaxQueue, len(e.KeyLimit) > 0
	for _, k := range s.keys {
		k.limit = 0
	}
	for name, limit := range e.KeyLimit {
		s.key(name).limit = limit
	}
	s.takeMemory()
	s.setClasses(e.Classes)

	previous := s.ordered
	s.ordered = nil
	for _, spec := range e.Models {
		s.ordered = append(s.ordered, s.setModel(spec))
	}
	slices.SortFunc(s.ordered, func(a, b *model) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range previous {
		if !slices.Contains(s.ordered, m) {
			s.refuseWaiters(m, reason.New(reason.UnknownModel, "model %q was removed from the configuration", m.Name))
			retire(m.workers, reason.New(reason.Reconfigured, "it was removed from the configuration"))
			m.Version = "" // so that news of its last workers teaches nothing
		}
	}
	// A removed model is remembered while it has workers: if it is put back, they count as its own.
	maps.DeleteFunc(s.models, func(_ string, m *model) bool { return m.removed() && len(m.workers) == 0 })
	s.resize()
}

func (m *model) removed() bool { return m.Version == "" }

// setClasses keeps a removed class, since requests may still belong to it.
func (s *Scheduler) setClasses(classes map[string]Class) {
	for name, settings := range classes {
		c := s.class(name)
		if c == nil {
			c = &class{name: name, waitingByKey: map[*key]int{}}
			s.classes = append(s.classes, c)
		}
		c.Class = settings
	}
	slices.SortFunc(s.classes, func(a, b *class) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.name, b.name))
	})
	slices.SortStableFunc(s.deadlines, func(a, b *request) int { return cmp.Compare(b.class.Priority, a.class.Priority) })
}

func (s *Scheduler) class(name string) *class {
	for _, c := range s.classes {
		if c.name == name {
			return c
		}
	}
	return nil
}

func (s *Scheduler) key(name string) *key {
	if s.keys[name] == nil {
		s.keys[name] = &key{name: name}
	}
	return s.keys[name]
}

func (s *Scheduler) setModel(spec Spec) *model {
	m := s.models[spec.Name]
	if m == nil {
		m = &model{}
		s.models[spec.Name] = m
	}
	if m.Version == spec.Version {
		spec.Load, spec.LoadGuess = m.Load, m.LoadGuess
		if spec.Size == nil {
			spec.Size = m.Size
		} else if spec.Refitted && !maps.Equal(spec.Size, m.Size) {
			m.peak = nil // it was another launch's
		}
	} else {
		retire(m.workers, reason.New(reason.Reconfigured, "its configuration changed"))
		*m = model{workers: m.workers, lanes: m.lanes, demands: m.demands, interruptions: m.interruptions, loads: m.loads, meanRun: firstRunGuess}
		m.peak = spec.Peak
	}
	m.Spec = spec

	m.exclusive, m.counted = nil, map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(spec.Leases)) {
		if s.leases[name].Exclusive {
			m.exclusive = append(m.exclusive, name)
		} else {
			m.counted[name] = spec.Leases[name]
		}
	}
	kept := 0
	for _, w := range m.workers {
		switch {
		case !w.staying():
		case !slices.Equal(w.exclusive, m.exclusive):
			w.retire = reason.New(reason.Reconfigured, "its exclusive leases changed")
		case kept == spec.Replicas:
			w.retire = reason.New(reason.Reconfigured, "`replicas` is now %d", spec.Replicas)
		default:
			kept++
		}
	}
	return m
}

func retire(workers []*worker, why *reason.Error) {
	for _, w := range workers {
		if w.staying() {
			w.retire = why
		}
	}
}

func (e Unload) apply(s *Scheduler) {
	if m := s.models[e.Model]; m != nil {
		m.keepUnloaded = true
		retire(m.workers, reason.New(reason.Unloaded, "it was unloaded on request"))
	}
}

func (Shutdown) apply(s *Scheduler) {
	s.closing = true
	for _, m := range s.ordered {
		s.refuseWaiters(m, shuttingDown())
	}
	retire(s.workers, shuttingDown())
}

func shuttingDown() *reason.Error {
	err := reason.New(reason.ShuttingDown, "drayman is shutting down")
	err.RetryAfter = shortestRetry
	return err
}
