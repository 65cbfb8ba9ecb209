package sweep

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"drayman/internal/core/receipt"
	"drayman/internal/tools/bench"
)

// The outcomes of comparing a figure of the second result with the first's.
const (
	Faster      = "faster"
	Slower      = "slower"
	WithinNoise = "within noise"
	WithinTol   = "within tolerance"
	Unmatched   = "in one run only"
)

// Comparison is two results, figure by figure, and what was different about their launches.
type Comparison struct {
	Tol         float64      `json:"tol"`
	Differences []Difference `json:"figures"`
	Changes     []string     `json:"changes"`
	// BFailed says that the second run failed, where the first did not.
	BFailed bool `json:"b_failed,omitempty"`
	// Caveats say what could not be compared.
	Caveats []string `json:"caveats,omitempty"`
}

// Difference is one figure in both results. A or B is zero where that result lacks it.
type Difference struct {
	Metric string  `json:"metric"`
	Unit   string  `json:"unit"`
	A      float64 `json:"a,omitempty"`
	B      float64 `json:"b,omitempty"`
	// Change and Noise are shares of A. Noise is nil without repetitions.
	Change  float64  `json:"change"`
	Noise   *float64 `json:"noise"`
	Outcome string   `json:"outcome"`
}

// Regressions returns the metrics that are worse by more than both the tolerance and the noise.
func (c Comparison) Regressions() (metrics []string) {
	for _, d := range c.Differences {
		if d.Outcome == Slower {
			metrics = append(metrics, d.Metric)
		}
	}
	return metrics
}

// Compare compares b with a.
func Compare(a, b *Result, tol float64) Comparison {
	c := Comparison{Tol: tol, Differences: []Difference{}, Changes: []string{}, BFailed: b.Status == Failed && a.Status != Failed}
	for _, size := range union(a.Prefill, b.Prefill).Keys() {
		c.figure("prefill_"+size, "tok/s", a.Prefill[size].Summary, b.Prefill[size].Summary)
	}
	for _, level := range union(a.Decode, b.Decode).Keys() {
		c.figure("decode_"+level, "tok/s", a.Decode[level].Aggregate, b.Decode[level].Aggregate)
	}
	var names []string
	for _, load := range slices.Concat(a.Loads, b.Loads) {
		if !slices.Contains(names, load.Name) {
			names = append(names, load.Name)
			c.loads(load.Name, a.load(load.Name), b.load(load.Name))
		}
	}
	c.launches(a, b)
	c.receipts(value(a.Drayman).Receipt, value(b.Drayman).Receipt)
	return c
}

