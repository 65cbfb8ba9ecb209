package tune

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/serve/recipe"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/rig"
)

// Options are a user's request.
type Options struct {
	// Model is a configured model. With Source, it only names the result.
	Model, Source string
	Workload      Workload // without Concurrency, the model's slots, or a few if they share a cache
	Prompts       []string // users' messages to send in place of random tokens
	Context       int      // zero is the model's
	Limit         Latency
	Budget        time.Duration
	Values        map[string][]string // by knob, from Knob.Parse
	NoSave        bool
	Own           Own
}

// Recipes is where outcomes are kept.
type Recipes interface {
	Stored(context.Context) ([]recipe.Recipe, error)
	Save(context.Context, recipe.Recipe) (recipe.Recipe, error)
}

// Tuner searches on this machine.
type Tuner struct {
	Lender   rig.Lender
	Recipes  Recipes
	Progress progress.Reporter
}

// Tune searches, and stores the chosen launch as a recipe. If that fails, it returns the result with the error.
func (t Tuner) Tune(ctx context.Context, o Options) (*Result, error) {
	l := &lab{Options: o, lender: t.Lender, progress: t.Progress, seed: 1 + rand.Int64N(1<<40)}
	about, err := l.prepare(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := t.Recipes.Stored(ctx)
	if err != nil {
		return nil, err
	}
	before, _ := recipe.Auto(stored, about.WeightsID, about.HardwareID)
	progress.Note(t.Progress, fmt.Sprintf("tuning %s for up to %s: %s", o.Model, roughly(o.Budget), l.Workload))
	values, kept := o.Own.keep(o.Values)
	if len(kept) > 0 {
		progress.Note(t.Progress, fmt.Sprintf("left as the model's configuration sets them: %s; --%s and the like list values to try", strings.Join(kept, ", "), kept[0]))
	}
	l.began = time.Now()
	asked := l.Workload
	l.fit(ctx, about)
	if l.Workload != asked {
		progress.Note(t.Progress, fmt.Sprintf("shortened to fit the budget: %s", l.Workload))
	}
	if needsWidth(about, l.Workload) {
		l.settleWidth(ctx, about.Slots)
	}
	l.runs = map[string]int{}
	// GOMAXPROCS respects a container's share of the cores, which llama-server does not.
	space := NewSpace(about.Command, l.Workload, runtime.GOMAXPROCS(0), values)
	if about.PredictionHeads && len(o.Prompts) > 0 && values[speculation] == nil {
		space.addHeads()
	}
	r := Search(ctx, l, Plan{
		Workload: l.Workload, Limit: o.Limit, Budget: o.Budget, First: earlierWinner(before), Space: space,
		OnTrial: func(trial Trial) { progress.Note(t.Progress, trial.Line(o.Budget)) },
	})
	r.Model, r.Hardware, r.Context, r.Began = o.Model, about.Hardware, about.Context, l.began.UTC()
	r.Width, r.sharesCache = l.width, sweep.SharedCache(about) > 0
	if l.Workload != asked {
		r.Asked = &asked
	}
	chosen := r.Choice()
	if chosen == nil {
		return r, nil
	}
	r.Settings = chosen.Setting.yaml(o.Context)
	r.Overruled = o.Own.overrule(chosen.Setting, o.Context)
	if !o.NoSave && outranks(before, r.Outcome) {
		r.Kept = before.ID
	} else if !o.NoSave {
		r.Recipe, err = t.save(ctx, r, l.spec(chosen.Setting).Guest, about)
	}
	r.Command = chosen.Command
	if r.Recipe != "" && r.Recipe != before.ID {
		r.Replaces = before.ID
	}
	return r, err
}

// earlierWinner returns the setting of the previous recipe. It is measured
// again, so that a short search does not replace a good recipe without
// comparing them.
func earlierWinner(before recipe.Recipe) []Setting {
	if r := evidenceOf(before); r != nil {
		return []Setting{r.Choice().Setting}
	}
	return nil
}

// outranks reports whether a recipe has better evidence than a new search, which then must not replace it.
func outranks(before recipe.Recipe, outcome Outcome) bool {
	earlier := evidenceOf(before)
	return outcome == Unconfirmed && earlier != nil && earlier.Outcome != Unconfirmed
}

// evidenceOf returns the search that chose a recipe, or nil.
func evidenceOf(tuned recipe.Recipe) *Result {
	var r Result
	if tuned.Origin != recipe.Tuned || json.Unmarshal(tuned.Evidence, &r) != nil || r.Version != Version || r.Choice() == nil {
		return nil
	}
	return &r
}

func (t Tuner) save(ctx context.Context, r *Result, guest *rig.Guest, about rig.About) (id string, err error) {
	evidence, err := json.Marshal(r)
	if err != nil {
		return "", err
	}
	w := r.Workload
	saved, err := t.Recipes.Save(ctx, recipe.Recipe{
		Origin: recipe.Tuned, Engine: recipe.LlamaCpp, Model: r.Model, Hardware: about.Hardware,
		Workload: recipe.Workload{ISL: w.ISL, OSL: w.OSL, Concurrency: w.Concurrency},
		Context:  guest.Context, Slots: guest.Slots, Args: guest.Args, GPUs: cards(r.Choice()),
		Notes:     strings.Join(append([]string{r.Summary}, r.Notes()...), " "),
		WeightsID: about.WeightsID, HardwareID: about.HardwareID, Fingerprint: r.Choice().Fingerprint, Evidence: evidence,
	})
	if err != nil {
		return "", err
	}
	return saved.ID, nil
}

func cards(c *Candidate) (n int) {
	for pool := range c.Memory {
		if strings.HasPrefix(pool, "gpu") {
			n++
		}
	}
	return n
}

// lab runs each trial on a new guest process. That keeps only one in memory,
// and counts the variation between processes of one launch as noise.
type lab struct {
	Options
	lender   rig.Lender
	progress progress.Reporter
	seed     int64 // every launch gets the same prompts
	began    time.Time
	last     time.Duration // the length of the last run, for other callers' ETAs
	width    int           // of a shared cache; zero is all of its slots
	// runs counts the runs of each launch with a shared cache, by fingerprint. It
	// is nil until the search begins.
	runs map[string]int
}

const firstGuess = 10 * time.Second

func (l *lab) spec(s Setting) rig.Spec {
	spec := rig.Spec{Guest: &rig.Guest{Source: l.Source, Context: l.Context, Slots: s.Slots(), Args: s.Args()}}
	if l.Source == "" {
		spec.Model = l.Model
	}
	return spec
}

// prepare fetches the model before the budget starts, and settles the workload.
func (l *lab) prepare(ctx context.Context) (rig.About, error) {
	r, err := l.lender.Open(ctx, l.spec(nil))
	if err != nil {
		return rig.About{}, err
	}
	about, w := r.About(), &l.Workload
	if sweep.SharedCache(about) > 0 {
		w.Concurrency = cmp.Or(w.Concurrency, min(about.Slots, usualConcurrency))
	}
	w.Concurrency = cmp.Or(w.Concurrency, about.Slots)
	if len(l.Prompts) > 0 {
		w.Prompts, w.ISL = len(l.Prompts), max(estimate.Rough(len(strings.Join(l.Prompts, ""))/len(l.Prompts)), 1)
		w.Rounds = max(w.Rounds, (w.Prompts-1)/max(w.Concurrency, 1)+1) // each is sent at least once
	}
	switch err = r.Close(); {
	case !about.Kind.Serves(launch.Chat):
		err = fmt.Errorf("%s is of kind %s, but only models that generate text can be tuned", l.Model, about.Kind)
	case w.ISL+w.OSL >= about.Context:
		err = fmt.Errorf("%d tokens in and %d out need more than the context of %s, which is %d; lower --isl or --osl, or raise --context if the model allows",
			w.ISL, w.OSL, l.Model, about.Context)
	}
	return about, err
}

func (l *lab) Elapsed() time.Duration { return time.Since(l.began) }

var errTooSlow = errors.New("too slow")

func (l *lab) Try(ctx context.Context, s Setting, run, whole time.Duration) (t Trial) {
	ctx, cancel := context.WithTimeout(ctx, whole)
	defer cancel()
	go l.remind(ctx, s)
	var got sweep.Figures
	var timing []estimate.Sample
	r, err := l.lender.Open(ctx, l.spec(s))
	if err == nil {
		about := r.About()
		t.Launch = Launch{about.Fingerprint, about.Memory, about.Command}
		err = r.Hold(ctx, min(run, whole, cmp.Or(l.last, firstGuess)), func(ctx context.Context, worker rig.Worker) (err error) {
			got, timing, err = l.measure(ctx, worker, about, run)
			return err
		})
		// Record the timings of every launch, so that whichever is served has a
		// measured ETA from its first request.
		if err == nil && len(timing) > 0 {
			if err := r.Learn(ctx, timing); err != nil && ctx.Err() == nil {
				progress.Note(l.progress, "the scheduler did not take the timings: "+err.Error())
			}
		}
		err = cmp.Or(err, r.Close())
	}
	switch {
	case err == nil:
		t.End, t.RunMs, l.last = Measured, 1000*got.Seconds, duration(1000*got.Seconds)
		t.Figures = Figures{got.OutputRate, Latency{got.TTFT.P95, got.PerToken.P95, got.EndToEnd.P95}}
	case errors.Is(err, errTooSlow):
		t.End = TooSlow
	case ctx.Err() != nil:
		t.End = OutOfTime
	default:
		t.End, t.Cause = Failed, err.Error()
	}
	return t
}

// remind prints progress during a long trial.
func (l *lab) remind(ctx context.Context, s Setting) {
	const every = 10 * time.Second
	for took := every; sleep.For(ctx, every); took += every {
		progress.Note(l.progress, fmt.Sprintf("%3.0f%%  running  %s: %s so far", 100*l.Elapsed().Seconds()/l.Budget.Seconds(), s, roughly(took)))
	}
}

func (l *lab) measure(ctx context.Context, worker rig.Worker, about rig.About, limit time.Duration) (sweep.Figures, []estimate.Sample, error) {
	const warmUp = 16 // tokens: enough to page in the weights
	w := l.Workload
	server, err := sweep.Discover(ctx, worker.Endpoint, sweep.LlamaCpp, worker.Name)
	if err == nil {
		server.Share(about, l.width)
		err = server.WarmUp(ctx, min(warmUp, w.ISL), 0)
	}
	if err != nil {
		return sweep.Figures{}, nil, err
	}
	limited, cancel := context.WithTimeoutCause(ctx, limit, errTooSlow)
	defer cancel()
	run := sweep.Workload{Input: w.ISL, Output: w.OSL, Concurrency: w.Concurrency, Rounds: w.Rounds, Seed: l.seed, Texts: l.Prompts}
	got, err := server.Measure(limited, run)
	switch {
	case err != nil:
		return got, nil, cmp.Or(context.Cause(limited), err)
	case got.OutputRate <= 0:
		return got, nil, errors.New("it generated nothing")
	case l.runs == nil:
		return got, nil, nil
	case sweep.SharedCache(about) == 0 || w.Concurrency == 1:
		return got, server.Timing(ctx, got), nil
	}
	// For a shared cache, the scheduler needs the timing of a request that runs
	// alone, and accounts for concurrency itself. That takes an extra request, so
	// it is measured only on a launch's second run, which poor launches do not
	// get.
	l.runs[about.Fingerprint]++
	if l.runs[about.Fingerprint] != 2 {
		return got, nil, nil
	}
	run.Concurrency, run.Rounds = 1, 1
	alone, _ := server.Measure(ctx, run) // a request that failed gives no timing
	return got, server.Timing(ctx, alone), nil
}
