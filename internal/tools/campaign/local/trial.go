package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/serve/recipe"
	"drayman/internal/text/progress"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/screen"
	"drayman/internal/tools/rig"
)

const logLines = 30

// trial is one launch of an attempt's model, with the results so far.
type trial struct {
	*attempt
	rig     rig.Rig
	about   rig.About
	verdict campaign.Verdict
	caveats []string // remarks to add to a passing verdict
	// lastStep is how long the latest step took. stopped is set if the scheduler
	// or the time limit ended the trial.
	lastStep time.Duration
	stopped  error
}

func (a *attempt) try(ctx context.Context) (*campaign.Verdict, error) {
	r, err := a.Lender.Open(ctx, rig.Spec{Guest: a.withProjector(a.guest()), Class: class})
	if err != nil {
		return nil, err
	}
	defer r.Close()
	t := &trial{attempt: a, rig: r, about: r.About()}
	t.verdict = campaign.Verdict{Status: campaign.Passed, Fingerprint: t.about.Fingerprint, Hardware: t.about.Hardware}
	progress.Note(a.Progress, fmt.Sprintf("%s: checking it as a model of kind %s, whenever the server has nothing more urgent", a.request.Source, t.about.Kind))
	if err := t.steps(ctx); err != nil {
		return t.blame(ctx, err)
	}
	t.verdict.Cause = screen.OneLine(strings.Join(t.caveats, "; "))
	return &t.verdict, t.saveRecipe(ctx)
}

func (t *trial) steps(ctx context.Context) error {
	for _, c := range checksFor(t.about.Kind) {
		if err := t.check(ctx, c); err != nil {
			return err
		}
	}
	if err := t.excuse("its sweep was cut short", t.sweep(ctx)); err != nil || t.verdict.Receipt != nil {
		return err
	}
	return t.excuse("there is no receipt", t.turn(ctx, func(ctx context.Context, _ rig.Worker) (err error) {
		t.verdict.Receipt, err = t.rig.Receipt(ctx)
		return err
	}))
}

// finding is an error that a check found in the model, rather than one from the
// scheduler.
type finding struct{ error }

// step runs work with the machine to itself, and again if it is preempted. An
// error that did not come from work is kept in t.stopped.
func (t *trial) step(ctx context.Context, expect time.Duration, work func(context.Context, rig.Worker) error) error {
	var own error
	err := t.rig.Hold(ctx, expect, func(ctx context.Context, w rig.Worker) error {
		return t.timed(ctx, func(ctx context.Context) error {
			began := time.Now()
			own = work(ctx, w)
			t.lastStep = time.Since(began)
			return own
		})
	})
	if err != nil && (own == nil || !errors.Is(err, own) || ctx.Err() != nil) && !errors.Is(context.Cause(ctx), errCrowded) {
		t.stopped = err
	}
	return err
}

func (t *trial) turn(ctx context.Context, work func(context.Context, rig.Worker) error) error {
	return t.step(ctx, cmp.Or(t.lastStep, time.Second), work)
}

// excuse records the failure of an optional step as a caveat. It returns an
// error only if the trial was stopped.
func (t *trial) excuse(what string, err error) error {
	if err != nil && t.stopped == nil {
		t.caveats = append(t.caveats, what+": "+err.Error())
	}
	return t.stopped
}

func (t *trial) check(ctx context.Context, c check) error {
	detail, err := c.run(ctx, t.turn)
	if t.stopped != nil {
		return t.stopped
	} else if err != nil {
		detail = err.Error()
	}
	t.verdict.Checks = append(t.verdict.Checks, campaign.Check{Name: c.name, Passed: err == nil, Detail: screen.OneLine(detail)})
	if err == nil || c.advisory {
		return t.excuse("it runs, but may be untrained or badly converted", err)
	}
	return finding{fmt.Errorf("the check %q failed: %w", c.name, err)}
}

var (
	// machineFault matches what would stop any model from loading.
	machineFault = regexp.MustCompile(`(?i)shared librar|Library not loaded|SIG(ILL|TERM|INT|HUP)\b|status 12[67]\b|fork/exec|cannot start|` +
		`(invalid|unknown|handling) argument[: ]+"?-|driver version|no CUDA-capable|No space left|Permission denied|Too many open files|Input/output error|couldn't bind|` +
		`ECC error|busy or unavailable|fallen off the bus`)
	// shortage matches a crash for lack of memory or time, which might not happen
	// again.
	shortage = regexp.MustCompile(`SIG(KILL|BUS)|out of memory|bad_alloc|Resource temporarily unavailable|not ready after`)
	// schedulersWords matches the parts of the scheduler's message that concern
	// the temporary model, which is gone by the time that anyone reads the
	// verdict.
	schedulersWords = regexp.MustCompile(`^model "[^"]*": |\. It is (backing off|quarantined) .*$`)
	aboutTheWorker  = []reason.Code{reason.LoadFailed, reason.WorkerExited, reason.BackingOff, reason.Quarantined}
	aboutTheRoom    = []reason.Code{reason.OutOfMemory, reason.LoadTimeout, reason.NeverFits, reason.WorkerStalled}
)

// blame turns a failure into a verdict, or returns an error if it says nothing
// about the model.
func (t *trial) blame(ctx context.Context, err error) (*campaign.Verdict, error) {
	why := reason.Of(err, reason.Internal)
	cause := schedulersWords.ReplaceAllString(why.Message, "")
	var v *campaign.Verdict
	switch worker := slices.Contains(aboutTheWorker, why.Code); {
	case errors.Is(err, errTimeLimit):
		v = inconclusive("its checks did not end within the time limit of %s; raise `time_limit`", t.timeLimit())
	case errors.As(err, new(finding)):
		v = failed("%v", err)
	case worker && machineFault.MatchString(cause):
		return nil, fmt.Errorf("the engine does not run here, which says nothing about the model: %s", cause)
	case slices.Contains(aboutTheRoom, why.Code), worker && shortage.MatchString(cause):
		v = inconclusive("%s", cause)
	case worker:
		v = failed("%s", cause)
	default:
		return nil, err
	}
	lines, _ := t.rig.Log(ctx, logLines) // a model that never started has none
	for i := range lines {
		lines[i] = screen.OneLine(lines[i])
	}
	t.verdict.Status, t.verdict.Cause, t.verdict.Log = v.Status, v.Cause, strings.Join(lines, "\n")
	return &t.verdict, nil
}

func (t *trial) saveRecipe(ctx context.Context) error {
	evidence, err := json.Marshal(map[string]any{
		"source": t.screened.Source, "intent": t.request.Intent, "checks": t.verdict.Checks, "figures": t.verdict.Figures,
	})
	if err != nil {
		return err
	}
	g := t.guest()
	saved, err := t.Recipes.Save(ctx, recipe.Recipe{
		Origin: recipe.Validated, Engine: recipe.LlamaCpp, Model: cmp.Or(t.request.Source.Repo, t.request.Source.Path), Hardware: t.about.Hardware,
		Context: cmp.Or(t.about.Context, g.Context), Cards: g.GPUs, GPUs: len(g.GPUs), Args: g.Args, Notes: t.verdict.Cause,
		WeightsID: t.about.WeightsID, HardwareID: t.about.HardwareID, Fingerprint: t.about.Fingerprint, Evidence: evidence,
	})
	t.verdict.Recipe = saved.ID
	return err
}
