// Package local is the campaign target that really runs each model, on this machine.
//
// A model is pulled into a folder that only campaigns use, launched as a guest of the background class, checked
// and timed in short steps, and removed again. Only llama-server ever reads it, so a repository's code never runs.
// A verdict of failure needs evidence against the model: a fault of the network or the machine is an error, and
// the task is tried again.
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

	// The rest may be nil.
	Progress progress.Reporter
	Results  *sweep.Store
	// Named returns the paths that the user's configuration names now. Nothing that holds one is removed.
	Named func() ([]string, error)
	// Busy reports whether people are waiting for the server. Pulling and converting then pause.
	Busy func(context.Context) bool
	// Hash works out the files' digests without haste, so that the server finds them known.
	Hash func(ctx context.Context, paths []string, p progress.Reporter)
}

// Target is a campaign.Target.
type Target struct{ Options }

// New touches nothing.
func New(o Options) *Target {
	o.Progress = cmp.Or(o.Progress, progress.Discard)
	o.Machine.Args = o.Settings.Local.Args
	return &Target{o}
}

// Find finds nothing: no task outlives its agent.
func (t *Target) Find(context.Context, campaign.Request) ([]string, error) { return nil, nil }

// Submit accepts. The work is done in Follow.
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
	yard, err := t.enterYard(ctx, screened.Source)
	if err != nil {
		return nil, err
	}
	defer yard.unlock()
	a := &attempt{Target: t, request: r, facts: facts, screened: screened, engine: engine, left: t.timeLimit()}
	v, err := a.run(ctx, yard)
	if err != nil || ctx.Err() != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if err := yard.leave(v.Status == campaign.Passed && t.Settings.Local.KeepPassed); err != nil {
		progress.Note(t.Progress, fmt.Sprintf("the files of %s were not removed: %v", r.Source, err))
	} else if yard.holds(a.model.Path) {
		progress.Note(t.Progress, fmt.Sprintf("%s is kept at %s", r.Source, a.model.Path))
	}
	return v, nil
}

func (t *Target) timeLimit() time.Duration {
	return cmp.Or(t.Settings.Local.TimeLimit, defaultTimeLimit)
}

var commit = regexp.MustCompile(`^[0-9a-f]{40}$`)

// pinned names the revision and the file that were screened.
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
		return ctx.Err() // nor does a step that gave way
	}
	a.left -= time.Since(began)
	if limited.Err() != nil {
		return errTimeLimit
	}
	return err
}

func (a *attempt) run(ctx context.Context, y *yard) (*campaign.Verdict, error) {
	if err := a.timed(ctx, func(ctx context.Context) error { return a.obtain(ctx, y) }); err != nil {
		return a.unobtained(err)
	}
	// Reading the header and opening a rig take processor time too.
	a.polite(ctx).pause()
	// The scheduler would find a damaged file too, but would not say that the fault is the file's.
	if _, err := plan.Plan(plan.Input{Weights: a.model.Path, Projector: a.model.Projector}); errors.As(err, new(syscall.Errno)) {
		return nil, err
	} else if err != nil {
		return failed("%v", err), nil
	}
	for tries := 1; ; tries++ {
		// llama-server logs from a thread of its own, and on a busy machine may exit before its last words are out.
		if v, err := a.try(ctx); err != nil || tries == mostLaunches || !strings.Contains(v.Cause, "printed no error") {
			return v, err
		}
	}
}

// unobtained decides whether a failed pull ends the task.
func (t *Target) unobtained(err error) (*campaign.Verdict, error) {
	switch {
	case errors.Is(err, errTimeLimit):
		return inconclusive("it was not pulled within the time limit of %s; raise `time_limit`", t.timeLimit()), nil
	case errors.Is(err, errOverBudget), errors.Is(err, download.ErrDiskFull),
		errors.Is(err, hub.ErrNotFound), errors.Is(err, hub.ErrDenied), errors.Is(err, download.ErrCorrupt):
		// Another try would meet the same, and keep the other models waiting.
		return inconclusive("%v", err), nil
	case library.ModelsFault(err) && !errors.Is(err, hub.ErrUnreachable):
		return failed("%v", err), nil
	}
	return nil, err
}

// obtain uses the user's own copy if it is the same model, and otherwise pulls one into the yard.
func (a *attempt) obtain(ctx context.Context, y *yard) (err error) {
	polite := a.polite(ctx)
	a.model = a.usersCopy()
	if a.model.Path == "" {
		if err := y.makeRoom(a.screened.DiskBytes); err != nil {
			return err
		}
		polite.pause()
		gently(func() { a.model, err = library.New(y.own, polite).Get(ctx, a.screened.Source) })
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

// usersCopy returns the zero Model unless the user has pulled the very files. It changes nothing in the library.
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
