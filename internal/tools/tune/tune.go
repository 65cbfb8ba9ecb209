// Package tune finds the llama.cpp launch that gives a workload the most
// throughput within a latency limit.
//
// Search decides what to measure, and does all I/O and timing through a Lab.
// Tuner runs it on this machine and stores the outcome. The rest of the package
// displays a Result.
package tune

import (
	"fmt"
	"strings"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/report"
)

// Version is the version of a Result's JSON form, which is also stored as a
// recipe's evidence.
const Version = 1

// Workload is what one run does. Each round sends Concurrency requests together, and waits for them all.
type Workload struct {
	ISL         int `json:"isl"`
	OSL         int `json:"osl"`
	Concurrency int `json:"concurrency"`
	Rounds      int `json:"rounds"`
	// Prompts is the number of the user's own prompts, which replace random ones.
	// ISL is then their approximate mean length.
	Prompts int `json:"own_prompts,omitempty"`
}

func (w Workload) String() string {
	in := fmt.Sprintf("%d tokens in", w.ISL)
	if w.Prompts > 0 {
		in = fmt.Sprintf("%s of about %s", phrase.Count(w.Prompts, "prompt"), in)
	}
	return fmt.Sprintf("%s, %d out, %d at once, %s a run", in, w.OSL, w.Concurrency, phrase.Count(w.Rounds, "round"))
}

// Latency holds three 95th percentiles in milliseconds, including any wait for
// a slot. In a limit, zero means no limit.
type Latency struct {
	TTFT  float64 `json:"ttft_ms,omitempty"`
	TPOT  float64 `json:"tpot_ms,omitempty"`
	Total float64 `json:"total_ms,omitempty"`
}

// metric is one of the three latencies.
type metric struct {
	name string
	of   func(Latency) float64
}

var metrics = []metric{
	{"time per token", func(l Latency) float64 { return l.TPOT }},
	{"time to first token", func(l Latency) float64 { return l.TTFT }},
	{"time per request", func(l Latency) float64 { return l.Total }},
}

// share returns the largest ratio of a latency to its limit. Above 1, the limit
// is missed.
func (l Latency) share(limit Latency) (most float64) {
	for _, m := range metrics {
		if m.of(limit) > 0 {
			most = max(most, m.of(l)/m.of(limit))
		}
	}
	return most
}

// under formats the latencies for which there is a limit.
func (l Latency) under(limit Latency) string {
	var parts []string
	for _, m := range metrics {
		if m.of(limit) > 0 {
			parts = append(parts, m.name+" "+report.Milliseconds(m.of(l)))
		}
	}
	return strings.Join(parts, ", ")
}

// Figures are those of one run, or the medians of several.
type Figures struct {
	Throughput float64 `json:"output_tokens_per_s"`
	Latency    `json:"p95"`
}

func medians(trials []Trial) Figures {
	if len(trials) == 0 {
		return Figures{}
	}
	median := func(figure func(Trial) float64) float64 { return bench.Median(bench.Each(trials, figure)) }
	return Figures{median(func(t Trial) float64 { return t.Throughput }), Latency{
		median(func(t Trial) float64 { return t.TTFT }), median(func(t Trial) float64 { return t.TPOT }), median(func(t Trial) float64 { return t.Total }),
	}}
}

// Phase is the part of the search that a trial served.
type Phase string

// The phases.
const (
	Explore Phase = "explore"
	Halve   Phase = "halve"
	Confirm Phase = "confirm"
)

// End is how a trial ended.
type End string

// The ends.
const (
	Measured  End = "measured"
	Failed    End = "failed"      // it was refused, did not load, died or gave errors
	TooSlow   End = "too_slow"    // or it hung
	OutOfTime End = "out_of_time" // the budget ran out, which says nothing about the candidate
)

// Trial is one run of the workload on a new process.
type Trial struct {
	Candidate string `json:"candidate"`
	Phase     Phase  `json:"phase"`
	End       End    `json:"end"`
	Cause     string `json:"cause,omitempty"`
	Figures   `json:"figures,omitzero"`
	AtMs      float64 `json:"at_ms"`
	WallMs    float64 `json:"wall_ms"` // with the load and the warm-up
	RunMs     float64 `json:"run_ms,omitempty"`
	Launch    `json:"-"`
}

