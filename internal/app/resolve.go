package app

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
	"drayman/internal/engine/catalog"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/placement"
	"drayman/internal/model/library"
	"drayman/internal/serve/node"
	"drayman/internal/text/size"
)

// errNotPulled says that a launch cannot be known without a download or a conversion.
var errNotPulled = errors.New("not pulled yet")

// resolver turns one model's configuration into a launch.
type resolver struct {
	model             config.Model
	configPath        string
	dataDir, stateDir string
	budget            size.Pools // less what the pinned models take
	needs             *placement.Needs
	machine           *machine
	library           *library.Library
	digests           *digests
	engines           *install.Keeper // nil where nothing is installed unasked
	refusal           error           // why the model's recipe cannot be applied
	private           bool            // the prompts of several keys have to be kept apart
	examined          atomic.Bool     // its weights have been read, so resolving it again costs little

	// Reading a model's headers takes tens of milliseconds, too long for every load. So the last launch
	// is kept for as long as its files and its terms are the same.
	mu     sync.Mutex
	files  []file
	gpus   []placement.Device // those that the engine offered it
	terms  placement.Terms
	launch *launch.Launch
	code   code
}

// file is a program or weights, as they were when looked at.
type file struct {
	path    string
	size    int64
	mtimeNs int64
	sha256  string // if the hub told it
}

func statFile(path, sha256 string) (file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return file{}, err
	}
	return file{path: path, size: info.Size(), mtimeNs: info.ModTime().UnixNano(), sha256: sha256}, nil
}

// resolve checks the model's files and returns its plan. Without fetch it never uses the network.
func (r *resolver) resolve(ctx context.Context, fetch bool) (*node.Plan, error) {
	if fetch {
		if err := r.awaitEngine(ctx); err != nil {
			return nil, err
		}
	}
	var files []file
	build := func() (launch.Launch, error) { return r.describedLaunch(), nil }
	var err error
	switch m := r.model; {
	case r.refusal != nil:
		err = r.refusal
	case m.OwnWorker():
		files, build, err = r.findOwn(ctx, fetch)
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
		r.launch, r.files = r.withSettings(l), files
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

// describedLaunch is that of a server which the user describes.
func (r *resolver) describedLaunch() launch.Launch {
	m := r.model
	return launch.Launch{Engine: m.Engine, Kind: m.Kind, Command: m.Cmd, URL: m.URL, Slots: m.Slots, Context: m.Context}
}

// withSettings adds what the configuration says of every sort of model.
func (r *resolver) withSettings(l launch.Launch) *launch.Launch {
	m := r.model
	l.Env = overlay(l.Env, m.Env)
	if r.declares() {
		l.Memory = overlay(l.Memory, m.Memory)
	} else if !r.terms.RanOut {
		l.Memory = l.Memory.Max(m.Memory)
	}
	l.Dir, l.Stop, l.Token, l.Name = m.Dir, m.Stop, m.Token, cmp.Or(m.UpstreamName, l.Name)
	l.Ready, l.Address = cmp.Or(m.Ready, l.Ready), m.Address
	l.LoadTimeout, l.StallTimeout, l.MemoryLimit = m.LoadTimeout, m.StallTimeout, m.MemoryLimit
	r.adopt(&l)
	l.Sleep = r.sleepOf(&l)
	if r.checkpoints(&l) {
		l.Command = append(l.Command, slotSaveFlag, checkpoint.Dir(r.stateDir))
	}
	return &l
}

const slotSaveFlag = "--slot-save-path"

// prepare is the step before each load, and so before anything is evicted for it.
// llama-server does not start without its folder for slots, so if that cannot be
// made the launch goes without it.
func (r *resolver) prepare(ctx context.Context) (*node.Plan, error) {
	p, err := r.vetted(ctx)
	if err == nil {
		p.Launch = r.survey(ctx, p.Launch)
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
func (r *resolver) checkpoints(l *launch.Launch) bool {
	return r.model.UsesLlamaServer() && l.Kind.Serves(launch.Chat) && !l.SavesPartly
}

func overlay[M ~map[string]V, V any](base, top M) M {
	out := M{}
	maps.Copy(out, base)
	maps.Copy(out, top)
	return out
}

// findWeights returns the engine and the weights of a `source:` model, and a way to plan their launch.
func (r *resolver) findWeights(ctx context.Context, fetch bool) ([]file, func() (launch.Launch, error), error) {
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
		engine, _ := install.Probe(ctx, engine) // for its version; if it does not run, its start will say why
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

func (r *resolver) weights(ctx context.Context, fetch bool) (library.Model, error) {
	m := r.model
	weights, found, err := r.library.Lookup(m.Source)
	if err == nil && !found {
		if !fetch {
			return weights, errNotPulled
		}
		weights, err = r.library.Get(ctx, m.Source)
	}
	if err != nil || (m.Projector == "" && !m.NoProjector) {
		return weights, err
	}
	weights.Files = slices.DeleteFunc(slices.Clone(weights.Files), func(f library.File) bool { return f.Path == weights.Projector })
	weights.Projector = ""
	if m.NoProjector {
		return weights, nil
	}
	projector, found, err := r.library.LookupProjector(m.Projector)
	if err == nil && !found {
		if !fetch {
			return weights, errNotPulled
		}
		projector, err = r.library.GetProjector(ctx, m.Projector)
	}
	weights.Files, weights.Projector = append(weights.Files, library.File{Path: projector}), projector
	return weights, err
}

// identify fingerprints the launch with the digests that are known so far.
func (r *resolver) identify() *node.Plan {
	p := &node.Plan{Launch: r.launch, Checkpoints: r.checkpoints(r.launch), Disposable: catalog.For(r.launch.Engine).Abilities().Disposable}
	if r.adapts() && (r.model.GPUs == nil || len(r.model.GPUs) > 0) {
		p.Budget = r.poolBudgets()
	}
	byPlace, byContent := map[string]string{}, map[string]string{}
	for i, f := range r.files {
		name := f.path
		if i == 0 {
			name = r.launch.Command[0] // as it was typed
		} else {
			p.WeightBytes += f.size
		}
		byPlace[name] = fmt.Sprintf("%s %d %d", f.path, f.size, f.mtimeNs)
		if i > 0 {
			p.WeightsID += byPlace[name] + "\n"
		}
		if sum := r.digests.known(f); sum != "" {
			byContent[name] = sum
		}
	}
	r.code.identify(byPlace, byContent, r.digests)
	p.Provisional = r.launch.Fingerprint(byPlace, r.machine.hardware)
	p.Fingerprint, p.SpeedsID = p.Provisional, r.speedsID(byPlace)
	if p.Checkpoints {
		p.SlotsID = slotsID(r.launch, byPlace, r.machine.hardware)
	}
	if len(byContent) == len(byPlace) {
		p.Fingerprint = r.launch.Fingerprint(byContent, r.machine.hardware)
	}
	if r.private && len(r.model.Cmd) > 0 {
		// llama-server's cache in RAM would mix the keys' prompts. Turning it off is no part of the
		// fingerprint, so that what has been learned of the model outlasts the adding of a key.
		l := *r.launch
		l.Env = overlay(map[string]string{"LLAMA_ARG_CACHE_RAM": "0"}, l.Env)
		p.Launch = &l
	}
	return p
}

// hashFiles works out the digests that the fingerprint lacks.
func (r *resolver) hashFiles(ctx context.Context) { r.digests.learn(ctx, r.identifyingFiles()) }

// lastFiles are those that resolve last found.
func (r *resolver) lastFiles() []file {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.files
}
