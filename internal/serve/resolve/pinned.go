package resolve

import (
	"context"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

// pinnedFirst returns the names in the order in which the scheduler gives out room.
func pinnedFirst(models map[string]config.Model) []string {
	var pinned, others []string
	for _, name := range slices.Sorted(maps.Keys(models)) {
		if models[name].Pinned {
			pinned = append(pinned, name)
		} else {
			others = append(others, name)
		}
	}
	return append(pinned, others...)
}

// reserve subtracts the memory of a pinned model's workers from what is left, if they fit in it.
func reserve(left size.Pools, spec sched.Spec) {
	copies := int64(spec.Replicas)
	if !slices.ContainsFunc(spec.Size.Names(), func(pool string) bool { return spec.Size[pool]*copies > left[pool] }) {
		for pool, bytes := range spec.Size {
			left[pool] -= bytes * copies
		}
	}
}

// capPinned limits how far each pinned model may grow, so that the largest other model still fits beside them. Otherwise
// that model could never be loaded again. left is the budget less the pinned models.
func (s *Setup) capPinned(ctx context.Context, left size.Pools) {
	spare, copies := maps.Clone(left), int64(0)
	for _, spec := range s.Settings.Models {
		if spec.Pinned {
			copies += int64(spec.Replicas)
			continue
		}
		if s.Resolvers[spec.Name].model.Pulled { // pulling a model must not change how the configured ones run
			continue
		}
		for pool, need := range spec.Size {
			if need <= left[pool] {
				spare[pool] = min(spare[pool], left[pool]-need)
			}
		}
	}
	for _, spec := range s.Settings.Models {
		r, source := s.Resolvers[spec.Name], s.Sources[spec.Name]
		if !spec.Pinned || source.Plan == nil || !r.canRefit() {
			continue
		}
		r.budget = size.Pools{}
		for pool, bytes := range spare {
			r.budget[pool] = spec.Size[pool] + bytes/copies
		}
		if plan, err := r.Plan(ctx); err == nil {
			source.Plan = plan
			s.Sources[spec.Name] = source
		}
	}
}
