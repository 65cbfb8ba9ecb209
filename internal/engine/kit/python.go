package kit

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The Pythons for which the pinned packages have wheels.
const (
	oldestPython = 11
	newestPython = 14
	condaPython  = "python=3.12"
)

// Python is the Runtime of a worker script: a private venv with pinned packages. It is made with a Python on
// PATH, or with conda-forge's where none will do. An engine_path names a venv, or its python.
type Python struct {
	Packages []string // NAME==VERSION, the engine's own first; only wheels are installed
	Check    string   // Python code that fails if the packages do not work, such as an import
	Script   []byte   // the worker; Find writes it to Build.Script
}

// variant tells a venv of these pins from one that another version of drayman made.
func (p Python) variant() string { return digest([]byte(strings.Join(p.Packages, " "))) }

func digest(data []byte) string { return fmt.Sprintf("%.6x", sha256.Sum256(data)) }

// builds lists the venvs, with those of other pinned versions last. They still count, so that the engine keeps working
// after drayman is upgraded.
func (p Python) builds(h Home) []Build {
	var current, others []Build
	for _, r := range h.Records() {
		if r.Variant == p.variant() {
			current = append(current, h.build(r))
		} else {
			others = append(others, h.build(r))
		}
	}
	return append(current, others...)
}

func (Python) at(_ Home, enginePath string) (Build, error) {
	path, err := Locate(enginePath, "python")
	return Build{Path: path, Origin: OriginConfigured}, err
}

// ready writes the script to a file named after its hash, since two versions of drayman may share the folder.
func (p Python) ready(h Home, b Build) (Build, error) {
	b.Script = h.Join("worker-" + digest(p.Script) + ".py")
	if have, err := os.ReadFile(b.Script); err == nil && bytes.Equal(have, p.Script) {
		return b, nil
	}
	if err := writeFile(b.Script, p.Script); err != nil {
		return b, fmt.Errorf("writing the worker of %s: %w", h.engine(), err)
	}
	return b, nil
}

func (p Python) works(ctx context.Context, b Build) error {
	var r Record
	if ReadJSON(filepath.Join(b.Path, "..", "..", recordFile), &r) && r.Variant != p.variant() {
		return errors.New("it has the packages of another version of drayman")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := Output(Command(ctx, b.Path, "-I", "-c", p.Check))
	return err
}

func (p Python) install(ctx context.Context, h Home, o Options) error {
	name, version, _ := strings.Cut(p.Packages[0], "==")
	_, err := h.Add(OriginPyPI, func(dir string) (r Record, err error) {
		r = Record{Program: filepath.Join("bin", "python"), Version: version, Variant: p.variant()}
		if err := makePython(ctx, dir, o); err != nil {
			return r, err
		}
		fmt.Fprintf(o.Log, "Installing %s %s with pip. This may take a few minutes.\n", name, version)
		task := o.Progress.Start(name+" from PyPI", 0, 0)
		defer func() { task.End(err) }()
		// Skip compiling at install time. The check compiles the few modules that the worker imports.
		pip := []string{"-I", "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check", "--no-compile", "--only-binary=:all:"}
		_, err = Output(Command(ctx, filepath.Join(dir, r.Program), append(pip, p.Packages...)...))
		return r, err
	}, func(program string) error { return p.works(ctx, Build{Path: program}) })
	return err
}

// makePython leaves a Python with pip in dir.
func makePython(ctx context.Context, dir string, o Options) error {
	names := []string{"python3"}
	for minor := newestPython; minor >= oldestPython; minor-- {
		names = append(names, fmt.Sprint("python3.", minor))
	}
	// Debian has ensurepip in a package of its own.
	suits := fmt.Sprintf("import sys, ensurepip; sys.exit(not (3, %d) <= sys.version_info[:2] <= (3, %d))", oldestPython, newestPython)
	for _, name := range names {
		if python, err := exec.LookPath(name); err == nil && Command(ctx, python, "-I", "-c", suits).Run() == nil {
			_, err := Output(Command(ctx, python, "-I", "-m", "venv", dir))
			return err
		}
	}
	if err := CondaCreate(ctx, dir, []string{condaPython, "pip"}, o.Progress, o.Log); err != nil {
		return fmt.Errorf("%w\nAnother way is to put a Python of 3.%d to 3.%d with venv on PATH, as `apt install python3-venv` does",
			err, oldestPython, newestPython)
	}
	return nil
}
