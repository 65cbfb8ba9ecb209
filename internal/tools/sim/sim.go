// Package sim replays requests through the real scheduler, and through two plain queues for comparison,
// on a virtual clock and a model of the machine. It does no I/O, and the same input gives the same result.
//
// The model of the machine:
//
//   - A request is a prefill and then one step for each further token, at its model's speeds.
//   - Whatever computes on one device shares it equally: each prefill is one job, and a worker's
//     decoding requests together are one job and a fraction (Model.Crowding) for each beyond the first.
//     Frozen and sleeping work takes nothing. A load, a sleep or a wake takes its time whatever else runs, and slows nothing.
//   - An interruption keeps decoded tokens and whole prefill slices if the model is resumable, and
//     otherwise nothing. Unless the worker is to be stopped, it waits for the slice under way.
//   - A prompt is read only from where the prompt caches end, if its trace says which prompts begin alike.
//   - The scheduler is told only what the estimator has learned by then, never a reply's true length.
//   - Nothing fails, and no caller leaves or waits for one reply before sending the next request.
package sim

import (
	"context"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
	"drayman/internal/serve/trace"
)

// Scenario is a machine, and the requests that come to it. Its hot and pinned models are loaded first.
type Scenario struct {
	// Settings has a Size for each model. Their Load comes from Model.Known.
	Settings sched.Configure
	Models   map[string]Model
	Requests []Request         // by rising At, each for a model and a class of Settings
	Targets  map[string]Target // by class; absent is DefaultTarget
	Caches   Caches
}

// Model is a model's true performance when it has the machine to itself.
type Model struct {
	Load time.Duration
	// In seconds: the first token takes Overhead and PerPrompt for each token of the prompt, and each
	// further one takes PerOutput.
	Overhead, PerPrompt, PerOutput float64
	// Crowding is what each further request adds to a decoding step: 0 is nothing, and 1 a whole step.
	Crowding float64
	// CrowdingByPrompt, if set, replaces it with a figure for each size of prompt.
	CrowdingByPrompt *estimate.Widths
	// Sleep is how the model sleeps. The scheduler is given these true values,
	// and the plain queues never use them.
	Sleep sched.SleepSpec
	// SavesPrompts says that its prompts are saved to files, in which each token takes TokenBytes.
	SavesPrompts bool
	TokenBytes   int64
	// Known is what the estimator knows at the start.
	Known estimate.Record
}

// Request is one arrival.
type Request struct {
	At                time.Duration
	Model, Class, Key string
	Deadline          time.Duration
	Prompt            int           // tokens that have to be processed, unless a cache has them
	Prefix            *trace.Prefix // nil if the prompt shares nothing with others
	Output, MaxTokens int
}

func (m Model) prefill(r Request) float64 { return m.Overhead + m.PerPrompt*float64(r.Prompt) }

func (m Model) crowding(r Request) float64 {
	if m.CrowdingByPrompt != nil {
		return m.CrowdingByPrompt.For(r.Prompt).Crowding
	}
	return m.Crowding
}

// alone is how many seconds the request takes on a loaded model and an idle machine.
func (m Model) alone(r Request) float64 {
	return m.prefill(r) + m.PerOutput*float64(max(r.Output-1, 0))
}

// Policy names a way to schedule.
type Policy string

// The policies. The plain ones know no classes, and never interrupt, freeze or sleep.
const (
	Drayman Policy = "drayman"
	FIFO    Policy = "fifo"         // strictly in order of arrival
	Grouped Policy = "fifo-grouped" // the same, but work for a loaded model goes first
)

// Policies are all of them, in the order of a report.
var Policies = []Policy{Drayman, FIFO, Grouped}

// DrainLimit is how long after the last arrival a run is cut off.
const DrainLimit = time.Hour

// scheduler is the part of sched.Scheduler that the plain queues also
// implement.
type scheduler interface {
	Step(time.Time, sched.Event) []sched.Action
	NextTick() time.Time
	Protected() time.Duration
	Sharing(time.Time, sched.RequestID) estimate.Sharing
}

// Run plays the scenario, now and then telling progress how many requests have arrived. It fails only
// if ctx ends.
func Run(ctx context.Context, s Scenario, policy Policy, progress func(arrived int)) (Result, error) {
	var chosen scheduler = sched.New()
	if policy != Drayman {
		chosen = &fifo{grouped: policy == Grouped}
	}
	m := newMachine(s, chosen)
	took, err := m.play(ctx, progress)
	if err != nil {
		return Result{}, err
	}
	return m.result(policy, took), nil
}

// play loads the hot models, and then runs the requests. It returns how long those took.
func (m *machine) play(ctx context.Context, progress func(arrived int)) (time.Duration, error) {
	m.runUntil(DrainLimit, true)
	m.totals = totals{}
	start := m.now
	for i, r := range m.Requests {
		if i%1024 == 0 {
			if err := ctx.Err(); err != nil {
				return 0, err
			}
			progress(i)
		}
		m.runUntil(start+r.At, false)
		m.arrive(r)
	}
	m.runUntil(m.now+DrainLimit, true)
	return m.now - start, nil
}
