// Package install finds, installs and examines builds of llama-server.
package install

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"

	"drayman/internal/engine/kit"
	"drayman/internal/launch"
)

// Where a build came from.
const (
	OriginPath       = kit.OriginPath
	OriginConda      = kit.OriginConda
	OriginRelease    = "release"
	OriginConfigured = kit.OriginConfigured
)

const (
	program    = "llama-server"
	format     = 1 // of chosenFile
	chosenFile = "chosen.json"
)

// ErrNotInstalled is Find's answer when there is no build at all.
var ErrNotInstalled = errors.New("llama-server is not installed: run `drayman engine install llama.cpp`")

// Build is one llama-server. Probe fills in what only running it can tell.
type Build struct {
	Path        string   `json:"path"`
	Origin      string   `json:"origin"`
	Version     string   `json:"version,omitempty"`      // "b9222", or a commit
	Variant     string   `json:"variant,omitempty"`      // of a build that drayman installed
	CPUFeatures []string `json:"cpu_features,omitempty"` // in llama.cpp's spelling, such as AVX2; empty if unknown
	Devices     []Device `json:"devices,omitempty"`      // the GPUs that it can use

	home kit.Home // where Probe keeps its answers; empty for nowhere
}

// choice names the build that the user asked for, which goes before the one on PATH.
type choice struct {
	Format int    `json:"format"`
	Folder string `json:"folder"`
}

func homeIn(dataDir string) kit.Home { return kit.HomeOf(dataDir, launch.LlamaCpp) }

func buildOf(h kit.Home, r kit.Record) Build {
	return Build{Path: h.Program(r), Origin: r.Origin, Version: r.Version, Variant: r.Variant, home: h}
}

// List returns every build at hand, in the order in which Find prefers them. It runs nothing.
func List(dataDir string) []Build {
	h := homeIn(dataDir)
	var builds []Build
	if path, err := exec.LookPath(program); err == nil {
		builds = append(builds, Build{Path: path, Origin: OriginPath, home: h})
	}
	var chosen choice
	kit.ReadJSON(h.Join(chosenFile), &chosen)
	for _, r := range h.Records() {
		b := buildOf(h, r)
		builds = slices.DeleteFunc(builds, func(other Build) bool { return other.Path == b.Path })
		if r.Folder == chosen.Folder {
			builds = slices.Insert(builds, 0, b)
		} else {
			builds = append(builds, b)
		}
	}
	return builds
}

// Find returns the build to use: the one at enginePath (the program, or a folder that has it), else
// the one that was last installed on explicit request, else the one on PATH, else the newest
// installed one. It runs nothing.
func Find(dataDir, enginePath string) (Build, error) {
	if enginePath == "" {
		if builds := List(dataDir); len(builds) > 0 {
			return builds[0], nil
		}
		return Build{}, ErrNotInstalled
	}
	path, err := kit.Locate(enginePath, program)
	if err != nil {
		return Build{}, fmt.Errorf("%w: correct it, or remove it and run `drayman engine install llama.cpp`", err)
	}
	return Build{Path: path, Origin: OriginConfigured, home: homeIn(dataDir)}, nil
}
