// Package local is the campaign target that runs each model on this machine.
//
// A model is pulled into a folder that only campaigns use, launched as a
// temporary (guest) model in the background class, checked and timed in short
// steps, and removed again. Only llama-server runs it, so a repository's code
// is never executed. A model fails only on evidence against it: a fault of the
// network or the machine is an error, and the task is tried again.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
	"drayman/internal/model/library"
	"drayman/internal/serve/recipe"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/screen"
	"drayman/internal/tools/rig"
)

const (
	class            = "background"
	defaultTimeLimit = time.Hour
	mostLaunches     = 3 // of a worker that exits without saying why
)

// Options are what a target needs of the rest of drayman.
type Options struct {
	Settings campaign.Settings
	Machine  screen.Machine
	DataDir  string
	Lender   rig.Lender
	Recipes  interface {
		Save(context.Context, recipe.Recipe) (recipe.Recipe, error)
	}
	// Engine returns the llama-server to use, empty for the usual one, or why there is none.
	Engine func() (string, error)

	// The remaining fields may be nil.
	Progress progress.Reporter
	Results  *sweep.Store
	// Named returns the paths that the user's configuration names now. A folder
	// that contains one is never removed.
	Named func() ([]string, error)
	// Busy reports whether the server has urgent work. Pulling and converting
	// pause while it does.
	Busy func(context.Context) bool
	// Hash computes the files' digests ahead of time, pausing for urgent work, so
	// that the server finds them cached.
	Hash func(ctx context.Context, paths []string, p progress.Reporter)
}

// Target is a campaign.Target.
type Target struct{ Options }

// New returns a target. It does no I/O.
func New(o Options) *Target {
	o.Progress = cmp.Or(o.Progress, progress.Discard)
	o.Machine.Args = o.Settings.Local.Args
	return &Target{o}
}

// Find returns no tasks, because a local task does not outlive its agent.
func (t *Target) Find(context.Context, campaign.Request) ([]string, error) { return nil, nil }

// Submit always accepts. The work is done in Follow.
func (t *Target) Submit(_ context.Context, r campaign.Request) campaign.Reply {
	return campaign.Reply{Status: campaign.Active, Task: r.Intent}
}

// Screening is the target as screening sees it.
func (t *Target) Screening() screen.Target {
	return screen.Target{Card: screen.Local, Framework: screen.Local, GPUs: t.Settings.GPUs, Context: t.Settings.Context, Machine: &t.Machine}
}

// Follow validates the model. After an error, what was downloaded is kept for the next call.
func (t *Target) Follow(ctx context.Context, r campaign.Request, _ string) (*campaign.Verdict, error) {
	engine, err := t.Engine()
	if err == nil {
		err = new(screen.Tables).Check(t.Screening())
	}
	if err != nil {
		return nil, err
	}
	facts, err := screen.Read(ctx, pinned(r).String(), t.Progress)
	if err != nil {
		return nil, err
	}
	screened := new(screen.Tables).Judge(facts, t.Screening())
	if v := unrunnable(screened); v != nil {
		return v, nil
	}
	cache, err := t.lockCache(ctx, screened.Source)
	if err != nil {
		return nil, err
	}
	defer cache.unlock()
	a := &attempt{Target: t, request: r, facts: facts, screened: screened, engine: engine, left: t.timeLimit()}
	v, err := a.run(ctx, cache)
	if err != nil || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if err := cache.leave(v.Status == campaign.Passed && t.Settings.Local.KeepPassed); err != nil {
		progress.Note(t.Progress, fmt.Sprintf("the files of %s were not removed: %v", r.Source, err))
	} else if cache.holds(a.model.Path) {
		progress.Note(t.Progress, fmt.Sprintf("%s is kept at %s", r.Source, a.model.Path))
	}
	return v, nil
}

func (t *Target) timeLimit() time.Duration {
	return cmp.Or(t.Settings.Local.TimeLimit, defaultTimeLimit)
}

var commit = regexp.MustCompile(`^[0-9a-f]{40}$`)

// pinned returns the source, pinned to the revision and the file that were
// screened.
func pinned(r campaign.Request) hub.Source {
	src := r.Source
	if !src.Local() && commit.MatchString(r.Revision) {
		src.Revision = r.Revision
	}
	if r.File != "" && (!src.Local() || filepath.Base(src.Path) != r.File) {
		src.Select = r.File
	}
	return src
}

// unrunnable returns the verdict on a model that is not worth pulling, or nil.
func unrunnable(v screen.Verdict) *campaign.Verdict {
	switch {
	case v.Code == screen.Gated, v.Code == screen.NotFound, v.Answer == screen.Unknown && (v.Code == screen.WrongKind || v.Code == screen.Ambiguous):
		return inconclusive("%s", v.Reason)
	case v.Answer == screen.No:
		return failed("%s", v.Reason)
	}
	return nil
}

func failed(format string, args ...any) *campaign.Verdict {
	return &campaign.Verdict{Status: campaign.Failed, Cause: screen.OneLine(fmt.Sprintf(format, args...))}
}

