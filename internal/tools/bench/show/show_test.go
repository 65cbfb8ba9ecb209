package show

import (
	"strings"
	"testing"

	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/sweep"
)

func TestAResultsTextStaysText(t *testing.T) {
	const label = "<b>x</b>\x1b[2J\ty"
	samples := []bench.Sample{{First: 10, Last: 30, Total: 31, Output: 3}, {At: 5, Total: 1, Error: label}}
	r := &sweep.Result{
		Card: label, Config: label, Status: sweep.Failed, Error: label,
		Prefill: sweep.Keyed[sweep.Prefill]{"512": {Summary: sweep.Summary{Median: 744.9}}, "65536": {Skipped: label}},
		Decode:  sweep.Keyed[sweep.Decode]{"C1": {Aggregate: sweep.Summary{Median: 4.835}}, label: {}},
		Loads:   []sweep.Load{{Name: label, Figures: sweep.Summarize(samples, sweep.Limits{})}},
	}
	for charts, v := range map[int]View{4: Result(r), 3: Comparison(r, r, sweep.Compare(r, r, 0))} {
		var out strings.Builder
		v.Print(&out)
		if text := out.String(); strings.ContainsAny(text, "\x1b\t") || !strings.Contains(text, "744.9") {
			t.Errorf("it printed %q", text)
		}
		if html := string(v.Page().HTML()); strings.Contains(html, "<b>") || strings.Contains(html, "NaN") || strings.Count(html, "<svg") != 2*charts {
			t.Errorf("a page of %d drawings: %s", strings.Count(html, "<svg"), html)
		}
	}
}