func union[T any](a, b map[string]T) Keyed[T] {
	all := Keyed[T]{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return all
}

func (r *Result) load(name string) Load {
	if i := slices.IndexFunc(r.Loads, func(l Load) bool { return l.Name == name }); i >= 0 {
		return r.Loads[i]
	}
	return Load{}
}

func (c *Comparison) figure(metric, unit string, a, b Summary) {
	d := Difference{Metric: metric, Unit: unit, A: a.Median, B: b.Median, Outcome: Unmatched}
	if a.Median == 0 && b.Median == 0 {
		return
	}
	if a.Median > 0 && (b.Median > 0 || len(b.All) > 0) {
		d.Change = round(b.Median/a.Median-1, 6)
		if noise := bench.Noise(a.All, b.All); !math.IsNaN(noise) {
			d.Noise = new(round(noise/a.Median, 6))
		}
		switch {
		case d.Noise != nil && math.Abs(d.Change) <= *d.Noise:
			d.Outcome = WithinNoise
		case math.Abs(d.Change) <= c.Tol:
			d.Outcome = WithinTol
		case (d.Change > 0) == (unit != "ms"):
			d.Outcome = Faster
		default:
			d.Outcome = Slower
		}
	}
	c.Differences = append(c.Differences, d)
}

func (c *Comparison) loads(name string, a, b Load) {
	answered := func(l Load, figure func(bench.Sample) float64) Summary {
		return summaryOf(bench.Timed(l.Samples, figure))
	}
	c.figure("ttft at "+name, "ms", answered(a, bench.Sample.TTFT), answered(b, bench.Sample.TTFT))
	c.figure("tpot at "+name, "ms", answered(a, bench.Sample.PerToken), answered(b, bench.Sample.PerToken))
	c.figure("e2e at "+name, "ms", answered(a, bench.Sample.Latency), answered(b, bench.Sample.Latency))
	if a.Requests == 0 || b.Requests == 0 {
		return
	}
	// Failed requests are not in the times above, so without this they could look
	// like a gain in speed.
	if a.Failed+b.Failed > 0 {
		c.figure("answered at "+name, "%", share(a.Requests-a.Failed, a.Requests), share(b.Requests-b.Failed, b.Requests))
	}
	if a.Limits == b.Limits && a.Limits != (Limits{}) {
		c.figure("good at "+name, "%", share(a.Good, a.Requests), share(b.Good, b.Requests))
	}
	c.change("input tokens at "+name, a.Input, b.Input)
	c.change("output tokens at "+name, a.Output, b.Output)
	c.change("limits at "+name, a.Limits, b.Limits)
	if a.Good < a.Requests || b.Good < b.Requests {
		c.Caveats = append(c.Caveats, fmt.Sprintf("At %s, %d of %d requests were good in A and %d of %d in B. Failed ones (%d and %d) are in no time above.",
			name, a.Good, a.Requests, b.Good, b.Requests, a.Failed, b.Failed))
	}
}

// share returns a percentage as a Summary, treating each request as one
// repetition.
func share(some, of int) Summary {
	all := make([]float64, min(max(of, 1), maxRequests))
	for i := range min(some, len(all)) {
		all[i] = 100
	}
	return Summary{Median: bench.Mean(all), All: all}
}

// change notes a difference between two things that both results record.
func (c *Comparison) change(name string, was, now any) {
	text := func(v any) string {
		if f, ok := v.(float64); ok && f == math.Trunc(f) {
			return fmt.Sprintf("%.0f", f)
		}
		return fmt.Sprint(cmp.Or(v, any("unset")))
	}
	if a, b := text(was), text(now); a != b && a != "" && b != "" {
		c.Changes = append(c.Changes, fmt.Sprintf("%s changed from %s to %s", name, a, b))
	}
}

func (c *Comparison) launches(a, b *Result) {
	was, now := value(a.Drayman), value(b.Drayman)
	c.change("model", a.Model(), b.Model())
	c.change("card", a.Card, b.Card)
	if a.API != b.API || a.Drayman != nil && b.Drayman != nil {
		c.change("engine", a.Engine(), b.Engine())
	}
	c.change("context", a.Context, b.Context)
	c.change("template", a.Template, b.Template)
	before, after := a.ServerArgs, b.ServerArgs
	if a.Drayman != nil && b.Drayman != nil {
		before, after = union(before, was.Settings), union(after, now.Settings)
		if len(a.Decode) > 0 && len(b.Decode) > 0 {
			c.change("length of answers", was.AnswerLength(), now.AnswerLength())
		}
	}
	for _, key := range slices.Sorted(maps.Keys(union(before, after))) {
		if key != "context_length" {
			c.change(key, before[key], after[key])
		}
	}
	c.change("fingerprint", was.Fingerprint, now.Fingerprint)
	for i, r := range []*Result{a, b} {
		if !r.Complete() {
			c.Caveats = append(c.Caveats, fmt.Sprintf("%c did not run to its end: its status is %s.", 'A'+i, r.Status))
		}
	}
}

func (c *Comparison) receipts(a, b []byte) {
	if len(a) == 0 || len(b) == 0 {
		c.Caveats = append(c.Caveats, "Weights, libraries and flags were not compared: that takes a receipt in both results.")
		return
	}
	was, errA := receipt.Parse("the receipt of A", a)
	now, errB := receipt.Parse("the receipt of B", b)
	if err := cmp.Or(errA, errB); err != nil {
		c.Caveats = append(c.Caveats, fmt.Sprintf("The receipts were not compared: %v.", err))
		return
	}
	for _, change := range receipt.Drift(receipt.Diff(was, now)) {
		if change.Kind == receipt.Unverified {
			c.Caveats = append(c.Caveats, change.String())
		} else {
			c.Changes = append(c.Changes, change.String())
		}
	}
}
