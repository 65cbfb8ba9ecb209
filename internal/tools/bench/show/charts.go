package show

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/report"
)

var tokenRate = report.Axis{Label: "Tokens a second"}

// lines returns a chart of the series that have points, or nothing if none has.
func lines(chart report.Lines, series ...report.Series) []report.Chart {
	chart.Series = slices.DeleteFunc(series, func(s report.Series) bool { return len(s.Points) == 0 })
	if len(chart.Series) == 0 {
		return nil
	}
	for _, s := range chart.Series {
		slices.SortStableFunc(s.Points, func(a, b report.Point) int { return cmp.Compare(a.X, b.X) })
	}
	return []report.Chart{chart}
}

func prefillChart(series ...report.Series) []report.Chart {
	return lines(report.Lines{Title: "Prefill by prompt size", X: report.Axis{Label: "Prompt tokens", Log2: true}, Y: tokenRate}, series...)
}

func decodeChart(series ...report.Series) []report.Chart {
	return lines(report.Lines{Title: "Decode by concurrency", X: report.Axis{Label: "Streams", Log2: true}, Y: tokenRate}, series...)
}

func addPoint(to *report.Series, x int, s sweep.Summary) {
	if x > 0 && s.Median > 0 {
		to.Points = append(to.Points, report.Point{X: float64(x), Y: s.Median, Min: s.Min, Max: s.Max})
	}
}

func prefillSeries(name string, r *sweep.Result) report.Series {
	series := report.Series{Name: name}
	for size, cell := range r.Prefill {
		n, _ := strconv.Atoi(size) // the reader has checked it
		addPoint(&series, n, cell.Summary)
	}
	return series
}

func aggregate(d sweep.Decode) sweep.Summary { return d.Aggregate }
func perStream(d sweep.Decode) sweep.Summary { return d.PerStream }

func decodeSeries(name string, r *sweep.Result, figure func(sweep.Decode) sweep.Summary) report.Series {
	series := report.Series{Name: name}
	for level, cell := range r.Decode {
		addPoint(&series, sweep.Streams(level), figure(cell))
	}
	return series
}

// baselines returns the baselines of the gates named by the prefix and a
// number.
func baselines(r *sweep.Result, prefix string) report.Series {
	series := report.Series{Name: "Best known", Dashed: true}
	for key, gate := range r.Gates {
		if x, err := strconv.Atoi(strings.TrimPrefix(key, prefix)); err == nil && gate.BestKnown != nil {
			addPoint(&series, x, sweep.Summary{Median: *gate.BestKnown})
		}
	}
	return series
}

func percentileChart(loads []sweep.Load, title string, figure func(bench.Sample) float64, limit func(sweep.Limits) float64) []report.Chart {
	chart := report.Lines{Title: title, X: report.Axis{Label: "Percentile"}, Y: report.Axis{Label: "Milliseconds"}}
	var all []report.Series
	for _, l := range loads {
		values := bench.Timed(l.Samples, figure)
		series := report.Series{Name: l.Name}
		for _, p := range []float64{10, 25, 50, 75, 90, 95, 99} {
			if len(values) > 0 {
				series.Points = append(series.Points, report.Point{X: p, Y: bench.Percentile(values, p)})
			}
		}
		all = append(all, series)
		if limit(l.Limits) > 0 {
			chart.References = []report.Reference{{Value: limit(l.Limits), Label: "limit"}}
		}
	}
	return lines(chart, all...)
}
