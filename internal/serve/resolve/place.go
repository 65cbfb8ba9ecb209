package resolve

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/library"
	"drayman/internal/text/size"
)

// place plans a launch of llama-server within r.terms.
func (r *Resolver) place(engine install.Build, devices []placement.Device, weights library.Model) (launch.Launch, error) {
	m := r.model
	if err := placement.CheckNumbers(m.GPUs, devices); err != nil {
		return launch.Launch{}, err
	}
	in := plan.Input{
		Binary: engine.Path, Version: engine.Version, Weights: weights.Path, Projector: weights.Projector, Name: m.Name, Kind: m.Kind,
		Context: m.Context, Slots: m.Slots, GPUs: m.GPUs, Args: m.Args, KeepContext: r.usesDeclaredMemory(),
		ShareCache: !m.SlotsSet, Declared: m.Memory,
	}
	_, chosenByEnv := m.Env["LLAMA_ARG_SPEC_TYPE"]
	in.Speculate = !m.NoSpeculation && !chosenByEnv
	placement.Use(&in, devices)
	if _, renumbered := m.Env["GGML_VK_VISIBLE_DEVICES"]; renumbered {
		in.DeviceIDs = nil // the user has picked the cards, and the engine's names for them have changed
	}
	l, err := r.terms.Plan(in)
	if !r.canRefit() && l.MaxContext > l.Context {
		l.MaxContext, l.ContextBound = l.Context, launch.BySetting
	}
	if !r.canRefit() && l.Speculation == launch.OptionalDrafts {
		l.Speculation = launch.FixedDrafts
	}
	return l, err
}

// canRefit reports whether the model's context and placement may change from one load to the next.
func (r *Resolver) canRefit() bool { return r.model.AutoPlaced() && r.model.Expect == "" }

// usesDeclaredMemory reports whether the model's `memory` replaces the estimate. That setting describes the usual
// launch, so it does not apply to one that has since grown or shrunk.
func (r *Resolver) usesDeclaredMemory() bool {
	return len(r.model.Memory) > 0 && r.terms.Needed == 0 && !r.terms.RanOut
}

// devices returns the GPUs that the engine can use.
func (r *Resolver) devices(ctx context.Context, engine install.Build) ([]placement.Device, error) {
	if r.model.GPUs != nil && len(r.model.GPUs) == 0 {
		return nil, nil
	}
	devices, err := r.machine.Devices(ctx, engine)
	if err == nil {
		r.setDevices(devices)
	}
	if !r.machine.HasGPU() && ctx.Err() == nil {
		return devices, nil // a broken engine is reported when it is started
	}
	return devices, err
}

// setDevices records the engine's devices, and drops a launch that was planned for other ones.
func (r *Resolver) setDevices(devices []placement.Device) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(devices, r.gpus) {
		r.launch, r.gpus = nil, devices
	}
}

// findsNoGPU reports whether the model is on a build of llama.cpp that can use no GPU, whatever the machine has.
// It is known once the model has been resolved.
func (r *Resolver) findsNoGPU() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.model.UsesLlamaServer() && !slices.ContainsFunc(r.gpus, func(d placement.Device) bool { return !d.Software })
}

// poolBudgets returns the resolver's budget, and the usual one for cards that have been found since.
func (r *Resolver) poolBudgets() size.Pools { return overlay(r.machine.DefaultBudget(), r.budget) }

// currentTerms returns what the model's next launch is to be planned against.
func (r *Resolver) currentTerms(files []file) placement.Terms {
	if !r.model.AutoPlaced() {
		return placement.Terms{}
	}
	budget := r.poolBudgets()
	if limit := r.model.MemoryLimit; limit > 0 {
		budget[size.RAM] = min(budget[size.RAM], limit)
	}
	terms := r.needs.Current(fmt.Sprint(version(r.model), files, r.machine.Signature), budget, r.machine.Pools())
	if fit := expectedFit(r.model); fit != nil {
		return terms.Repeating(*fit)
	}
	return terms
}

// expectedFit returns what the launch in the model's `expect` was fitted to, or nil. A change in the free memory
// would otherwise give another launch, and so count as drift.
func expectedFit(m config.Model) *launch.Fit {
	if m.Expect == "" {
		return nil
	}
	expected, err := receipt.Read(m.Expect)
	if err != nil {
		return nil // Env.Verify reports what is wrong
	}
	return cmp.Or(expected.Subject.Fit, &launch.Fit{})
}
