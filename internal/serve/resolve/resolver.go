package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/model/library"
	"drayman/internal/serve/hardware"
	"drayman/internal/serve/node"
	"drayman/internal/text/size"
)

// errNotPulled says that a launch cannot be known without a download or a conversion.
var errNotPulled = errors.New("not pulled yet")

// NeedsPull reports whether an error of Plan says that the model's files have not been downloaded or converted yet.
func NeedsPull(err error) bool {
	return errors.Is(err, errNotPulled) && !errors.As(err, new(notInstalled))
}

// Resolver turns one model's configuration into a launch.
type Resolver struct {
	model             config.Model
	dataDir, stateDir string
	budget            size.Pools // the memory budget, less what the pinned models reserve
	needs             *placement.Needs
	machine           *hardware.Machine
	library           *library.Library
	digests           *Digests
	engines           *install.Keeper // may be nil
	verify            func(context.Context, config.Model, *launch.Launch) error
	recipeErr         error       // why the model's recipe cannot be applied
	private           bool        // the prompts of several keys have to be kept apart
	examined          atomic.Bool // its weights have been read, so resolving it again costs little

	// Reading a model's headers takes tens of milliseconds, too long for every load. So the last launch
	// is kept for as long as its files and its terms are the same.
	mu     sync.Mutex
	files  []file
	gpus   []placement.Device // the devices that the engine listed
	terms  placement.Terms
	launch *launch.Launch
	code   code
}

// file is a program or a file of weights, with its size and time when it was last checked.
type file struct {
	path    string
	size    int64
	mtimeNs int64
	sha256  string // if the hub published it
}

func statFile(path, sha256 string) (file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return file{}, err
	}
	return file{path: path, size: info.Size(), mtimeNs: info.ModTime().UnixNano(), sha256: sha256}, nil
}

// Model returns the model's configuration, as its recipe has changed it.
func (r *Resolver) Model() config.Model { return r.model }

// Machine returns the machine that the model is placed on.
func (r *Resolver) Machine() *hardware.Machine { return r.machine }

// Plan checks the model's files and returns its plan. It never uses the network.
func (r *Resolver) Plan(ctx context.Context) (*node.Plan, error) { return r.resolve(ctx, false) }

// Fetch is Plan, but first installs the engine and downloads the files that are missing.
func (r *Resolver) Fetch(ctx context.Context) (*node.Plan, error) { return r.resolve(ctx, true) }