// Launch describes how a candidate was launched.
type Launch struct {
	Fingerprint string     `json:"fingerprint,omitempty"`
	Memory      size.Pools `json:"memory_bytes,omitempty"`
	Command     []string   `json:"-"` // it may hold secrets
}

// Candidate is a launch that was tried, with the medians of all of its runs.
type Candidate struct {
	Name    string  `json:"name"`
	Setting Setting `json:"setting"`
	Launch
	Figures       `json:"figures,omitzero"`
	Runs          int    `json:"runs"`
	MeetsLimit    bool   `json:"meets_limit"`
	Front         bool   `json:"front"`
	Lossy         bool   `json:"changes_numerics"`
	Dropped       string `json:"dropped,omitempty"` // why it cannot win
	measured      []Trial
	wall, runTime time.Duration // the median time of its trials, with and without loading
}

// Outcome is how a search ended.
type Outcome string

// The outcomes. Only the first four choose a launch.
const (
	Better      Outcome = "better"
	WithinNoise Outcome = "within_noise" // the default is kept
	DefaultBest Outcome = "default_best"
	Unconfirmed Outcome = "unconfirmed" // the best found, without the time for paired runs
	OverLimit   Outcome = "over_limit"
	ShortBudget Outcome = "budget_too_short"
	AllFailed   Outcome = "all_failed"
	Interrupted Outcome = "interrupted"
)

// Result is a search and its evidence.
type Result struct {
	Version  int       `json:"tune_version"`
	Model    string    `json:"model"`
	Hardware string    `json:"hardware"`
	Began    time.Time `json:"began"`
	Workload Workload  `json:"workload"`
	Asked    *Workload `json:"asked_workload,omitempty"` // if it was shortened to fit the budget
	Context  int       `json:"context"`
	Width    int       `json:"width,omitempty"` // of launches with a shared cache, if it was measured
	Limit    Latency   `json:"limit"`
	BudgetMs float64   `json:"budget_ms"`
	SpentMs  float64   `json:"spent_ms"`

	Outcome Outcome `json:"outcome"`
	Summary string  `json:"summary"`
	Chosen  string  `json:"chosen,omitempty"` // a candidate's name
	// Overruled are the model's own settings that keep it from launching as chosen.
	Overruled []string `json:"overruled_by,omitempty"`
	// Untried counts the changes to the leading launch that the budget had no room for.
	Untried      int           `json:"untried"`
	Confirmation *Confirmation `json:"confirmation,omitempty"`
	Candidates   []*Candidate  `json:"candidates"` // the default first
	Trials       []Trial       `json:"trials"`

	// These are not in a recipe's evidence.
	Command  []string `json:"command,omitempty"`
	Settings string   `json:"-"` // for the terminal, as is Next
	Next     string   `json:"-"` // how to serve the recipe
	Recipe   string   `json:"recipe,omitempty"`
	Replaces string   `json:"replaces,omitempty"` // what `recipe: auto` served before
	Kept     string   `json:"kept,omitempty"`     // a confirmed recipe that this unconfirmed result does not replace
	Report   string   `json:"report,omitempty"`

	sharesCache bool // the default launch has a shared cache
}

// Choice returns the chosen candidate, or nil.
func (r *Result) Choice() *Candidate { return r.candidate(r.Chosen) }

func (r *Result) candidate(name string) *Candidate {
	for _, c := range r.Candidates {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// metric returns the latency that the front is drawn for: the first that has a
// limit, or else the time per token.
func (r *Result) metric() metric {
	for _, m := range metrics {
		if m.of(r.Limit) > 0 {
			return m
		}
	}
	if r.Workload.OSL == 1 {
		return metrics[1]
	}
	return metrics[0]
}

func duration(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }

// roughly formats a rounded duration, in a form that --budget accepts.
func roughly(d time.Duration) string {
	if d < 10*time.Second {
		return d.Round(10 * time.Millisecond).String()
	}
	text := d.Round(time.Second).String()
	if strings.HasSuffix(text, "m0s") {
		return strings.TrimSuffix(text, "0s")
	}
	return text
}
