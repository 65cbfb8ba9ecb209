package sweep

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/text/phrase"
)

// Step is the part of a run that begins now.
type Step struct {
	Name string
	// Number and Total count the steps. The warm-up has neither, nor any times.
	Number, Total int
	// Takes is how long it should take, and After how long the later steps should.
	Takes, After time.Duration
	// Guessed says that decode is still to come, and that no generated token has been timed.
	Guessed bool
}

// Left describes the time left in the run, given how long this step has run. It
// is empty if that is unknown.
func (s Step) Left(elapsed time.Duration) string {
	if s.Total == 0 {
		return ""
	}
	// A step that is overdue shows that the later ones will be slower too.
	overdue := min(max(elapsed.Seconds()/max(s.Takes.Seconds(), 1), 1), 100)
	left := max(s.Takes-elapsed, 0) + seconds(s.After.Seconds()*overdue)
	if left > time.Minute {
		left = left.Round(5 * time.Second)
	}
	word := "about"
	if s.Guessed {
		word = "perhaps"
	}
	return fmt.Sprintf("%s %s left", word, max(left.Round(time.Second), time.Second))
}

// remaining returns the expected seconds of each step that is still to run.
func (r *runner) remaining() (steps []float64) {
	o := &r.Options
	repeat := func(times int, each float64) { steps = append(steps, slices.Repeat([]float64{each}, max(times, 0))...) }
	for _, size := range o.Prefill {
		if cell := r.res.Prefill[strconv.Itoa(size)]; r.res.PrefillAborted == "" && size+headroom <= r.res.Context && r.wants(size, cell) {
			repeat(o.Reps-len(cell.All), r.pace.prompt(size))
		}
	}
	for _, l := range r.levels() {
		if r.wantsRound(l) {
			repeat(o.DecReps-len(r.res.Decode[l.key].Rounds), r.roundTime(l))
		}
	}
	for _, load := range r.loads[min(len(r.res.Loads), len(r.loads)):] {
		repeat(1, r.loadTime(load))
	}
	return steps
}

func (r *runner) roundTime(l level) float64 {
	if l.long {
		return r.pace.prompt(longPrefix) + r.pace.round(1, *r.Options.OutputTokens)
	}
	return r.pace.round(l.streams, *r.Options.OutputTokens)
}

func (r *runner) loadTime(s schedule) float64 {
	return s.length().Seconds() + r.pace.prompt(s.input[0]) + r.pace.round(1, s.output[0])
}

// next describes the first of the remaining steps.
func (r *runner) next(name string) Step {
	done := len(r.res.Prompts) + len(r.res.Loads)
	for _, cell := range r.res.Decode {
		done += len(cell.Rounds)
	}
	steps := r.remaining()
	s := Step{Name: name, Number: done + 1, Total: done + len(steps), Guessed: r.pace.token == 0 && len(r.Options.levels()) > 0}
	if len(steps) > 0 {
		s.Takes = seconds(steps[0])
		for _, later := range steps[1:] {
			s.After += seconds(later)
		}
	}
	return s
}

// announce prints what will be measured, how long that should take, and what it
// will be compared with.
func (r *runner) announce() {
	o, p := &r.Options, r.res.Drayman
	var parts []string
	if sizes := slices.DeleteFunc(slices.Clone(o.Prefill), func(size int) bool { return size+headroom > r.res.Context }); len(sizes) > 0 {
		parts = append(parts, fmt.Sprintf("prompts of %s tokens, %s each", withCommas(sizes), phrase.Count(o.Reps, "run")))
	}
	if len(o.levels()) > 0 {
		parts = append(parts, fmt.Sprintf("%s at once with answers of %s, %s each",
			withCommas(o.levels()), strings.Replace(p.AnswerLength(), "own", "own length", 1), phrase.Count(o.DecReps, "round")))
	}
	if len(r.loads) > 0 {
		parts = append(parts, phrase.Count(len(r.loads), "open-loop load"))
	}
	first := r.next("")
	r.Progress.Say(fmt.Sprintf("Plan: %s. %s, %s.", strings.Join(parts, "; "), phrase.Count(first.Total-first.Number+1, "step"), first.Left(0)))
	if p.Fitted != (Fitted{}) {
		r.Progress.Say("Sizes not given by --prefill, --conc or --output-tokens are fitted to this machine and to earlier runs.")
	}
	if len(p.Earlier) > 0 && len(o.Prefill)+len(o.levels()) > 0 {
		r.Progress.Say("Where no baseline was set, the figures are held to the last passing result.")
	}
}

func withCommas(values []int) string { return strings.ReplaceAll(list(values), " ", ", ") }

// list writes numbers as a flag takes them.
func list(values []int) string { return strings.Trim(fmt.Sprint(values), "[]") }
