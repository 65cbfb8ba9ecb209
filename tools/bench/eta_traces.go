package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/serve/sched"
	"drayman/internal/serve/trace"
	"drayman/internal/text/size"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/sim"
)

const (
	// traceLoad is the share of the time that one slot would need for a trace's requests. Arrivals are spread out to give it.
	traceLoad = 0.5
	// promptBlur is how far a prompt's size is moved at random. drayman judges a prompt by its bytes, so it never
	// has the exact count of tokens that a trace gives.
	promptBlur = 0.1
	// pollInterval is how often live ETAs are read.
	pollInterval = 1700 * time.Millisecond
	// targetLabel is in the name of the trace whose error has a target: that of conversations.
	targetLabel = "conv"
)

// traceSpeeds are about those of an 8B model on a desktop card: 2,000 tokens a second of prompt, and 50 of reply.
var traceSpeeds = sim.Model{Load: time.Second, Overhead: 0.02, PerPrompt: 1.0 / 2000, PerOutput: 1.0 / 50, Crowding: 0.15}

// traceSetting is one way to replay a trace. Each adds one thing to the one before it.
type traceSetting struct {
	name       string
	slots      int
	apart      bool // no request meets another
	freePrompt bool // prompts take no time, so the error is that of the reply's length alone
}

var traceSettings = []traceSetting{
	{name: "replies alone", slots: 1, apart: true, freePrompt: true},
	{name: "no queue", slots: 1, apart: true},
	{name: "1 slot", slots: 1},
	{name: "4 slots", slots: 4},
}

// traceRow is the figures of one half of one trace in one setting. The samples are not kept: the trace gives them again.
type traceRow struct {
	Trace    string `json:"trace"`
	Setting  string `json:"setting"`
	Requests int    `json:"requests"`
	// Error and Error90 are the median and the 90th percentile of |ETA - latency| / latency.
	Error   float64 `json:"error"`
	Error90 float64 `json:"error_p90"`
	// Held is the share of requests that were done within their bound, and Width the median of bound / ETA.
	Held  float64 `json:"bound_held"`
	Width float64 `json:"bound_over_eta"`
	// While a reply is written: the median error of the time that remains, by the live ETA and by the first one less
	// the time gone by, and the share of the live bounds that held.
	Live      float64 `json:"live_error"`
	Unrevised float64 `json:"unrevised_error"`
	LiveHeld  float64 `json:"live_bound_held"`
	// Queue and Prompt are the mean shares of a request's latency.
	Queue  float64 `json:"queue_share"`
	Prompt float64 `json:"prompt_share"`
}

// traceRun is the figures of the case. The estimator was tuned on the first halves, so only the second ones are judged.
type traceRun struct {
	Tuning []traceRow `json:"first_halves"`
	Judged []traceRow `json:"second_halves"`
	Live   []liveRow  `json:"real_server"`
}

func (h *harness) etaTraces(ctx context.Context) error {
	if h.tracesFolder == "" {
		return h.keep(result{Server: drayman, Skipped: "no folder was named with --traces"})
	}
	paths, _ := filepath.Glob(filepath.Join(h.tracesFolder, "*.csv"))
	if len(paths) == 0 {
		return fmt.Errorf("there is no CSV file in %s; give --traces a folder of request traces", h.tracesFolder)
	}
	var run traceRun
	for _, path := range paths {
		arrivals, err := trace.Read(path)
		if err != nil {
			return err
		}
		name := strings.TrimSuffix(filepath.Base(path), ".csv")
		for _, setting := range traceSettings {
			timings, err := sim.Timings(ctx, setting.scenario(arrivals), pollInterval)
			if err != nil {
				return err
			}
			half := len(timings) / 2
			run.Tuning = append(run.Tuning, traceFigures(name, setting.name, timings[:half]))
			run.Judged = append(run.Judged, traceFigures(name, setting.name, timings[half:]))
		}
		live, err := h.liveTrace(ctx, name, arrivals[len(arrivals)/2:])
		if err != nil {
			return err
		}
		run.Live = append(run.Live, live)
	}
	return h.keepOwn(run)
}

// scenario sends all requests under one key, without max_tokens, to an estimator that knows nothing at the start.
func (s traceSetting) scenario(arrivals []trace.Arrival) sim.Scenario {
	const name, class = "model", "interactive"
	speeds := traceSpeeds
	if s.freePrompt {
		speeds.Overhead, speeds.PerPrompt = 0, 0
	}
	var work float64
	for _, a := range arrivals {
		work += speeds.Overhead + speeds.PerPrompt*float64(a.Prompt) + speeds.PerOutput*float64(a.Output)
	}
	began := arrivals[0].At
	stretch := work / traceLoad / max(arrivals[len(arrivals)-1].At.Sub(began).Seconds(), 1)
	requests := make([]sim.Request, len(arrivals))
	for i, a := range arrivals {
		at := time.Duration(float64(a.At.Sub(began)) * stretch)
		if s.apart {
			at = time.Duration(i) * 10 * time.Minute
		}
		requests[i] = sim.Request{At: at, Model: name, Class: class, Prompt: blurredPrompt(a, i), Output: a.Output}
	}
	memory := size.Pools{size.RAM: 1}
	return sim.Scenario{
		Settings: sched.Configure{
			Budget:  memory,
			Classes: map[string]sched.Class{class: {Priority: 96, MaxWait: 10 * time.Second}},
			Models:  []sched.Spec{{Name: name, Version: "1", Size: memory, Slots: s.slots, Replicas: 1, Hot: true}},
		},
		Models:   map[string]sim.Model{name: speeds},
		Requests: requests,
	}
}

