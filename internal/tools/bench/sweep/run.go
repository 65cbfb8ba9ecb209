package sweep

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/serve/estimate"
	"drayman/internal/tools/rig"
)

// Target is what is measured: a rig.Rig, or a Remote.
type Target interface {
	About() rig.About
	Hold(ctx context.Context, expect time.Duration, step func(context.Context, rig.Worker) error) error
	Receipt(context.Context) (json.RawMessage, error)
	Learn(context.Context, []estimate.Sample) error
}

// Remote is a server that drayman does not schedule.
type Remote struct {
	Endpoint   launch.Endpoint
	Model      string
	Inspection json.RawMessage // may be nil
}

// About returns nothing, since only the server itself can be asked.
func (Remote) About() rig.About { return rig.About{} }

// Hold runs the step at once.
func (r Remote) Hold(ctx context.Context, _ time.Duration, step func(context.Context, rig.Worker) error) error {
	return step(ctx, rig.Worker{Endpoint: r.Endpoint, Name: r.Model})
}

// Receipt returns Inspection.
func (r Remote) Receipt(context.Context) (json.RawMessage, error) { return r.Inspection, nil }

// Learn does nothing, since there is no scheduler.
func (Remote) Learn(context.Context, []estimate.Sample) error { return nil }

// Progress receives a run's progress. Token is called from several goroutines.
type Progress interface {
	Begin(Step)
	Token()
	Say(line string)
}

type quiet struct{}

func (quiet) Begin(Step) {}
func (quiet) Token()     {}
func (quiet) Say(string) {}

// Job is one run. Only Target is required.
type Job struct {
	Target    Target
	Options   Options
	Out       string  // the result file, which is rewritten after every step
	Resume    *Result // an unfinished run, whose options Options.Continue gave
	Store     *Store
	Baselines *Store // on PostgreSQL, in place of Options.BestKnown; may be nil
	// WarmUp is the tokens of the warm-up, for a caller whose steps must be short. Zero is the usual.
	WarmUp int
	// FitTo is about how long the run should take where Options give no sizes. Zero takes the full default sizes.
	FitTo time.Duration
	// HoldToLast compares each gate that has no baseline with the last passing
	// result in Store.
	HoldToLast bool
	// Progress may be nil.
	Progress Progress

	keepAliveEvery time.Duration // zero is the usual
}

var errGate = errors.New("a gate failed")

// Run runs a sweep. A failed gate is reported in the result, not as an error.
// If nothing could be measured, the result is nil and no file has changed.
func Run(ctx context.Context, job Job) (*Result, error) {
	r := &runner{Job: job, began: time.Now()}
	if r.Progress == nil {
		r.Progress = quiet{}
	}
	if err := r.prepare(ctx); err != nil {
		return nil, err
	}
	err := r.measure(ctx)
	switch {
	case errors.Is(err, errGate):
		err = nil
	case err == nil:
		r.res.Status, r.res.Finished = Done, time.Now().Format(timeFormat)
		if r.Options.PrefillOnly {
			r.res.Status = PrefillOnlyDone
		}
	case ctx.Err() != nil:
		return r.res, ctx.Err()
	default:
		r.res.Status, r.res.Error = Failed, err.Error()
	}
	r.explain()
	err = cmp.Or(err, r.save())
	if err != nil {
		return r.res, err
	}
	return r.res, r.conclude(ctx)
}

// runner is the state of one run.
type runner struct {
	Job
	began  time.Time
	best   *bestKnown
	server *Server
	res    *Result
	loads  []schedule

	history history
	fitted  Fitted
	allowed allowance
	pace    pace

	pid           int // of the worker that is warm
	bytesPerToken float64
	seeded        bool // the caller chose the seed, so the server may have seen the prompts
	earlierTol    float64
}

func (r *runner) prepare(ctx context.Context) (err error) {
	if err := r.Options.Check(); err != nil {
		return err
	}
	about := r.Target.About()
	if about.Kind != "" && about.Kind != launch.Chat {
		return fmt.Errorf("%s is a model for %s, and a sweep times generated tokens; name a chat model", about.Model, about.Kind)
	}
	if err := r.Options.CheckOutput("--out", r.Out); err != nil {
		return err
	}
	r.best, err = r.readBest(ctx)
	if err != nil {
		return err
	}
	played, err := r.Options.readTrace(ctx)
	if err != nil {
		return err
	}
	r.seeded, r.earlierTol = r.Options.Seed != nil, *cmp.Or(r.Options.Tol, new(earlierTol))
	if r.Resume != nil {
		r.fitted = r.Resume.Drayman.Fitted
	} else if r.FitTo > 0 {
		r.fitted = r.Options.toFit()
	}
	r.Progress.Begin(Step{Name: "loading and warming up"})
	err = r.Target.Hold(ctx, 5*time.Second, func(ctx context.Context, w rig.Worker) error {
		return cmp.Or(r.meet(ctx, w, played), ctx.Err())
	})
	if err != nil {
		return err
	}
	if err := r.readHistory(ctx); err != nil {
		return err
	}
	if err := r.fit(ctx); err != nil {
		return err
	}
	r.holdToHistory()
	r.announce()
	return r.save()
}

