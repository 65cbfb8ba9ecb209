package app

import (
	"context"
	"errors"
	"maps"
	"slices"

	"drayman/internal/config"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/host"
	"drayman/internal/launch"
)

// engineAdvice warns of the llama.cpp builds in use that waste this machine.
func engineAdvice(ctx context.Context, cfg *config.Config, machine *machine) []string {
	paths := map[string]bool{}
	for _, m := range cfg.Models {
		if onLlama(m) {
			paths[m.EnginePath] = true
		}
	}
	var advice []string
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		// A missing engine is its models' error.
		if build, err := install.Find(cfg.DataDir, path); err == nil {
			advice = append(advice, describeEngine(ctx, build, machine).Warnings...)
		}
	}
	return advice
}

// Engine is a build of an engine, and what is wrong with it on this machine. Its JSON form is public.
type Engine struct {
	Name string `json:"engine"`
	install.Build
	Warnings []string `json:"warnings"`
}

// otherEngine describes a build of an engine other than llama.cpp.
func otherEngine(name string, b kit.Build) Engine {
	return Engine{Name: name, Build: install.Build{Path: b.Path, Origin: b.Origin, Version: b.Version}, Warnings: []string{}}
}

// ListEngines returns every build at hand. An engine's first is the one in use.
func ListEngines(ctx context.Context, dataDir string) ([]Engine, error) {
	all, err := describeEngines(ctx, install.List(dataDir)...)
	for _, e := range catalog.All {
		for _, b := range e.List(dataDir) {
			all = append(all, otherEngine(e.Name, b))
		}
	}
	return all, err
}

// describeEngines asks each build of llama.cpp what it can do.
func describeEngines(ctx context.Context, builds ...install.Build) ([]Engine, error) {
	machine, err := readMachine(ctx)
	if err != nil {
		return nil, err
	}
	engines := []Engine{}
	for _, build := range builds {
		engines = append(engines, describeEngine(ctx, build, machine))
	}
	return engines, nil
}

func describeEngine(ctx context.Context, build install.Build, machine *machine) Engine {
	probed, err := install.Probe(ctx, build)
	if err != nil {
		return Engine{Name: launch.LlamaCpp, Build: build, Warnings: []string{err.Error()}}
	}
	return Engine{Name: launch.LlamaCpp, Build: probed, Warnings: append([]string{}, install.Advice(probed, host.CPUFlags(), machine.hasGPU())...)}
}

// Install goes on after a failure, and returns what it got. With probe, llama.cpp is asked what it can do.
func Install(ctx context.Context, names []string, o install.Options, probe bool) ([]Engine, error) {
	var engines []Engine
	var failures []error
	for _, name := range names {
		got, err := installOne(ctx, name, o, probe)
		if ctx.Err() != nil {
			return engines, ctx.Err()
		}
		engines, failures = append(engines, got...), append(failures, err)
	}
	return engines, errors.Join(failures...)
}

func installOne(ctx context.Context, name string, o install.Options, probe bool) ([]Engine, error) {
	if engine, ok := catalog.Named(name); ok {
		b, err := engine.Install(ctx, kit.Options{DataDir: o.DataDir, Progress: o.Progress, Log: o.Log})
		if err != nil {
			return nil, err
		}
		return []Engine{otherEngine(name, b)}, nil
	}
	b, err := install.Install(ctx, o)
	if err != nil {
		return nil, err
	} else if !probe {
		return []Engine{{Name: name, Build: b}}, nil
	}
	return describeEngines(ctx, b)
}
