package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"

	"drayman/internal/admin"
	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/library"
	"drayman/internal/serve/datadir"
	"drayman/internal/serve/job"
	"drayman/internal/serve/statedir"
	"drayman/internal/store"
	"drayman/internal/text/size"
)

// plannedTogether is the fewest models that are worth a goroutine of their own.
const plannedTogether = 8

// Models returns the manager of a configuration's data folder, for a command.
func Models(cfg *config.Config) *datadir.Service {
	service := newService(func() *config.Config { return cfg })
	service.Paths = true
	return service
}

func newService(current func() *config.Config) *datadir.Service {
	return &datadir.Service{
		Config:  current,
		Serving: func() bool { return statedir.Serving(current().StateDir) },
		Plan: func(ctx context.Context, cfg *config.Config, names []string) (map[string]models.Estimate, error) {
			return estimateModels(ctx, cfg, names, true)
		},
		Dial: func(stateDir string) datadir.Server {
			server, _ := admin.ConnectLocal(stateDir) // without a socket, its first call fails
			return server
		},
		Jobs: func(ctx context.Context, stateDir string) (map[string]int, error) {
			if cfg := current(); cfg.Store.URL != "" && stateDir == cfg.StateDir {
				db, err := statedir.StorageOf(cfg).Open(ctx)
				if err != nil {
					return nil, err
				}
				defer db.Close()
				return job.Unfinished(ctx, db)
			}
			if !statedir.HasDB(stateDir) {
				return nil, nil
			}
			db, err := store.ReadOnly(ctx, stateDir)
			if err != nil {
				return nil, err
			}
			defer db.Close()
			return job.Unfinished(ctx, db)
		},
	}
}

// estimateModels plans the named models as `check` does. With idle, it takes the cards for empty.
func estimateModels(ctx context.Context, cfg *config.Config, names []string, idle bool) (map[string]models.Estimate, error) {
	machine, err := readMachine(ctx)
	if err != nil {
		return nil, err
	}
	if idle {
		machine.findDevices(ctx, bearingOn(cfg, names))
		everything := size.Pools{}
		for name, pool := range machine.Pools() {
			everything[name] = pool.Total
		}
		machine.Discount(everything)
	} else {
		machine.discountServer(ctx, bearingOn(cfg, names))
	}
	estimates := map[string]models.Estimate{}
	var mu sync.Mutex
	var planners sync.WaitGroup
	for some := range slices.Chunk(names, max(plannedTogether, len(names)/runtime.GOMAXPROCS(0)+1)) {
		planners.Go(func() {
			s := newSetup(ctx, bearingOn(cfg, some), machine, library.New(cfg.DataDir, nil), nil)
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

// bearingOn returns the configuration with only the named models, and those that change how they are planned.
// A pinned model takes room from the others, and is itself held to what the file's other models leave.
func bearingOn(cfg *config.Config, names []string) *config.Config {
	anyPinned := slices.ContainsFunc(names, func(name string) bool { return cfg.Models[name].Pinned })
	some := *cfg
	some.Models = maps.Clone(cfg.Models)
	maps.DeleteFunc(some.Models, func(name string, m config.Model) bool {
		return !slices.Contains(names, name) && !m.Pinned && (m.Pulled || !anyPinned)
	})
	return &some
}

func (s setup) estimate(ctx context.Context, name string) models.Estimate {
	r, problem := s.resolvers[name], s.errors[name]
	var l launch.Launch
	if planned := s.sources[name].Plan; planned != nil {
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

// planWithoutEngine is for a model whose engine is not installed yet. It offers the cards that the host can see.
func (r *resolver) planWithoutEngine(ctx context.Context) (launch.Launch, error) {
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
	return *r.withSettings(l), nil
}

func fitOf(l launch.Launch) models.Fit {
	if l.Placement == "" { // it is not llama.cpp's, so only its memory tells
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
