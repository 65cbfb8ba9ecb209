// Package builds lists, installs and upgrades the builds of all engines, and knows which of them a configuration needs.
package builds

import (
	"context"
	"errors"

	"drayman/internal/core/launch"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp/install"
)

// Engine is a build of an engine, and what is wrong with it on this machine. Its JSON form is public.
type Engine struct {
	Name string `json:"engine"`
	install.Build
	Warnings []string `json:"warnings"`
}

// otherEngine describes a build of an engine other than llama.cpp and whisper.cpp.
func otherEngine(name string, b kit.Build, current bool) Engine {
	e := Engine{Name: name, Build: install.Build{Path: b.Path, Origin: b.Origin, Version: b.Version}, Warnings: []string{}}
	if current {
		e.Role = install.RoleCurrent
	}
	return e
}

// describe asks a build what it can do.
func describe(ctx context.Context, name string, build install.Build) Engine {
	probed, err := install.Probe(ctx, build)
	if err != nil {
		return Engine{Name: name, Build: build, Warnings: []string{err.Error()}}
	}
	return Engine{Name: name, Build: probed, Warnings: append([]string{}, install.Advice(probed)...)}
}

func describeProject(ctx context.Context, p *install.Project, dataDir string) []Engine {
	engines := []Engine{}
	for _, b := range p.List(dataDir) {
		engines = append(engines, describe(ctx, p.Name, b))
	}
	return engines
}

// List returns every installed build. The first of each engine is the one in use.
func List(ctx context.Context, dataDir string) []Engine {
	all := describeProject(ctx, install.Llama, dataDir)
	for _, e := range catalog.KitSpecs {
		if p := install.Named(e.Name); p != nil {
			all = append(all, describeProject(ctx, p, dataDir)...)
			continue
		}
		for i, b := range e.List(dataDir) {
			all = append(all, otherEngine(e.Name, b, i == 0))
		}
	}
	return all
}

// Install installs the named engines, and returns those that succeeded. With probe, it asks each build what it can do.
func Install(ctx context.Context, names []string, o install.Options, probe bool) ([]Engine, error) {
	return eachEngine(ctx, names, func(name string) ([]Engine, error) {
		p := install.Named(name)
		if p == nil {
			engine, _ := catalog.KitSpec(name) // the command line allows no other
			b, err := engine.Install(ctx, kit.Options{DataDir: o.DataDir, Progress: o.Progress, Log: o.Log})
			return []Engine{otherEngine(name, b, true)}, err
		}
		b, err := p.Install(ctx, o)
		if err != nil || !probe {
			return []Engine{{Name: name, Build: b}}, err
		}
		return []Engine{describe(ctx, name, b)}, nil
	})
}

// Upgrade moves engines to their newest builds, or back to their previous ones, and returns all of their builds.
func Upgrade(ctx context.Context, names []string, o install.Options, back bool) ([]Engine, error) {
	if len(names) == 0 {
		names = []string{launch.LlamaCpp}
		if !back && len(install.Whisper.List(o.DataDir)) > 0 {
			names = append(names, launch.Whisper)
		}
	}
	return eachEngine(ctx, names, func(name string) ([]Engine, error) {
		p := install.Named(name)
		move := p.Upgrade
		if back {
			move = p.Back
		}
		if _, err := move(ctx, o); err != nil {
			return nil, err
		}
		return describeProject(ctx, p, o.DataDir), nil
	})
}

// eachEngine calls do for each name, carries on after failures, and returns all results and all errors.
func eachEngine(ctx context.Context, names []string, do func(name string) ([]Engine, error)) ([]Engine, error) {
	var engines []Engine
	var failures []error
	for _, name := range names {
		got, err := do(name)
		switch {
		case ctx.Err() != nil:
			return engines, ctx.Err()
		case err != nil:
			failures = append(failures, err)
		default:
			engines = append(engines, got...)
		}
	}
	return engines, errors.Join(failures...)
}
