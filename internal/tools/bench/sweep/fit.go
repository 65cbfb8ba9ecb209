package sweep

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"drayman/internal/tools/rig"
)

// This file chooses the sizes that no flag gave, so that a run takes about
// Job.FitTo. A first run takes the largest that fit. A later run repeats them,
// so that its figures can be compared, unless the launch has become far too
// slow for them. Even then it keeps the smallest prompt and one stream, so that
// there is a verdict.

// Fitted says which options were left to be fitted to the machine.
type Fitted struct {
	Prefill bool `json:"prefill,omitempty"`
	Conc    bool `json:"conc,omitempty"`
	Answer  bool `json:"output-tokens,omitempty"`
}

func (o *Options) toFit() Fitted {
	if o.openLoop() {
		return Fitted{}
	}
	decodes := !o.PrefillOnly && (o.Conc == nil || len(o.levels()) > 0)
	return Fitted{Prefill: o.Prefill == nil, Conc: decodes && o.Conc == nil, Answer: decodes && o.OutputTokens == nil}
}

// The sizes to choose from, beside the defaults. There are few, so that separate runs are likely to have some in common.
var (
	smallerSizes  = []int{32, 128, 512, 2048}
	answerLengths = []int{shortAnswer, 128, 64, 32, 16, 8}
)

const (
	// phaseShare is the part of the time that prefill gets, and decode too. The rest is for loading and warming up.
	phaseShare = 0.45
	// A phase may exceed its share of the time by these factors before a size is
	// dropped: firstSlack for newly chosen sizes, and laterSlack for those that
	// an earlier run measured.
	firstSlack, laterSlack = 1.4, 2.5
	// farSlower is the factor beyond which a slowdown is plain enough to need neither every size nor every repetition.
	farSlower = 4
	// A run moves to larger sizes once a phase has time for outgrown times the
	// earlier ones. So a first run on a busy machine does not keep all later ones
	// small.
	outgrown = 8
	// tinyPrompt is the warm-up of a run that does not know yet how slow the server is.
	tinyPrompt = 8
)

// allowance is the seconds that each phase may take before it is cut short. Zero is no limit.
type allowance struct{ prefill, decode float64 }

// probe estimates the server's speed. It times ever longer prompts until one
// takes long enough to measure, and then a few generated tokens.
func (r *runner) probe(ctx context.Context, w rig.Worker) error {
	if err := r.use(ctx, w); err != nil {
		return err
	}
	enough := r.FitTo.Seconds() / 120
	for _, size := range smallerSizes {
		if size+headroom > r.server.window() {
			break
		}
		if err := r.timeWarmUp(ctx, size, freshSeed()); err != nil {
			return err
		}
		if r.pace.promptSeconds > enough {
			break
		}
	}
	if len(r.Options.levels()) > 0 {
		const tokens = 8
		// If this fails, so will the first round, which reports it properly.
		if got := r.server.sized(ctx, tinyPrompt, tokens, freshSeed()); got.Error == "" {
			// So few tokens may arrive in one chunk, and then only the total time
			// shows their speed.
			whole := max(got.Total/1000-r.pace.prompt(tinyPrompt), got.Total/2000)
			r.pace.token = max(got.PerToken()/1000, whole/tokens)
		}
	}
	return ctx.Err()
}

// fit chooses the sizes that no flag gave.
func (r *runner) fit(ctx context.Context) error {
	o, p := &r.Options, r.res.Drayman
	if p.Fitted == (Fitted{}) || r.Resume != nil {
		return nil
	}
	r.Progress.Begin(Step{Name: "timing the machine"})
	if err := r.Target.Hold(ctx, 10*time.Second, r.probe); err != nil {
		return err
	}
	r.choose()
	if r.server.API == OpenAI && len(o.Prefill) > 0 {
		// Tokens per word were calibrated on a tiny prompt, which is too imprecise
		// for the chosen sizes.
		return r.Target.Hold(ctx, seconds(r.pace.prompt(o.Prefill[0])), func(ctx context.Context, w rig.Worker) error {
			r.server.Endpoint = w.Endpoint
			return r.server.calibrate(ctx, o.Prefill[0], freshSeed())
		})
	}
	return nil
}

// choose sets the sizes from the pace, the baselines and the earlier results.
func (r *runner) choose() {
	o, p := &r.Options, r.res.Drayman
	share := r.FitTo.Seconds() * phaseShare
	if p.Fitted.Prefill {
		r.fitPrefill(share)
	}
	if p.Fitted.Answer || p.Fitted.Conc {
		r.fitDecode(share)
	}
	p.Answer = *o.OutputTokens
	r.recordOptions()
}

// prefillTime and decodeTime count the default repetitions, so that asking for more does not change the sizes.
func (r *runner) prefillTime(sizes []int) (total float64) {
	for _, size := range sizes {
		if size+headroom <= r.res.Context {
			total += defaultReps * r.pace.prompt(size)
		}
	}
	return total
}

func (r *runner) decodeTime(levels []int, answer int) (total float64) {
	for _, streams := range levels {
		total += defaultDecReps * r.pace.round(streams, answer)
	}
	return total
}