// meet learns what the server is, warms it up and begins the result.
func (r *runner) meet(ctx context.Context, w rig.Worker, played *schedule) (err error) {
	about, o := r.Target.About(), &r.Options
	s, err := Discover(ctx, w.Endpoint, o.API, w.Name)
	if err != nil {
		return err
	}
	// A worker may have more room than one request is allowed.
	s.Slots, s.Context = cmp.Or(about.Slots, s.Slots), cmp.Or(min(about.Context, s.Context), about.Context, s.Context)
	s.onToken = r.Progress.Token
	s.Share(about, 0)
	if err := o.settle(s); err != nil {
		return err
	}
	r.loads, err = o.schedules(s, played)
	if err != nil {
		return err
	}
	r.server = s
	if err := r.begin(about); err != nil {
		return err
	}
	if err := r.warmUp(ctx, w); err != nil {
		return err
	}
	o.VocabMax = s.vocabMax
	r.recordOptions()
	if about.Fingerprint != "" {
		r.bytesPerToken = s.bytesPerToken(ctx)
	}
	if r.res.Drayman.Receipt == nil {
		// After the warm-up, so that it has what the engine loads on demand.
		r.res.Drayman.Receipt, err = r.Target.Receipt(ctx)
		if err != nil && ctx.Err() == nil {
			r.note("The launch could not be inspected: %v.", err)
		}
	}
	return nil
}

// recordOptions keeps the options in the result, for a resumed run and for later ones.
func (r *runner) recordOptions() {
	r.res.Drayman.Options = r.Options
	r.res.Drayman.Options.URL = withoutPassword(r.Options.URL)
}

// use switches to a step's worker, and warms it up if it is a new process.
func (r *runner) use(ctx context.Context, w rig.Worker) error {
	r.server.Endpoint = w.Endpoint
	if w.PID != r.pid {
		if err := r.warmUp(ctx, w); err != nil {
			return err
		}
	}
	r.server.eraseAll(ctx)
	return nil
}

func (r *runner) warmUp(ctx context.Context, w rig.Worker) error {
	size := cmp.Or(r.WarmUp, 512)
	if r.fitted != (Fitted{}) && r.Resume == nil {
		size = tinyPrompt
	} else if r.server.API == OpenAI {
		size = slices.Max(append([]int{size, r.Options.InputTokens}, r.Options.Prefill...)) // to calibrate on
	}
	if err := r.timeWarmUp(ctx, size, *r.Options.Seed); err != nil {
		return err
	}
	r.pid = w.PID
	return nil
}

// timeWarmUp sends an unrecorded prompt. Until a prompt has been measured, its time gives the pace.
func (r *runner) timeWarmUp(ctx context.Context, size int, seed int64) error {
	began := time.Now()
	err := r.server.WarmUp(ctx, size, seed)
	if len(r.res.Prompts) == 0 || r.pace.promptTokens == 0 {
		r.pace.promptTokens, r.pace.promptSeconds = min(size, r.server.window()), time.Since(began).Seconds()
	}
	return err
}

var sglangArgs = []string{
	"max_running_requests", "max_total_num_tokens", "chunked_prefill_size", "kv_cache_dtype", "context_length", "mem_fraction_static", "max_mamba_cache_size",
}

