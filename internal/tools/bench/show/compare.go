package show

import (
	"fmt"
	"slices"
	"strings"

	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/report"
)

// Comparison lays out b against a.
func Comparison(a, b *sweep.Result, c sweep.Comparison) View {
	v := View{title: "Speed of B against A", notes: c.Caveats, facts: []report.Fact{{Key: "A", Value: describe(a)}, {Key: "B", Value: describe(b)}}}
	figures := section{title: "Medians", formula: fmt.Sprintf("Noise is the 95%% margin of Student's t test on the repetitions. "+
		"A figure is faster or slower only beyond both it and the tolerance of %.4g%%.", c.Tol*100)}
	figures.table.Header = []string{"Figure", "A", "B", "Unit", "Change", "Noise", "Verdict"}
	count := map[string]int{}
	for _, d := range c.Differences {
		after, change, noise := rate(d.B), percent(d.Change), "-"
		if d.Change == -1 {
			after = "0"
		}
		if d.Outcome == sweep.Unmatched {
			change = "-"
		} else if d.Noise != nil {
			noise = fmt.Sprintf("±%.1f%%", *d.Noise*100)
		}
		row := report.Cells(d.Metric, rate(d.A), after, d.Unit, change, noise, d.Outcome)
		row[6].Mark = marks[d.Outcome]
		figures.table.Rows = append(figures.table.Rows, row)
		count[d.Outcome]++
	}
	figures.charts = slices.Concat(prefillChart(prefillSeries("A", a), prefillSeries("B", b)),
		decodeChart(decodeSeries("A", a, aggregate), decodeSeries("B", b, aggregate)), loadChart(c))
	v.sections = []section{figures, changed("What changed", c.Changes)}
	switch shared := len(c.Differences) - count[sweep.Unmatched]; {
	case count[sweep.Slower] > 0:
		v.mark, v.verdict = report.Bad, "B is slower at "+strings.Join(c.Regressions(), ", ")+"."
	case c.BFailed:
		v.mark, v.verdict = report.Bad, "B's run failed."
	case shared == 0:
		v.mark, v.verdict = report.Unknown, "The results have no figure in common."
	case count[sweep.Faster] > 0:
		v.mark, v.verdict = report.Good, fmt.Sprintf("B is faster in %d of %d figures, and slower in none.", count[sweep.Faster], shared)
	default:
		v.verdict = "No difference beyond noise and tolerance."
	}
	return v
}

func changed(title string, changes []string) section {
	if len(changes) == 0 {
		changes = []string{"nothing that both results record"}
	}
	return section{title: title, list: changes}
}

func describe(r *sweep.Result) string {
	return strings.Join(slices.DeleteFunc([]string{r.Config, r.Model(), r.Engine(), r.Card, r.Started}, func(s string) bool { return s == "" }), ", ")
}

func loadChart(c sweep.Comparison) []report.Chart {
	chart := report.Bars{Title: "Open loop, median times", Axis: report.Axis{Label: "Milliseconds"}, Series: []string{"A", "B"}}
	for _, d := range c.Differences {
		if d.Unit == "ms" && d.Outcome != sweep.Unmatched {
			chart.Groups = append(chart.Groups, report.Group{Name: d.Metric, Bars: []report.Bar{{Value: d.A}, {Value: d.B}}})
		}
	}
	if len(chart.Groups) == 0 {
		return nil
	}
	return []report.Chart{chart}
}
