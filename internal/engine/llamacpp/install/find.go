package install

import (
	"fmt"
	"os/exec"
	"slices"

	"drayman/internal/engine/kit"
)

// Where a build came from.
const (
	OriginPath       = kit.OriginPath
	OriginRelease    = "release"
	OriginDebian     = "debian" // or Ubuntu
	OriginConda      = kit.OriginConda
	OriginConfigured = kit.OriginConfigured
)

// What a build is to its engine. The others have no role.
const (
	RoleCurrent  = "current"
	RolePrevious = "previous" // it was current before, and an upgrade can go back to it
)

// Build is one build of an engine. Probe fills in what only running it can tell.
type Build struct {
	Path        string   `json:"path"`
	Origin      string   `json:"origin"`
	Role        string   `json:"role,omitempty"`
	Version     string   `json:"version,omitempty"`      // "b9222", "v1.9.5", or a commit
	Variant     string   `json:"variant,omitempty"`      // of a build that drayman installed
	CPUFeatures []string `json:"cpu_features,omitempty"` // in llama.cpp's spelling, such as AVX2; empty if unknown
	Devices     []Device `json:"devices,omitempty"`      // the GPUs that it can use

	project *Project // nil stands for Llama
	home    kit.Home // where Probe keeps its answers; empty for nowhere
	folder  string   // among the home's builds, or onPath
}

func (p *Project) buildOf(h kit.Home, r kit.Record) Build {
	return Build{Path: h.Program(r), Origin: r.Origin, Version: r.Version, Variant: r.Variant, project: p, home: h, folder: r.Folder}
}

// List returns every build at hand, the current one first. It runs nothing.
func (p *Project) List(dataDir string) []Build { return p.list(p.home(dataDir)) }

func (p *Project) list(h kit.Home) []Build {
	var builds []Build
	for _, r := range h.Records() {
		builds = append(builds, p.buildOf(h, r))
	}
	path, err := exec.LookPath(p.program)
	if err == nil && !slices.ContainsFunc(builds, func(b Build) bool { return b.Path == path }) {
		builds = slices.Insert(builds, 0, Build{Path: path, Origin: OriginPath, project: p, home: h, folder: onPath})
	}
	if len(builds) == 0 {
		return nil
	}
	c := readChoice(h)
	index := func(folder string) int {
		return slices.IndexFunc(builds, func(b Build) bool { return b.folder == folder })
	}
	if i := index(c.Folder); i > 0 && !c.yieldsTo(builds[0]) {
		builds = slices.Concat(builds[i:i+1], builds[:i], builds[i+1:])
	}
	if i := index(c.Previous); i > 0 {
		builds[i].Role = RolePrevious
	}
	builds[0].Role = RoleCurrent
	return builds
}

// Find returns the build to use: the one at enginePath (the program, or a folder that has it), or else the current
// one. With none, the error is a *kit.MissingError. It runs nothing.
func (p *Project) Find(dataDir, enginePath string) (Build, error) {
	if enginePath == "" {
		if builds := p.List(dataDir); len(builds) > 0 {
			return builds[0], nil
		}
		return Build{}, &kit.MissingError{Engine: p.Name}
	}
	path, err := kit.Locate(enginePath, p.program)
	if err != nil {
		return Build{}, fmt.Errorf("%w: correct it, or remove it and run `drayman engine install %s`", err, p.Name)
	}
	return Build{Path: path, Origin: OriginConfigured, project: p, home: p.home(dataDir)}, nil
}

// Find returns the build of llama.cpp to use.
func Find(dataDir, enginePath string) (Build, error) { return Llama.Find(dataDir, enginePath) }

// previous returns the build that was current before.
func (p *Project) previous(h kit.Home) (Build, bool) {
	for _, b := range p.list(h) {
		if b.Role == RolePrevious {
			return b, true
		}
	}
	return Build{}, false
}