// within returns the longest prefix of values that takes no longer than limit,
// but no fewer than least of them.
func within(values []int, least int, limit float64, takes func([]int) float64) []int {
	for len(values) > least && takes(values) > limit {
		values = values[:len(values)-1]
	}
	return values
}

func merged(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func (r *runner) fitPrefill(share float64) {
	o := &r.Options
	choices := slices.Concat(slices.DeleteFunc(slices.Clone(smallerSizes), func(size int) bool { return size >= o.Prefill[0] }), o.Prefill)
	r.allowed.prefill = share * firstSlack
	if chosen := within(choices, 1, share, r.prefillTime); len(chosen) < len(choices) {
		o.Prefill = chosen[max(len(chosen)-len(shortSizes), 0):]
	}
	if last := r.history.latest(func(old *Result) bool { return old.Drayman.Fitted.Prefill && len(old.Drayman.Options.Prefill) > 0 }); last != nil && !o.Accept {
		earlier := last.Drayman.Options.Prefill
		if r.pace.prompt(slices.Max(earlier)*outgrown)*defaultReps < share {
			earlier = merged(earlier, o.Prefill)
		}
		o.Prefill, r.allowed.prefill = earlier, share*laterSlack
	}
	baseline := func(size int) float64 { return r.res.Drayman.Baselines["prefill_"+strconv.Itoa(size)] }
	set := slices.DeleteFunc(slices.Clone(choices), func(size int) bool { return baseline(size) == 0 || size+headroom > r.res.Context })
	switch {
	case len(set) == 0:
	case r.pace.prompt(set[0]) < farSlower*float64(set[0])/baseline(set[0]):
		// Baselines that were set are all checked, however long that takes.
		o.Prefill, r.allowed.prefill = merged(o.Prefill, set), 0
		return
	default:
		o.Prefill = set
	}
	// The probe is imprecise, so drop only sizes that are far too slow. The rest
	// is decided as each size is timed.
	r.trim("prefill", &o.Prefill, within(o.Prefill, 1, 2*r.allowed.prefill, r.prefillTime))
}

func (r *runner) fitDecode(share float64) {
	o, fitted := &r.Options, r.res.Drayman.Fitted
	longest, limit, slack := *o.OutputTokens, share, firstSlack
	set := r.best.lookup(r.res.Card, "decode_C1", r.res.Drayman.Origin)
	last := r.history.latest(func(old *Result) bool { return old.Drayman.Fitted.Answer })
	switch {
	case set.value > 0:
		if fitted.Answer && set.answer <= cmp.Or(longest, shortAnswer) {
			longest = cmp.Or(set.answer, longest)
		}
		if r.pace.token < farSlower/set.value {
			o.OutputTokens = &longest
			return
		}
		limit, slack = share*laterSlack, laterSlack
	case last != nil && !o.Accept && r.decodeTime(o.Conc, last.Drayman.Answer*outgrown) >= share:
		if fitted.Answer {
			longest = last.Drayman.Answer
		}
		limit, slack = share*laterSlack, laterSlack
	}
	if fitted.Answer {
		levels := o.Conc
		if !fitted.Conc {
			levels = []int{1, 2, 4} // asking for more streams does not change the length either
		}
		answer := longest
		if r.decodeTime(levels, answer) > limit {
			for _, shorter := range answerLengths {
				if shorter < cmp.Or(answer, ownAnswer) && r.decodeTime(levels, answer) > share {
					answer = shorter
				}
			}
		}
		o.OutputTokens = &answer
	}
	r.allowed.decode = share * slack
	r.trimDecode(1)
}

// trimPrefill drops the sizes that do not fit at the speed measured so far, but
// keeps the first keep.
func (r *runner) trimPrefill(keep int) {
	if r.allowed.prefill > 0 {
		r.trim("prefill", &r.Options.Prefill, within(r.Options.Prefill, keep, r.allowed.prefill, r.prefillTime))
	}
}

// trimDecode does the same for the numbers of streams.
func (r *runner) trimDecode(keep int) {
	if o := &r.Options; r.allowed.decode > 0 && r.res.Drayman.Fitted.Conc {
		r.trim("conc", &o.Conc, within(o.Conc, keep, r.allowed.decode, func(levels []int) float64 { return r.decodeTime(levels, *o.OutputTokens) }))
	}
}

func (r *runner) trim(flag string, values *[]int, kept []int) {
	if len(kept) == len(*values) {
		return
	}
	r.note("--%s %s would have taken too long here, and was left out. Name it to have it measured.", flag, list((*values)[len(kept):]))
	*values = kept
	r.recordOptions()
}

// plainlySlower reports whether a fitted figure is so far below its baseline that repeating it would only take time.
func (r *runner) plainlySlower(key string, measured Summary) bool {
	p := r.res.Drayman
	fitted := p.Fitted.Prefill && p.Fitted.Answer
	return fitted && !r.Options.Accept && measured.N > 0 && measured.Max*farSlower < p.Baselines[key] && time.Since(r.began) > r.FitTo/4
}
