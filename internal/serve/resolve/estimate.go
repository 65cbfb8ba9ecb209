package resolve

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/library"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/hardware"
	"drayman/internal/text/size"
)

// minModelsPerGoroutine is the fewest models that are worth a goroutine of their own.
const minModelsPerGoroutine = 8

// EstimateIdle says how the named models would run if nothing else used the cards.
func EstimateIdle(ctx context.Context, cfg *config.Config, names []string) (map[string]models.Estimate, error) {
	machine, err := hardware.Read(ctx)
	if err != nil {
		return nil, err
	}
	machine.FindDevices(ctx, relevantTo(cfg, names))
	everything := size.Pools{}
	for name, pool := range machine.Pools() {
		everything[name] = pool.Total
	}
	machine.Discount(everything)
	return estimateOn(ctx, machine, cfg, names)
}

// EstimateNow returns an estimator of how models would run beside the other programs that use the cards now.
func EstimateNow(status hardware.StatusFunc) datadir.Estimator {
	return func(ctx context.Context, cfg *config.Config, names []string) (map[string]models.Estimate, error) {
		machine, err := hardware.Read(ctx)
		if err != nil {
			return nil, err
		}
		machine.DiscountServer(ctx, relevantTo(cfg, names), status)
		return estimateOn(ctx, machine, cfg, names)
	}
}

func estimateOn(ctx context.Context, machine *hardware.Machine, cfg *config.Config, names []string) (map[string]models.Estimate, error) {
	estimates := map[string]models.Estimate{}
	var mu sync.Mutex
	var planners sync.WaitGroup
	for some := range slices.Chunk(names, max(minModelsPerGoroutine, len(names)/runtime.GOMAXPROCS(0)+1)) {
		planners.Go(func() {
			s := Env{Machine: machine, Library: library.New(cfg.DataDir, nil)}.Resolve(ctx, relevantTo(cfg, some))
			for _, name := range some {
				e := s.estimate(ctx, name)
				mu.Lock()
				estimates[name] = e
				mu.Unlock()
			}
		})
	}
	planners.Wait()
	return estimates, ctx.Err()
}

// relevantTo returns the configuration with only the named models, and those that change how they are planned: a pinned
// model takes room from the others, and is itself limited to what the file's other models leave.
func relevantTo(cfg *config.Config, names []string) *config.Config {
	anyPinned := slices.ContainsFunc(names, func(name string) bool { return cfg.Models[name].Pinned })
	some := *cfg
	some.Models = maps.Clone(cfg.Models)
	maps.DeleteFunc(some.Models, func(name string, m config.Model) bool {
		return !slices.Contains(names, name) && !m.Pinned && (m.Pulled || !anyPinned)
	})
	return &some
}

func (s Setup) estimate(ctx context.Context, name string) models.Estimate {
	r, problem := s.Resolvers[name], s.Errors[name]
	var l launch.Launch
	if planned := s.Sources[name].Plan; planned != nil {
		l = *planned.Launch
	} else if r.model.Source != "" {
		var err error
		l, err = r.planWithoutEngine(ctx)
		if problem == nil {
			problem = err
		}
	}
	e := models.Estimate{
		Kind: l.Kind, Architecture: l.About.Architecture, Quantization: l.About.Quantization,
		Context: l.Context, MaxContext: l.Window(), Memory: l.Memory, Placement: l.Placement,
	}
	for _, pool := range l.Memory.Names() {
		if problem == nil && l.Memory[pool] > r.poolBudgets()[pool] && !r.model.Pinned {
			problem = reason.New(reason.NeverFits, "it needs %s of %s, and can have %s", size.Format(l.Memory[pool]), pool, size.Format(r.poolBudgets()[pool]))
		}
	}
	switch why, _ := errors.AsType[*reason.Error](problem); {
	case why != nil && why.Code == reason.NeverFits:
		e.Fit, e.Problem = models.NoFit, why.Message
	case problem != nil:
		e.Problem = problem.Error()
	case len(l.Memory) > 0:
		e.Fit = fitOf(l)
	}
	return e
}

// planWithoutEngine plans a model whose engine is not installed yet, on the cards that the host reports.
func (r *Resolver) planWithoutEngine(ctx context.Context) (launch.Launch, error) {
	if r.model.ReadsFolder() {
		folder, _, err := r.library.LookupFolder(r.model.Source)
		if err != nil {
			return launch.Launch{}, err
		}
		return datadir.Examine(r.model, folder)
	}
	weights, err := r.weights(ctx, false)
	if errors.Is(err, errNotPulled) {
		return launch.Launch{}, fmt.Errorf("some of its files are missing or damaged; run `drayman pull %s`", r.model.Name)
	} else if err != nil {
		return launch.Launch{}, err
	}
	if !r.model.UsesLlamaServer() {
		return datadir.Examine(r.model, weights)
	}
	r.terms = r.currentTerms(nil)
	l, err := r.place(install.Build{}, r.machine.HostDevices(), weights)
	if err != nil {
		return l, err
	}
	return *r.applySettings(l), nil
}

func fitOf(l launch.Launch) models.Fit {
	if l.Placement == "" { // only llama.cpp reports a placement, so go by the memory pools
		if slices.Equal(l.Memory.Names(), []string{size.RAM}) {
			return models.OnCPU
		}
		return models.OnGPU
	}
	switch onGPU, onCPU := plan.Processors(l.Placement); {
	case onGPU && onCPU:
		return models.Split
	case onGPU:
		return models.OnGPU
	}
	return models.OnCPU
}
