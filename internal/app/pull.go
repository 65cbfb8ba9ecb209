package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/launch"
	"drayman/internal/library"
	"drayman/internal/progress"
	"drayman/internal/size"
)

// Pulled is a model on disk. Its JSON form is public.
type Pulled struct {
	library.Model
	Kind launch.Kind `json:"kind"`
	// Memory is what it needs on the CPU with its default context.
	Memory size.Pools `json:"memory_bytes"`
}

// Pull fetches sources, or the sources of configured models by their names, or with neither those of
// all. It goes on after a failure, and returns what it got.
func Pull(ctx context.Context, cfg *config.Config, names []string, reporter progress.Reporter) ([]Pulled, error) {
	if len(names) == 0 {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Models)), func(name string) bool { return cfg.Models[name].Source == "" })
	}
	if len(names) == 0 {
		return nil, errors.New("there is nothing to pull: name a source, as in `drayman pull hf:ORG/REPO`, or give a model a `source` in drayman.yaml")
	}
	lib := library.New(cfg.DataDir, reporter)
	pulled := []Pulled{}
	var failures []error
	for _, name := range names {
		m := cfg.Models[name]
		if m.Source == "" {
			m = config.Model{Source: name}
		}
		p, err := pull(ctx, lib, m)
		if ctx.Err() != nil {
			return pulled, ctx.Err()
		} else if err != nil {
			failures = append(failures, err)
		} else {
			pulled = append(pulled, p)
		}
	}
	return pulled, errors.Join(failures...)
}

func pull(ctx context.Context, lib *library.Library, m config.Model) (Pulled, error) {
	if m.ReadsFolder() {
		return pullFolder(ctx, lib, m.Source)
	}
	files, err := lib.Pull(ctx, m.Source)
	if m.NoProjector {
		files.Projector = ""
	} else if err == nil && m.Projector != "" {
		files.Projector, err = lib.PullProjector(ctx, m.Projector)
	}
	if err != nil {
		return Pulled{}, err
	}
	var l launch.Launch
	if engine, ok := catalog.ForWeights(files.Path); ok {
		l, err = engine.Plan(kit.Worker{Weights: files.Path})
	} else {
		l, err = plan.Plan(plan.Input{Weights: files.Path, Projector: files.Projector, Kind: m.Kind})
	}
	if err != nil {
		return Pulled{}, fmt.Errorf("%s cannot be served: %w", m.Source, err)
	}
	return Pulled{Model: files, Kind: l.Kind, Memory: l.Memory}, nil
}
