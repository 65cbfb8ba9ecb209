package job

import (
	"maps"
	"slices"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// status returns what this node publishes to the others.
func (m *fleetDispatcher) status() nodeStatus {
	s := nodeStatus{Version: nodeStatusVersion, Models: maps.Clone(m.offers), Closed: m.closedToWork(), Outages: map[string]*reason.Error{}}
	classes, now, top := m.Config().Classes, time.Now(), noWork
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, l := range m.backlogs {
		o, known := s.Models[key.model]
		if known && l.active > 0 {
			o.Claimed = true
			s.Models[key.model] = o
		}
		if down := m.outageOf(key); down != nil && l.active > 0 {
			s.Outages[key.model] = down.why
		}
		if l.active > 0 || l.waiting > 0 && o.Loaded {
			top = max(top, classes[key.class].Priority)
		}
	}
	// A pause between two jobs is no reason to turn to another model.
	if top >= m.top || now.Sub(m.worked) > time.Second/2 {
		m.top, m.worked = top, now
	}
	s.Top = m.top
	maps.DeleteFunc(m.avoided, func(_ string, until time.Time) bool { return now.After(until) })
	for model := range m.avoided {
		if o, known := s.Models[model]; known && o.Trouble == "" {
			o.Trouble = reason.BackingOff
			s.Models[model] = o
		}
	}
	return s
}

// isNodeFault reports whether a failure says something about this node rather than about the job.
func isNodeFault(code reason.Code) bool {
	return isPermanent(code) || slices.Contains([]reason.Code{
		reason.Quarantined, reason.BackingOff, reason.MemoryTaken, reason.LoadFailed, reason.LoadTimeout, reason.OutOfMemory,
	}, code)
}

func (m *fleetDispatcher) handOff(j Job, f *engine.Refusal) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !isNodeFault(f.Reason.Code) || !betterElsewhere(m.peers, j.Model, f.Reason.Code) {
		return false
	}
	m.avoided[j.Model] = time.Now().Add(max(f.Reason.RetryAfter, 5*retryPause))
	return true
}