// resolve checks the model's files and returns its plan. Without fetch it never uses the network.
func (r *Resolver) resolve(ctx context.Context, fetch bool) (*node.Plan, error) {
	if fetch {
		if err := r.awaitEngine(ctx); err != nil {
			return nil, err
		}
	}
	var files []file
	build := func() (launch.Launch, error) { return r.describedLaunch(), nil }
	var err error
	switch m := r.model; {
	case r.recipeErr != nil:
		err = r.recipeErr
	case m.OwnWorker():
		files, build, err = r.findBuiltinWorker(ctx, fetch)
	case m.Source != "" && m.ReadsFolder():
		files, build, err = r.findFolder(ctx, fetch)
	case m.Source != "":
		files, build, err = r.findWeights(ctx, fetch)
	case len(m.Cmd) > 0:
		files, err = findProgram(m)
	}
	if err != nil {
		return nil, r.unlessInstallable(ctx, err, fetch)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	terms := r.currentTerms(files)
	if r.launch == nil || !slices.Equal(files, r.files) || !terms.Equal(r.terms) {
		r.launch, r.terms = nil, terms
		l, err := build()
		if err != nil {
			return nil, err
		}
		r.launch, r.files = r.applySettings(l), files
	}
	r.code = codeOf(r.launch)
	return r.identify(), nil
}

// findProgram makes sure that a command can be run, before anything is evicted for it.
func findProgram(m config.Model) ([]file, error) {
	path, err := exec.LookPath(m.Cmd[0])
	if err != nil && m.Recipe != "" {
		return nil, fmt.Errorf("%w; install the recipe's engine, or name its program in `engine_path`", err)
	} else if err != nil {
		return nil, fmt.Errorf("%w; correct its `cmd`, or install the program", err)
	}
	program, err := statFile(path, "")
	return []file{program}, err
}

// describedLaunch is the launch of a model that has a `cmd` or a `url`.
func (r *Resolver) describedLaunch() launch.Launch {
	m := r.model
	return launch.Launch{Engine: m.Engine, Kind: m.Kind, Command: m.Cmd, URL: m.URL, Slots: m.Slots, Context: m.Context}
}

// applySettings adds the settings that any kind of model can have.
func (r *Resolver) applySettings(l launch.Launch) *launch.Launch {
	m := r.model
	l.Env = overlay(l.Env, m.Env)
	if r.usesDeclaredMemory() {
		l.Memory = overlay(l.Memory, m.Memory)
	} else if !r.terms.RanOut {
		l.Memory = l.Memory.Max(m.Memory)
	}
	l.Dir, l.Stop, l.Token, l.Name = m.Dir, m.Stop, m.Token, cmp.Or(m.UpstreamName, l.Name)
	l.Ready, l.Address = cmp.Or(m.Ready, l.Ready), m.Address
	l.LoadTimeout, l.StallTimeout, l.MemoryLimit = m.LoadTimeout, m.StallTimeout, m.MemoryLimit
	r.detectSettings(&l)
	l.Sleep = r.sleepOf(&l)
	if r.checkpoints(&l) {
		l.Command = append(l.Command, slotSaveFlag, checkpoint.Dir(r.stateDir))
	}
	return &l
}

const slotSaveFlag = "--slot-save-path"

// prepare runs before each load, and so before anything is evicted for it. llama-server does not start if its folder for
// slots is missing, so the launch drops that flag if the folder cannot be made.
func (r *Resolver) prepare(ctx context.Context) (*node.Plan, error) {
	p, err := r.verifiedPlan(ctx)
	if err == nil {
		p.Launch = r.probeServer(ctx, p.Launch)
	}
	if err != nil || !p.Checkpoints || checkpoint.Prepare(checkpoint.Dir(r.stateDir)) {
		return p, err
	}
	l := *p.Launch
	at := slices.Index(l.Command, slotSaveFlag)
	l.Command = slices.Concat(l.Command[:at], l.Command[at+2:])
	p.Launch = &l
	return p, nil
}

// checkpoints reports whether the launch has slots that are worth saving.
func (r *Resolver) checkpoints(l *launch.Launch) bool {
	return r.model.UsesLlamaServer() && l.Kind.Serves(launch.Chat) && !l.SavesPartly
}

func overlay[M ~map[string]V, V any](base, top M) M {
	out := M{}
	maps.Copy(out, base)
	maps.Copy(out, top)
	return out
}

// findWeights returns the engine and the weights of a `source:` model, and a way to plan their launch.
func (r *Resolver) findWeights(ctx context.Context, fetch bool) ([]file, func() (launch.Launch, error), error) {
	m := r.model
	engine, err := r.llamaBuild(ctx)
	if err != nil {
		weights, _, _ := r.library.Lookup(m.Source) // it may not be llama.cpp that is wanted
		return nil, nil, cmp.Or(wrongEngine(weights), err)
	}
	weights, err := r.weights(ctx, fetch)
	if err != nil {
		return nil, nil, err
	}
	devices, err := r.devices(ctx, engine)
	if err != nil {
		return nil, nil, err
	}
	files, err := statFiles(append([]library.File{{Path: engine.Path}}, weights.Files...))
	return files, func() (launch.Launch, error) {
		if err := wrongEngine(weights); err != nil {
			return launch.Launch{}, err
		}
		engine, _ := install.Probe(ctx, engine) // only for its version; a broken engine is reported when it is started
		l, err := r.place(engine, devices, weights)
		l.Command = install.TranslateFlags(ctx, engine, l.Command, m.Env)
		return l, err
	}, err
}

func statFiles(all []library.File) ([]file, error) {
	var files []file
	for _, known := range all {
		f, err := statFile(known.Path, known.SHA256)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

func (r *Resolver) weights(ctx context.Context, fetch bool) (library.Model, error) {
	m := r.model
	weights, err := lookupOrFetch(ctx, m.Source, fetch, r.library.Lookup, r.library.Get)
	if err != nil || (m.Projector == "" && !m.NoProjector) {
		return weights, err
	}
	weights.Files = slices.DeleteFunc(slices.Clone(weights.Files), func(f library.File) bool { return f.Path == weights.Projector })
	weights.Projector = ""
	if m.NoProjector {
		return weights, nil
	}
	projector, err := lookupOrFetch(ctx, m.Projector, fetch, r.library.LookupProjector, r.library.GetProjector)
	weights.Files, weights.Projector = append(weights.Files, library.File{Path: projector}), projector
	return weights, err
}

// hashAfterLoad hashes, in the background, the files whose digests the fingerprint still lacks.
func (r *Resolver) hashAfterLoad(ctx context.Context) { r.digests.hashLater(ctx, r.identifyingFiles()) }

// lastFiles returns the files that the last plan used.
func (r *Resolver) lastFiles() []file {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files
}

// verifiedPlan fetches the model, and returns its plan if that matches the model's `expect`.
func (r *Resolver) verifiedPlan(ctx context.Context) (*node.Plan, error) {
	plan, err := r.Fetch(ctx)
	if err != nil || r.model.Expect == "" {
		return plan, err
	}
	if err := r.verify(ctx, r.model, plan.Launch); err != nil {
		return nil, err
	}
	return r.Plan(ctx) // the files are hashed now, which completes the fingerprint
}

// lookupOrFetch returns what lookup finds on the disk. Otherwise it calls get, or without fetch returns errNotPulled.
func lookupOrFetch[T any](ctx context.Context, source string, fetch bool, lookup func(string) (T, bool, error), get func(context.Context, string) (T, error)) (T, error) {
	local, found, err := lookup(source)
	switch {
	case err != nil || found:
		return local, err
	case !fetch:
		return local, errNotPulled
	}
	return get(ctx, source)
}
