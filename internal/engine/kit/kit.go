// Package kit has the shared parts of engines: their description, installers that need no root and leave no
// half-installed build in use, and the HTTP server of a worker that is written in Go.
package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"drayman/internal/core/launch"
	"drayman/internal/text/progress"
	"drayman/internal/text/size"
)

// Spec describes how to install an engine, and how to run it behind drayman's own worker process, which serves OpenAI's
// routes for it. It does not call workers: that is the job of an engine.Engine.
type Spec struct {
	Name    string // as in `engine:` and `drayman engine install`
	Kind    launch.Kind
	Runtime Runtime // a Program, a Python or a Managed
	// Examine returns what it can tell about a weights file, or an error if this engine cannot run it. It is nil for
	// an engine that comes with its own weights.
	Examine func(weights string) (launch.About, error)
	// Memory is an estimate from the size of the weights, to be corrected by what is measured.
	Memory func(weights int64) int64
	// Start returns the worker's routes once it can serve them. Any process that it starts ends with the context. It
	// is nil for an engine that is a server itself, which kit only installs.
	Start func(context.Context, Worker) (Routes, error)
}

// Worker is what an engine's worker runs.
type Worker struct {
	Build   Build
	Weights string
	Args    []string // the model's `args`
}

// Plan returns the launch of a worker, which is a process of drayman's own program. It runs nothing.
func (e Spec) Plan(w Worker) (launch.Launch, error) {
	self, err := os.Executable()
	if err != nil {
		return launch.Launch{}, fmt.Errorf("finding drayman's own program: %w", err)
	}
	l := launch.Launch{
		Engine: e.Name, Kind: e.Kind, Ready: "/health",
		Command: append([]string{self, "engine", "serve", e.Name, launch.SocketVar, w.Build.Path, w.Build.Script, w.Weights}, w.Args...),
	}
	var bytes int64
	if e.Examine != nil {
		info, err := os.Stat(w.Weights)
		if err != nil {
			return l, err
		}
		l.About, err = e.Examine(w.Weights)
		if err != nil {
			return l, err
		}
		l.Weights, bytes = []string{w.Weights}, info.Size()
	}
	l.About.Program, l.About.Family = w.Build.Path, cmp.Or(l.About.Family, e.Name)
	l.Memory = size.Pools{size.RAM: (e.Memory(bytes)/size.MiB + 1) * size.MiB}
	return l, nil
}

// Serve runs the worker process. args are the arguments that follow the engine's name in Plan's command.
func (e Spec) Serve(ctx context.Context, args []string) error {
	if e.Start == nil || len(args) < 4 {
		return errors.New("this command is for drayman's own use; configure a model with `engine: " + e.Name + "` instead")
	}
	routes, err := e.Start(ctx, Worker{Build: Build{Path: args[1], Script: args[2]}, Weights: args[3], Args: args[4:]})
	if err != nil {
		return err
	}
	return Listen(ctx, args[0], routes)
}

// Where a build came from.
const (
	OriginPath       = "path"
	OriginConda      = "conda-forge"
	OriginPyPI       = "pypi"
	OriginConfigured = "configured"
)

// Build is an engine on this machine.
type Build struct {
	Path    string // the program, or a Python engine's interpreter
	Origin  string
	Version string // if drayman installed it
	Script  string // a Python engine's worker
}

// Runtime finds, checks and installs an engine's program.
type Runtime interface {
	// builds returns the installed builds, best first, without running any.
	builds(Home) []Build
	// at returns the build that an engine_path names.
	at(h Home, enginePath string) (Build, error)
	// ready completes a build for a launch.
	ready(Home, Build) (Build, error)
	// works runs a build to check that it works on this machine.
	works(context.Context, Build) error
	install(context.Context, Home, Options) error
}

// Options say how to install.
type Options struct {
	DataDir  string
	Progress progress.Reporter
	Log      io.Writer // a line for each step
}

// MissingError says that an engine is not on this machine, and how to get it.
type MissingError struct{ Engine string }

func (e *MissingError) Error() string {
	return fmt.Sprintf("%s is not installed: run `drayman engine install %[1]s`", e.Engine)
}

// List returns the builds at hand, in the order in which Find prefers them. It runs nothing.
func (e Spec) List(dataDir string) []Build { return e.Runtime.builds(HomeOf(dataDir, e.Name)) }

// Find returns the build to use: the one at enginePath, else the one that drayman installed, else the one
// on PATH. With none, the error is a *MissingError. It runs nothing.
func (e Spec) Find(dataDir, enginePath string) (b Build, err error) {
	h := HomeOf(dataDir, e.Name)
	if enginePath != "" {
		b, err = e.Runtime.at(h, enginePath)
		if err != nil {
			return b, fmt.Errorf("%w: correct it, or remove it and run `drayman engine install %s`", err, e.Name)
		}
	} else if builds := e.Runtime.builds(h); len(builds) > 0 {
		b = builds[0]
	} else {
		return b, &MissingError{e.Name}
	}
	return e.Runtime.ready(h, b)
}

// Install installs the engine unless a working build is already there, and returns the build that Find now gives. It
// waits for any other install into the same data folder.
func (e Spec) Install(ctx context.Context, o Options) (Build, error) {
	if managed, ok := e.Runtime.(Managed); ok {
		return managed.Install(ctx, o)
	}
	if o.Progress == nil {
		o.Progress = progress.Discard
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	// Check before taking the lock, so that a read-only data folder works if the engine is installed.
	if b, ok := e.usable(ctx, o, o.Log); ok {
		return b, nil
	}
	h := HomeOf(o.DataDir, e.Name)
	unlock, err := h.Lock(ctx, o.Progress)
	if err != nil {
		return Build{}, err
	}
	defer unlock()
	if b, ok := e.usable(ctx, o, io.Discard); ok {
		return b, nil // the install that held the lock did it
	}
	if err := e.Runtime.install(ctx, h, o); ctx.Err() != nil {
		return Build{}, ctx.Err()
	} else if err != nil {
		return Build{}, fmt.Errorf("cannot install %s: %w", e.Name, err)
	}
	return e.Find(o.DataDir, "")
}

func (e Spec) usable(ctx context.Context, o Options, log io.Writer) (Build, bool) {
	b, err := e.Find(o.DataDir, "")
	if err != nil {
		return b, false
	}
	err = e.Runtime.works(ctx, b)
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(log, "%s will not do: %v\n", b.Path, err)
	}
	return b, err == nil
}
