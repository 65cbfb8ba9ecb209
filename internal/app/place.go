package app

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/library"
	"drayman/internal/serve/sched"
	"drayman/internal/text/size"
)

// place plans a launch of llama-server on the resolver's terms.
func (r *resolver) place(engine install.Build, devices []placement.Device, weights library.Model) (launch.Launch, error) {
	m := r.model
	if err := placement.CheckNumbers(m.GPUs, devices); err != nil {
		return launch.Launch{}, err
	}
	in := plan.Input{
		Binary: engine.Path, Version: engine.Version, Weights: weights.Path, Projector: weights.Projector, Name: m.Name, Kind: m.Kind,
		Context: m.Context, Slots: m.Slots, GPUs: m.GPUs, Args: m.Args, KeepContext: r.declares(),
		ShareCache: !m.SlotsSet, Declared: m.Memory,
	}
	_, chosenByEnv := m.Env["LLAMA_ARG_SPEC_TYPE"]
	in.Speculate = !m.NoSpeculation && !chosenByEnv
	placement.Use(&in, devices)
	if _, renumbered := m.Env["GGML_VK_VISIBLE_DEVICES"]; renumbered {
		in.DeviceIDs = nil // the user has picked the cards, and the engine's names for them have changed
	}
	l, err := r.terms.Plan(in)
	if !r.adapts() && l.MaxContext > l.Context {
		l.MaxContext, l.ContextBound = l.Context, launch.BySetting
	}
	if !r.adapts() && l.Speculation == launch.OptionalDrafts {
		l.Speculation = launch.FixedDrafts
	}
	return l, err
}

// speedsID fingerprints the launch without its context, shared slots and drafts, if those can change from one load to the next.
func (r *resolver) speedsID(contents map[string]string) string {
	if !r.adapts() {
		return ""
	}
	l := *r.launch
	l.Command = plan.Without(plan.Steady(&l), "--ctx-size")
	return l.Fingerprint(contents, r.machine.hardware)
}

// adapts reports whether the model's launch may change from one load to the next.
func (r *resolver) adapts() bool { return r.model.AutoPlaced() && r.model.Expect == "" }

// declares reports whether the model's `memory` stands in for the estimate. It describes the usual launch,
// and not one that has grown or shrunk since.
func (r *resolver) declares() bool {
	return len(r.model.Memory) > 0 && r.terms.Needed == 0 && !r.terms.RanOut
}

// devices returns the GPUs that the engine can use.
func (r *resolver) devices(ctx context.Context, engine install.Build) ([]placement.Device, error) {
	if r.model.GPUs != nil && len(r.model.GPUs) == 0 {
		return nil, nil
	}
	devices, err := r.machine.Devices(ctx, engine)
	if err == nil {
		r.noteDevices(devices)
	}
	if !r.machine.HasGPU() && ctx.Err() == nil {
		return devices, nil // if the engine does not run, its start will say why
	}
	return devices, err
}

// noteDevices drops a launch that was planned for other devices.
func (r *resolver) noteDevices(devices []placement.Device) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(devices, r.gpus) {
		r.launch, r.gpus = nil, devices
	}
}

// findsNoGPU reports whether the model is on a build of llama.cpp that can use no GPU, whatever the machine has.
// It is known once the model has been resolved.
func (r *resolver) findsNoGPU() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.model.UsesLlamaServer() && !slices.ContainsFunc(r.gpus, func(d placement.Device) bool { return !d.Software })
}

// poolBudgets returns the resolver's budget, and the usual one for cards that have been found since.
func (r *resolver) poolBudgets() size.Pools { return overlay(r.machine.usualBudget(), r.budget) }

// currentTerms returns what the model's next launch is to be planned against.
func (r *resolver) currentTerms(files []file) placement.Terms {
	if !r.model.AutoPlaced() {
		return placement.Terms{}
	}
	budget := r.poolBudgets()
	if limit := r.model.MemoryLimit; limit > 0 {
		budget[size.RAM] = min(budget[size.RAM], limit)
	}
	terms := r.needs.Current(fmt.Sprint(version(r.model), files, r.machine.hardware), budget, r.machine.Pools())
	if fit := expectedFit(r.model); fit != nil {
		return terms.Repeating(*fit)
	}
	return terms
}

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

// take subtracts a pinned model's workers from what is left, if they fit in it.
func take(left size.Pools, spec sched.Spec) {
	copies := int64(spec.Replicas)
	if !slices.ContainsFunc(spec.Size.Names(), func(pool string) bool { return spec.Size[pool]*copies > left[pool] }) {
		for pool, bytes := range spec.Size {
			left[pool] -= bytes * copies
		}
	}
}

// leaveRoom holds each pinned model to its share of what the largest other model leaves, since a launch that
// grew beyond that would bar the other for good. left is the budget less the pinned models.
func (s *setup) leaveRoom(ctx context.Context, left size.Pools) {
	spare, copies := maps.Clone(left), int64(0)
	for _, spec := range s.settings.Models {
		if spec.Pinned {
			copies += int64(spec.Replicas)
			continue
		}
		if s.resolvers[spec.Name].model.Pulled { // what lies in the data folder must not change how the file's models run
			continue
		}
		for pool, need := range spec.Size {
			if need <= left[pool] {
				spare[pool] = min(spare[pool], left[pool]-need)
			}
		}
	}
	for _, spec := range s.settings.Models {
		r, source := s.resolvers[spec.Name], s.sources[spec.Name]
		if !spec.Pinned || source.Plan == nil || !r.adapts() {
			continue
		}
		r.budget = size.Pools{}
		for pool, bytes := range spare {
			r.budget[pool] = spec.Size[pool] + bytes/copies
		}
		if plan, err := r.resolve(ctx, false); err == nil {
			source.Plan = plan
			s.sources[spec.Name] = source
		}
	}
}
