package sim

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"drayman/internal/serve/estimate"
	"drayman/internal/serve/sched"
)

// Target defines when a request without its own deadline is on time: within
// Times the time that it takes alone on a loaded model, plus Plus.
type Target struct {
	Times float64
	Plus  time.Duration
}

// DefaultTarget is three times the time alone. A preemptible class is meant to
// wait, so it also gets its max_wait, or DrainLimit if it has none.
func DefaultTarget(c sched.Class) Target {
	if c.Preemptible {
		return Target{Times: 3, Plus: cmp.Or(c.MaxWait, DrainLimit)}
	}
	return Target{Times: 3}
}

func (t Target) String() string {
	switch {
	case t.Plus == 0:
		return fmt.Sprintf("%gx", t.Times)
	case t.Times == 0:
		return t.Plus.String()
	}
	return fmt.Sprintf("%gx+%s", t.Times, t.Plus)
}

// Result is how one policy did. Its JSON form is public.
type Result struct {
	Policy        Policy        `json:"policy"`
	Classes       []ClassResult `json:"classes"` // those with requests, by falling priority
	DurationMs    int64         `json:"duration_ms"`
	Swaps         int           `json:"swaps"`  // workers stopped or put to sleep to make room
	Sleeps        int           `json:"sleeps"` // of those
	Interruptions int           `json:"interruptions"`
	LoadingMs     int64         `json:"loading_ms"` // with sleeps and wakes
	WastedMs      int64         `json:"wasted_ms"`  // loads that were cut short, and work that had to be done again
	ProtectedMs   int64         `json:"protected_ms"`
	// PromptTokens counts the prompts of the answered requests, and CachedTokens
	// the part of them that was found in a cache.
	PromptTokens int64 `json:"prompt_tokens"`
	CachedTokens int64 `json:"cached_tokens"`
}

// ClassResult is how one class fared.
type ClassResult struct {
	Class       string  `json:"class"`
	Target      string  `json:"on_time_within"`
	Requests    int     `json:"requests"`
	OnTime      int     `json:"on_time"`
	OnTimeShare float64 `json:"on_time_share"`
	Refused     int     `json:"refused"`
	Unfinished  int     `json:"unfinished"`
	// Broken counts the callers' own deadlines that were admitted and then missed.
	Broken int `json:"broken_deadlines"`
	// Latencies are nearest-rank percentiles of all admitted requests, an unfinished one counting with
	// its age at the end. They are zero if none was admitted.
	P50Ms int64 `json:"p50_ms"`
	P95Ms int64 `json:"p95_ms"`
	P99Ms int64 `json:"p99_ms"`
	// MakespanMs is from the first arrival to the last end.
	MakespanMs int64 `json:"makespan_ms"`
	// ETAError is the median of |ETA - latency| / latency; nil for a policy that gives no ETA.
	ETAError *float64 `json:"eta_error"`
}

func (m *machine) result(policy Policy, took time.Duration) Result {
	r := Result{
		Policy: policy, DurationMs: took.Milliseconds(), Swaps: m.swaps, Sleeps: m.sleeps, Interruptions: m.interruptions,
		LoadingMs: m.loading.Milliseconds(), WastedMs: seconds(m.lost).Milliseconds(), ProtectedMs: m.scheduler.Protected().Milliseconds(),
	}
	byClass := map[string][]*call{}
	for _, c := range m.calls {
		byClass[c.Class] = append(byClass[c.Class], c)
		if c.answered {
			r.PromptTokens, r.CachedTokens = r.PromptTokens+int64(c.Prompt), r.CachedTokens+int64(c.cached)
		}
	}
	classes := m.Settings.Classes
	for _, name := range slices.SortedFunc(maps.Keys(byClass), func(a, b string) int {
		return cmp.Or(cmp.Compare(classes[b].Priority, classes[a].Priority), cmp.Compare(a, b))
	}) {
		r.Classes = append(r.Classes, m.classResult(name, byClass[name]))
	}
	return r
}

func (m *machine) classResult(name string, calls []*call) ClassResult {
	target, ok := m.Targets[name]
	if !ok {
		target = DefaultTarget(m.Settings.Classes[name])
	}
	r := ClassResult{Class: name, Target: target.String(), Requests: len(calls)}
	var latencies []int64
	var errors []float64
	for _, c := range calls {
		if c.refused {
			r.Refused++
			continue
		}
		if !c.answered {
			r.Unfinished++
			c.ended = m.now
		}
		latency := c.ended - c.arrived
		if c.answered && latency <= cmp.Or(c.Deadline, seconds(target.Times*c.model.alone(c.Request)+instant)+target.Plus) {
			r.OnTime++
		} else if c.Deadline > 0 {
			r.Broken++
		}
		latencies = append(latencies, latency.Milliseconds())
		r.MakespanMs = max(r.MakespanMs, (c.ended - calls[0].arrived).Milliseconds())
		if c.eta > 0 && latency > 0 {
			errors = append(errors, math.Abs(float64(c.eta-latency))/float64(latency))
		}
	}
	r.OnTimeShare = float64(r.OnTime) / float64(r.Requests)
	slices.Sort(latencies)
	if len(latencies) > 0 {
		r.P50Ms, r.P95Ms, r.P99Ms = estimate.Percentile(latencies, 50), estimate.Percentile(latencies, 95), estimate.Percentile(latencies, 99)
	}
	slices.Sort(errors)
	if len(errors) > 0 {
		r.ETAError = new(math.Round(estimate.Percentile(errors, 50)*1000) / 1000)
	}
	return r
}
