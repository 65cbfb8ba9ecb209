package resolve

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/pyserver"
	"drayman/internal/model/library"
	"drayman/internal/text/size"
)

// findFolder is findWeights for an engine that reads a transformers folder.
func (r *Resolver) findFolder(ctx context.Context, fetch bool) ([]file, func() (launch.Launch, error), error) {
	m := r.model
	server, _ := catalog.Server(m.Engine) // the configuration allows no other
	cards, err := r.cards()
	if err != nil {
		return nil, nil, err
	}
	in := pyserver.Input{
		Name: m.Name, Kind: m.Kind, Args: m.Args, Context: m.Context, Slots: m.Slots, SlotsSet: m.SlotsSet,
		Cards: cards, UseAll: m.GPUs != nil, Fill: m.Memory, NeverSleeps: m.NeverSleeps,
	}
	in.Build, err = r.findServer(ctx, server, in, fetch)
	if err != nil {
		return nil, nil, err
	}
	folder, err := lookupOrFetch(ctx, m.Source, fetch, r.library.LookupFolder, r.library.GetFolder)
	if err != nil {
		return nil, nil, err
	}
	files, err := statFiles(append([]library.File{{Path: in.Build.Program}}, folder.Files...))
	return files, func() (l launch.Launch, err error) {
		in.Model, err = pyserver.ReadModel(folder)
		if err != nil {
			return l, err
		}
		in.Budget = r.terms.Budget
		return server.Plan(in)
	}, err
}

// findServer returns the model's build, which a server installs if there is none. It refuses a model that could
// not run before anything is downloaded.
func (r *Resolver) findServer(ctx context.Context, server *pyserver.Server, in pyserver.Input, fetch bool) (pyserver.Build, error) {
	build, err := server.Installer().Find(r.dataDir, r.model.EnginePath)
	_, missing := errors.AsType[*kit.MissingError](err)
	if err == nil {
		in.Build = server.BuildAt(build.Path)
	} else if !missing {
		return in.Build, err
	}
	if refusal := server.Check(in); refusal != nil || !missing {
		return in.Build, refusal
	}
	if !fetch {
		return in.Build, notInstalled{err}
	}
	if r.engines != nil {
		build, err = server.Installer().Install(ctx, kit.Options{DataDir: r.dataDir, Progress: r.digests.Progress})
	}
	return server.BuildAt(build.Path), err
}

// cards returns the cards that the model's `gpus` names, or else all of them.
func (r *Resolver) cards() (cards []pyserver.Card, err error) {
	named := r.model.GPUs
	for _, gpu := range r.machine.Cards {
		card := pyserver.Card{Index: gpu.Index, Pool: size.GPU(gpu.Index), Total: gpu.Total}
		if gpu.Unified {
			card.Pool, card.Total = size.RAM, r.machine.Pools()[size.RAM].Total
		}
		if named == nil || slices.Contains(named, gpu.Index) {
			cards = append(cards, card)
		}
	}
	if len(cards) < len(named) {
		return nil, fmt.Errorf("this machine lacks one of the cards %v; correct `gpus`", named)
	}
	return cards, nil
}

// detectSettings fills in what the engine can tell from the `cmd` of a vLLM or SGLang model.
func (r *Resolver) detectSettings(l *launch.Launch) {
	if server, ok := catalog.Server(l.Engine); ok && len(r.model.Cmd) > 0 {
		server.Adopt(l, r.model.SlotsSet)
	}
}

// probeServer asks the vLLM or SGLang server at a `url` what it supports. It runs before each load.
func (r *Resolver) probeServer(ctx context.Context, l *launch.Launch) *launch.Launch {
	server, ok := catalog.Server(l.Engine)
	if !ok || l.URL == "" {
		return l
	}
	found := server.Survey(ctx, *l)
	found.Sleep = r.sleepOf(&found)
	return &found
}

// useInstalled points a recipe's command at the build that drayman has installed for its engine.
func (r *Resolver) useInstalled() {
	if server, ok := catalog.Server(r.model.Engine); ok {
		if build, err := server.Installer().Find(r.dataDir, r.model.EnginePath); err == nil && build.Origin != kit.OriginPath {
			r.model.Cmd[0] = build.Path
			r.model.Env = overlay(pyserver.ToolsOf(build.Path), r.model.Env)
		}
	}
}
