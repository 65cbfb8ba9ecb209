package kit

import (
	"context"
	"os/exec"
	"path/filepath"
)

// PythonProgram is the Runtime of a program that a Python package brings: the one in a private venv with pinned
// packages, or else the one on PATH. An engine_path names a venv, or the program.
type PythonProgram struct {
	Name   string // of the file
	Python Python // without a Script
}

func (p PythonProgram) builds(h Home) []Build {
	builds := p.Python.builds(h)
	for i, b := range builds {
		builds[i].Path = filepath.Join(filepath.Dir(b.Path), p.Name)
	}
	if path, err := exec.LookPath(p.Name); err == nil {
		builds = append(builds, Build{Path: path, Origin: OriginPath})
	}
	return builds
}

func (p PythonProgram) at(h Home, enginePath string) (Build, error) {
	return Program{Name: p.Name}.at(h, enginePath)
}

func (PythonProgram) ready(_ Home, b Build) (Build, error) { return b, nil }

// works checks only a build that drayman installed. A user's own may not even print its version without a GPU.
func (p PythonProgram) works(ctx context.Context, b Build) error {
	if b.Origin != OriginPyPI {
		return nil
	}
	return p.Python.works(ctx, Build{Path: filepath.Join(filepath.Dir(b.Path), "python")})
}

func (p PythonProgram) install(ctx context.Context, h Home, o Options) error {
	return p.Python.install(ctx, h, o)
}
