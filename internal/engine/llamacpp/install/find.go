// Package install finds, installs and examines builds of llama-server.
//
// Each installed build has a folder of its own under DATA/engines/llama.cpp/builds. A conda prefix
// cannot be renamed, so a build is made in place and its record is written last: a folder without
// one is the remains of a killed install, which nothing uses and the next install removes.
package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/atomicfile"
)

// Where a build came from.
const (
	OriginPath       = "path"
	OriginConda      = "conda-forge"
	OriginRelease    = "release"
	OriginConfigured = "configured"
)

const (
	program    = "llama-server"
	format     = 1 // of every file that this package stores
	recordFile = "drayman.json"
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

	home home // where Probe keeps its answers; empty for nowhere
}

// Device is a GPU as a build sees it.
type Device struct {
	ID     string `json:"id"` // for --device, such as CUDA0
	Name   string `json:"name"`
	Memory int64  `json:"memory_bytes"`
}

// home is this engine's part of the data folder.
type home string

func homeIn(dataDir string) home {
	if abs, err := filepath.Abs(dataDir); err == nil {
		dataDir = abs
	}
	return home(filepath.Join(dataDir, "engines", "llama.cpp"))
}

func (h home) join(parts ...string) string { return filepath.Join(string(h), filepath.Join(parts...)) }

// record marks a folder as a complete build.
type record struct {
	Format    int       `json:"format"`
	Origin    string    `json:"origin"`
	Version   string    `json:"version"`
	Variant   string    `json:"variant"`
	Program   string    `json:"program"` // within the folder
	Installed time.Time `json:"installed"`

	folder string
}

// choice names the build that the user asked for, which goes before the one on PATH.
type choice struct {
	Format int    `json:"format"`
	Folder string `json:"folder"`
}

func (h home) build(r record) Build {
	return Build{Path: h.join("builds", r.folder, r.Program), Origin: r.Origin, Version: r.Version, Variant: r.Variant, home: h}
}

// records returns the complete builds, newest first.
func (h home) records() []record {
	var records []record
	folders, _ := os.ReadDir(h.join("builds")) // none before the first install
	for _, folder := range folders {
		r := record{folder: folder.Name()}
		if readJSON(h.join("builds", r.folder, recordFile), &r) && r.Format == format && runnable(h.build(r).Path) {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b record) int { return b.Installed.Compare(a.Installed) })
	return records
}

// List returns every build at hand, in the order in which Find prefers them. It runs nothing.
func List(dataDir string) []Build {
	h := homeIn(dataDir)
	var builds []Build
	if path, err := exec.LookPath(program); err == nil {
		builds = append(builds, Build{Path: path, Origin: OriginPath, home: h})
	}
	var chosen choice
	readJSON(h.join(chosenFile), &chosen)
	for _, r := range h.records() {
		b := h.build(r)
		builds = slices.DeleteFunc(builds, func(other Build) bool { return other.Path == b.Path })
		if r.folder == chosen.Folder {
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
	for _, within := range []string{"", program, "bin/" + program, "build/bin/" + program} {
		if path := filepath.Join(enginePath, within); runnable(path) {
			return Build{Path: path, Origin: OriginConfigured, home: homeIn(dataDir)}, nil
		}
	}
	return Build{}, fmt.Errorf("engine_path %s is neither an executable file nor a folder with llama-server: "+
		"correct it, or remove it and run `drayman engine install llama.cpp`", enginePath)
}

func runnable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func readJSON(path string, into any) bool {
	data, err := os.ReadFile(path)
	return err == nil && json.Unmarshal(data, into) == nil
}

func writeJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o644)
}