func blurredPrompt(a trace.Arrival, i int) int {
	return int(math.Ceil(float64(a.Prompt) * (1 + promptBlur*(2*random(1, workStream, i).Float64()-1))))
}

func traceFigures(name, setting string, timings []sim.Timing) traceRow {
	row := traceRow{Trace: name, Setting: setting, Requests: len(timings)}
	var errors, overBound, widths, live, unrevised, overLiveBound []float64
	for _, t := range timings {
		errors = append(errors, etaError(t.ETA, t.Took))
		overBound = append(overBound, boundUsed(t.Bound, t.Took))
		widths = append(widths, float64(t.Bound)/float64(max(t.ETA, 1)))
		for _, r := range t.Revisions {
			left := t.Took - r.Age
			live, unrevised = append(live, etaError(r.ETA, left)), append(unrevised, etaError(max(t.ETA-r.Age, 0), left))
			overLiveBound = append(overLiveBound, boundUsed(r.Bound, left))
		}
		whole := float64(max(t.Took, 1)) * float64(len(timings))
		row.Queue += float64(t.Took-t.Prompt-t.Reply) / whole
		row.Prompt += float64(t.Prompt) / whole
	}
	row.Error, row.Error90 = bench.Median(errors), bench.Percentile(errors, 90)
	row.Held, row.Width = shareHeld(overBound), bench.Median(widths)
	if len(live) > 0 {
		row.Live, row.Unrevised, row.LiveHeld = bench.Median(live), bench.Median(unrevised), shareHeld(overLiveBound)
	}
	return row
}

// boundUsed is the true time as a share of the bound. A request that never ended has exceeded it.
func boundUsed(bound, took time.Duration) float64 {
	if took < 0 {
		return math.Inf(1)
	}
	return float64(took) / float64(max(bound, 1))
}

func shareHeld(boundsUsed []float64) float64 {
	return float64(bench.Within(boundsUsed, 1)) / float64(len(boundsUsed))
}

// etaError is a promise's error as a share of the true time. A request that never ended, whose time is negative, has a huge one.
func etaError(eta, took time.Duration) float64 {
	return float64((eta - took).Abs()) / float64(max(took, 1))
}

func judgeETATraces(results []result) (verdicts []verdict) {
	rows := ownSamples[traceRun](results).Judged
	for settings := range slices.Chunk(rows, len(traceSettings)) {
		figure := settings[0].Trace + ": median error, in the worst setting"
		worst := slices.Max(bench.Each(settings, func(r traceRow) float64 { return r.Error }))
		if strings.Contains(settings[0].Trace, targetLabel) {
			verdicts = append(verdicts, judged(figure, percent(worst), "under 25%", worst < 0.25))
		} else {
			verdicts = append(verdicts, reported(figure, percent(worst)))
		}
		held := bench.Each(settings, func(r traceRow) float64 { return r.Held })
		least, most := slices.Min(held), slices.Max(held)
		verdicts = append(verdicts, judged(settings[0].Trace+": done within the bound, over the settings",
			percent(least)+" to "+percent(most), "88 to 95%", least >= 0.88 && most <= 0.95))
	}
	return verdicts
}

func etaTracesTable(results []result) table {
	t := table{{
		"Trace", "Setting", "Requests", "Latency that is queue / prompt", "Error: median / p90", "Within the bound", "Bound over ETA",
		"Error of the time left: live / unrevised", "Within the live bound",
	}}
	for _, r := range ownSamples[traceRun](results).Judged {
		t = append(t, []string{
			r.Trace, r.Setting, fmt.Sprint(r.Requests), percent(r.Queue) + " / " + percent(r.Prompt), percent(r.Error) + " / " + percent(r.Error90),
			percent(r.Held), times(r.Width), percent(r.Live) + " / " + percent(r.Unrevised), percent(r.LiveHeld),
		})
	}
	for _, r := range ownSamples[traceRun](results).Live {
		t = append(t, []string{r.Trace, "real server, no queue", fmt.Sprint(r.Requests), "-", percent(r.Error) + " / -", percent(r.Held), "-", "-", "-"})
	}
	return t
}
