package node

import (
	"drayman/internal/estimate"
	"drayman/internal/reason"
)

// Seed teaches a model's launch the timings of a measurement.
func (n *Node) Seed(name string, samples []estimate.Sample) (err error) {
	if failed := n.withModel(name, func(m *model) {
		if m.plan == nil {
			err = reason.New(reason.Conflict, "model %q has changed since it was measured", name)
			return
		}
		m.record.Seed(samples)
		n.keep(m.plan, m.record)
	}); failed != nil {
		return failed
	}
	return err
}
