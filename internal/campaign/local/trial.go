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

	"drayman/internal/campaign"
	"drayman/internal/campaign/screen"
	"drayman/internal/progress"
	"drayman/internal/reason"
	"drayman/internal/recipe"
	"drayman/internal/rig"
)

const logLines = 30

// trial is an attempt whose model has a rig.
type trial struct {
	*attempt
	rig     rig.Rig
	about   rig.About
	verdict campaign.Verdict
	caveats []string // of a pass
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
	if err := t.sweep(ctx); err != nil {
		return err
	}
	err := t.step(ctx, time.Second, func(ctx context.Context, _ rig.Worker) (err error) {
		t.verdict.Receipt, err = t.rig.Receipt(ctx)
		return err
	})
	return t.excuse("there is no receipt", err)
}

// finding is a step's own error, as against the scheduler's.
type finding struct{ cause string }

func (f finding) Error() string { return f.cause }

// step has the machine to itself, and may be run again if it gives way.
func (t *trial) step(ctx context.Context, expect time.Duration, work func(context.Context, rig.Worker) error) error {
	return t.rig.Hold(ctx, expect, func(ctx context.Context, w rig.Worker) error {
		return t.timed(ctx, func(ctx context.Context) error {
			if err := work(ctx, w); err != nil {
				return finding{err.Error()}
			}
			return nil
		})
	})
}

// excuse turns the finding of a step that the verdict does not depend on into a caveat.
func (t *trial) excuse(what string, err error) error {
	if found, ok := errors.AsType[finding](err); ok {
		t.caveats = append(t.caveats, what+": "+found.cause)
		return nil
	}
	return err
}

func (t *trial) check(ctx context.Context, c check) error {
	var detail string
	err := t.step(ctx, time.Second, func(ctx context.Context, w rig.Worker) (err error) {
		detail, err = c.run(ctx, w)
		return err
	})
	found, wrong := errors.AsType[finding](err)
	if err != nil && !wrong {
		return err
	}
	t.verdict.Checks = append(t.verdict.Checks, campaign.Check{Name: c.name, Passed: !wrong, Detail: screen.OneLine(cmp.Or(found.cause, detail))})
	switch {
	case !wrong:
		return nil
	case c.advisory:
		return t.excuse("it runs, but may be untrained or badly converted", err)
	}
	return finding{fmt.Sprintf("the check %q failed: %s", c.name, found.cause)}
}

var (
	// machineFault matches what would stop any model from loading.
	machineFault = regexp.MustCompile(`(?i)shared librar|Library not loaded|SIG(ILL|TERM|INT|HUP)\b|status 12[67]\b|fork/exec|cannot start|` +
		`(invalid|unknown|handling) argument[: ]+"?-|driver version|no CUDA-capable|No space left|Permission denied|Too many open files|Input/output error|couldn't bind`)
	// shortage matches a death that another moment, or a larger budget, might not have brought.
	shortage = regexp.MustCompile(`SIGKILL|out of memory|not ready after`)
	// schedulersWords are about a guest that is gone by the time that anyone reads them.
	schedulersWords = regexp.MustCompile(`^model "[^"]*": |\. It is (backing off|quarantined) .*$`)
	aboutTheWorker  = []reason.Code{reason.LoadFailed, reason.WorkerExited, reason.WorkerStalled, reason.BackingOff, reason.Quarantined}
	aboutTheRoom    = []reason.Code{reason.OutOfMemory, reason.LoadTimeout, reason.NeverFits}
)

// blame decides whether a failure is the model's.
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