func inconclusive(format string, args ...any) *campaign.Verdict {
	return &campaign.Verdict{Status: campaign.Inconclusive, Cause: screen.OneLine(fmt.Sprintf(format, args...))}
}

// attempt is one call of Follow.
type attempt struct {
	*Target
	request  campaign.Request
	facts    screen.Facts
	screened screen.Verdict
	engine   string
	model    library.Model
	// left is what remains of the time limit. Waiting for the scheduler does not use it up.
	left time.Duration
}

var errTimeLimit = errors.New("the time limit was reached")

// timed runs work within what is left of the time limit.
func (a *attempt) timed(ctx context.Context, work func(context.Context) error) error {
	limited, cancel := context.WithTimeoutCause(ctx, a.left, errTimeLimit)
	defer cancel()
	began := time.Now()
	err := work(limited)
	if ctx.Err() != nil {
		return ctx.Err() // a preempted step does not use up the time limit
	}
	a.left -= time.Since(began)
	if limited.Err() != nil {
		return errTimeLimit
	}
	return err
}

func (a *attempt) run(ctx context.Context, cache *modelCache) (*campaign.Verdict, error) {
	if err := a.timed(ctx, func(ctx context.Context) error { return a.obtain(ctx, cache) }); err != nil {
		return a.unobtained(err)
	}
	// Reading the header and opening a rig also use the CPU, so wait for a quiet
	// moment.
	a.polite(ctx).pause()
	// Check the files here. The scheduler would refuse damaged ones too, but its
	// error would not show that the model is at fault.
	if _, err := plan.Plan(plan.Input{Weights: a.model.Path, Projector: a.model.Projector}); errors.As(err, new(syscall.Errno)) {
		return nil, err
	} else if err != nil {
		return failed("%v", err), nil
	}
	for tries := 1; ; tries++ {
		// Try again if llama-server exited without an error message. It logs from a
		// separate thread, so on a busy machine its last lines can be lost.
		if v, err := a.try(ctx); err != nil || tries == mostLaunches || !strings.Contains(v.Cause, "printed no error") {
			return v, err
		}
	}
}

// unobtained turns a failed pull into a verdict, or returns the error if the
// pull should be retried.
func (t *Target) unobtained(err error) (*campaign.Verdict, error) {
	switch {
	case errors.Is(err, errTimeLimit):
		return inconclusive("it was not pulled within the time limit of %s; raise `time_limit`", t.timeLimit()), nil
	case errors.Is(err, errOverBudget), errors.Is(err, download.ErrDiskFull),
		errors.Is(err, hub.ErrNotFound), errors.Is(err, hub.ErrDenied), errors.Is(err, download.ErrCorrupt):
		// A retry would fail in the same way, and keep the other models waiting.
		return inconclusive("%v", err), nil
	case library.IsUnusableModel(err) && !errors.Is(err, hub.ErrUnreachable):
		return failed("%v", err), nil
	}
	return nil, err
}

// obtain uses the user's own copy if it is the same model, and otherwise pulls
// one into the cache.
func (a *attempt) obtain(ctx context.Context, cache *modelCache) (err error) {
	polite := a.polite(ctx)
	a.model = a.usersCopy()
	if a.model.Path == "" {
		if err := cache.makeRoom(a.screened.DiskBytes); err != nil {
			return err
		}
		polite.pause()
		gently(func() { a.model, err = library.New(cache.own, polite).Get(ctx, a.screened.Source) })
	}
	if err == nil && a.Hash != nil {
		var paths []string
		for _, f := range a.model.Files {
			paths = append(paths, f.Path)
		}
		a.Hash(ctx, paths, polite)
	}
	return err
}

// usersCopy returns the user's own copy of exactly these files, or the zero
// Model if there is none. It changes nothing in the library.
func (a *attempt) usersCopy() library.Model {
	asked := a.request.Source
	byFile := asked
	byFile.Select = cmp.Or(a.screened.File, asked.Select)
	for _, source := range []string{asked.String(), byFile.String(), a.screened.Source} {
		m, found, _ := library.New(a.DataDir, nil).Lookup(source) // what cannot be read is not there
		same := m.Converted && a.screened.File == "" || filepath.Base(m.Path) == filepath.Base(a.screened.File)
		if found && same && m.Revision == a.facts.Info.Commit && (asked.Local() || m.Revision != "") {
			return m
		}
	}
	return library.Model{}
}

func (a *attempt) guest() rig.Guest {
	g := rig.Guest{
		Source: a.model.Path, EnginePath: a.engine, Context: cmp.Or(a.Settings.Context, screen.DefaultContext), Args: slices.Clone(a.Settings.Local.Args),
	}
	if a.Settings.GPUs > 0 {
		g.GPUs = a.Machine.GPUs[:a.Settings.GPUs]
	}
	return g
}

// withProjector names a projector that the server would not find beside the weights.
func (a *attempt) withProjector(g rig.Guest) *rig.Guest {
	if found, _ := library.Beside(a.model.Path, 0); a.model.Projector != "" && found.Projector == nil {
		g.Args = slices.Concat([]string{"--mmproj", a.model.Projector}, g.Args)
	}
	return &g
}