// begin makes the result, or takes up the unfinished one.
func (r *runner) begin(about rig.About) error {
	o, s := &r.Options, r.server
	settings, _ := json.Marshal(s.settings) // they came as JSON
	origin := Origin{
		Model: cmp.Or(about.Model, s.Model), WeightsID: about.WeightsID, HardwareID: about.HardwareID, Fingerprint: about.Fingerprint,
		Engine: strings.TrimSpace(s.API + " " + s.Version), Arguments: fmt.Sprintf("%.8x", sha256.Sum256(settings)), Answer: *o.OutputTokens,
		Config: o.Config,
	}
	r.res = r.Resume
	if r.res != nil {
		if was := r.res.Drayman.Origin; was != origin {
			return fmt.Errorf("the run began on another launch (%s on %s, with arguments %s; now %s on %s, with %s); start anew without --resume",
				was.Model, was.Engine, cmp.Or(was.Fingerprint, was.Arguments), origin.Model, origin.Engine, cmp.Or(origin.Fingerprint, origin.Arguments))
		}
		r.res.Status, r.res.Error, r.res.Gates = Running, "", Keyed[Gate]{}
		r.res.Prefill, r.res.Decode = union(r.res.Prefill, nil), union(r.res.Decode, nil) // the file may lack either
		r.takeBaselines()                                                                 // the gates are judged anew
		return nil
	}
	host := ""
	if u, err := url.Parse(o.URL); err == nil {
		host = u.Hostname()
	}
	o.Card = cmp.Or(o.Card, about.Hardware, host)
	r.res = &Result{
		Card: o.Card, Config: o.Config, Started: r.began.Format(timeFormat), Context: s.window(), Protocol: Protocol, API: s.API,
		Template: o.Template, Tol: o.Tol, ServerArgs: object{}, Status: Running, Seed: *o.Seed,
		Prefill: Keyed[Prefill]{}, Decode: Keyed[Decode]{}, Gates: Keyed[Gate]{}, Prompts: []PromptReceipt{},
		Drayman: &Provenance{
			Version: version, ID: strings.ToLower(rand.Text()[:8]), Origin: origin, Settings: s.settings,
			Fitted: r.fitted, EarlierTol: r.earlierTol,
		},
	}
	r.takeBaselines()
	if len(s.entry) > 0 {
		r.res.ServedModel = s.entry
	}
	for _, name := range sglangArgs {
		r.res.ServerArgs[name] = s.info.Get(name).Value()
	}
	if s.Context == 0 {
		r.note("The server does not tell its context length, so %d is assumed.", assumedContext)
	} else if s.API != SGLang {
		r.res.ServerArgs["context_length"] = s.Context
	}
	return nil
}

// takeBaselines records the card's figures, and which baselines are this launch's.
func (r *runner) takeBaselines() {
	card, p := r.res.Card, r.res.Drayman
	r.res.BestKnownBefore, p.Baselines = r.best.card(card), map[string]float64{}
	for key := range r.res.BestKnownBefore {
		if base := r.best.lookup(card, key, p.Origin); base.value > 0 && gated.MatchString(key) {
			p.Baselines[key] = base.value
		}
	}
	if cards := slices.Sorted(maps.Keys(r.best.cards)); len(cards) > 0 && !slices.Contains(cards, card) {
		r.note("%s has no card %q, only %.200q.", r.best.path, card, strings.Join(cards, ", "))
	}
}

func (r *runner) measure(ctx context.Context) error {
	if err := r.prefill(ctx); err != nil {
		return err
	}
	if err := r.decode(ctx); err != nil {
		return err
	}
	return r.openLoop(ctx)
}

// step runs measure with the machine to itself. measure may be run again after
// an interruption, so it must not change the result.
func (r *runner) step(ctx context.Context, name string, expect float64, measure func(context.Context) error) error {
	r.Progress.Begin(r.next(name))
	tries := 0
	err := r.Target.Hold(ctx, seconds(expect), func(ctx context.Context, w rig.Worker) (err error) {
		tries++
		if tries > 1 {
			r.Progress.Say(name + ": it was interrupted, and starts again")
		}
		err = r.use(ctx, w)
		if err == nil {
			err = measure(ctx)
		}
		return cmp.Or(ctx.Err(), err)
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (r *runner) gate(key string) error {
	measured, base := r.res.metric(key), r.baselineOf(key)
	threshold := r.res.threshold(key, base.value)
	g := judge(measured, base, threshold)
	r.res.Gates[key] = g
	if g.Verdict == Fail && !r.Options.NoEarlyExit && !r.Options.Accept {
		r.res.Status = fmt.Sprintf("%s at %s: %.1f < %.2f x best %v", EarlyExit, key, measured.Median, threshold/base.value, base.value)
		return errGate
	}
	return r.save()
}

func (r *runner) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.res.Drayman.Notes, text) {
		r.res.Drayman.Notes = append(r.res.Drayman.Notes, text)
	}
}

func (r *runner) save() error {
	if r.Out == "" {
		return nil
	}
	if err := writeJSON(r.Out, r.res); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// conclude passes a finished result to the best-known file, the store and the
// scheduler. A failure of one does not stop the others.
func (r *runner) conclude(ctx context.Context) error {
	var errs []error
	lowers := r.res.accepted() && len(r.res.Drayman.Baselines) > len(r.res.Drayman.Earlier)
	if (r.Options.UpdateBest && r.res.Status == Done || lowers) && r.best.path != "" {
		raised, err := r.updateBest(ctx)
		errs = append(errs, err)
		if err == nil {
			r.Progress.Say(fmt.Sprintf("new best in %s: %s", r.best.path, cmp.Or(strings.Join(raised, ", "), "none")))
		}
	}
	if r.Store != nil {
		errs = append(errs, r.Store.Put(ctx, r.res))
	}
	if timings := r.timings(); len(timings) > 0 {
		if err := r.Target.Learn(ctx, timings); err != nil {
			r.Progress.Say("the scheduler did not take the timings: " + err.Error())
		}
	}
	return errors.Join(errs...)
}
