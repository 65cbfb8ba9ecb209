// Package install finds, installs and examines builds of llama.cpp, and of whisper.cpp, which is built and
// published in the same ways.
//
// The build in use is the fastest one that works, unless the user has named another. An install changes and
// removes no build, so a worker keeps its files whatever is installed while it runs.
package install

import (
	"context"

	"drayman/internal/core/launch"
	"drayman/internal/engine/kit"
)

// Project is an engine that this package installs.
type Project struct {
	Name    string // also that of its repository and of its conda package
	program string
	// tools is a glob for the programs in Debian's package that are patched to run from the private folder.
	tools   string
	examine func(ctx context.Context, path string) (findings, error)
}

// The projects.
var (
	Llama   = &Project{Name: launch.LlamaCpp, program: "llama-server", tools: "llama-*", examine: examineLlama}
	Whisper = &Project{Name: launch.Whisper, program: "whisper-cli", tools: "whisper-cli", examine: examineWhisper}
)

// Named returns the project of an engine, or nil.
func Named(engine string) *Project {
	return map[string]*Project{Llama.Name: Llama, Whisper.Name: Whisper}[engine]
}

func (p *Project) home(dataDir string) kit.Home { return kit.HomeOf(dataDir, p.Name) }

// Runtime is the project as a part of a kit.Spec.
func (p *Project) Runtime() kit.Runtime {
	plain := func(b Build) kit.Build { return kit.Build{Path: b.Path, Origin: b.Origin, Version: b.Version} }
	return kit.Managed{
		Program: kit.Program{Name: p.program},
		List: func(h kit.Home) (builds []kit.Build) {
			for _, b := range p.list(h) {
				builds = append(builds, plain(b))
			}
			return builds
		},
		Install: func(ctx context.Context, o kit.Options) (kit.Build, error) {
			b, err := p.Install(ctx, Options{DataDir: o.DataDir, Progress: o.Progress, Log: o.Log})
			return plain(b), err
		},
	}
}
