package show

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/report"
)

var marks = map[string]report.Mark{
	sweep.Pass: report.Good, sweep.Fail: report.Bad, sweep.NoBaseline: report.Unknown, sweep.NotMeasured: report.Unknown,
	sweep.Faster: report.Good, sweep.Slower: report.Bad, sweep.Unmatched: report.Unknown,
}

// Result lays out one sweep.
func Result(r *sweep.Result) View {
	outcome, why := r.Outcome()
	v := View{title: "Speed of " + cmp.Or(r.Model(), r.Config, "a server"), subtitle: r.Card, mark: marks[outcome], verdict: why}
	if outcome == sweep.NotMeasured && r.Complete() {
		v.mark = report.Plain
	}
	v.facts = []report.Fact{
		{Key: "Model", Value: r.Model()}, {Key: "Engine", Value: r.Engine()}, {Key: "Card", Value: r.Card}, {Key: "Config", Value: r.Config},
		{Key: "Context", Value: strconv.Itoa(r.Context)}, {Key: "Started", Value: r.Started}, {Key: "Status", Value: r.Status},
	}
	if r.PrefillAborted != "" {
		v.notes = append(v.notes, "Below --min-prefill: "+r.PrefillAborted+".")
	}
	if n := len(r.CacheHits); n > 0 {
		v.notes = append(v.notes, fmt.Sprintf("Prompts that met the server's prefix cache, and were not counted: %d.", n))
	}
	if p := r.Drayman; p != nil {
		v.facts, v.notes = append(v.facts, report.Fact{Key: "Fingerprint", Value: p.Fingerprint}), append(v.notes, p.Notes...)
		if len(r.Decode) > 0 {
			v.facts = append(v.facts, report.Fact{Key: "Answer length", Value: p.AnswerLength()})
		}
	}
	v.sections = slices.DeleteFunc([]section{prefill(r), decode(r), throughput(r), latency(r), gates(r)}, func(s section) bool { return len(s.table.Rows) == 0 })
	if p := r.Drayman; p != nil && p.Since != nil && (outcome == sweep.Fail || len(p.Since.Changes) > 0) {
		v.sections = append(v.sections, changed(fmt.Sprintf("What changed since run %s of %s", p.Since.ID, p.Since.Started), p.Since.Changes))
	}
	return v
}

func prefill(r *sweep.Result) section {
	s := section{title: "Prefill, tokens a second", formula: "Rate = prompt tokens / time to the first token (TTFT), on prompts that no cache has seen."}
	s.table.Header = []string{"Tokens", "Median", "Min", "Max", "Runs", "TTFT", "Note"}
	for _, size := range r.Prefill.Keys() {
		cell := r.Prefill[size]
		var seconds []float64
		for _, p := range r.Prompts {
			if strconv.Itoa(p.Tokens) == size {
				seconds = append(seconds, p.TTFT)
			}
		}
		ttft, note := "-", ""
		if len(seconds) > 0 {
			ttft = report.Milliseconds(bench.Median(seconds) * 1000)
		}
		if cell.Skipped != "" {
			note = "skipped: " + cell.Skipped
		} else if len(cell.ServerRate) > 0 {
			note = "the server's own timing gives " + rate(bench.Median(cell.ServerRate))
		}
		s.table.Rows = append(s.table.Rows, report.Cells(size, rate(cell.Median), rate(cell.Min), rate(cell.Max), strconv.Itoa(cell.N), ttft, note))
	}
	s.charts = prefillChart(prefillSeries("Measured", r), baselines(r, "prefill_"))
	return s
}

func decode(r *sweep.Result) section {
	s := section{title: "Decode, tokens a second", formula: "All streams = tokens of a round / (latest last token - earliest first token). " +
		"One stream = tokens after its first chunk / (last - first)."}
	s.table.Header = []string{"Level", "All streams", "Min", "Max", "One stream", "Rounds", "TTFT max"}
	for _, level := range r.Decode.Keys() {
		cell, ttft := r.Decode[level], "-"
		if len(cell.Rounds) > 0 {
			ttft = fmt.Sprintf("%.2f s", slices.Max(bench.Each(cell.Rounds, func(r sweep.Round) float64 { return r.TTFTMax })))
		}
		all := cell.Aggregate
		s.table.Rows = append(s.table.Rows, report.Cells(level, rate(all.Median), rate(all.Min), rate(all.Max), rate(cell.PerStream.Median), strconv.Itoa(all.N), ttft))
	}
	s.charts = decodeChart(decodeSeries("All streams", r, aggregate), decodeSeries("One stream", r, perStream), baselines(r, "decode_C"))
	return s
}

func throughput(r *sweep.Result) section {
	s := section{title: "Open loop: throughput", formula: "Each rate is a count over the time from the first request to the end of the last reply. " +
		"Goodput counts the requests that were answered within every limit."}
	s.table.Header = []string{"Load", "Sent", "Failed", "Good", "Requests/s", "Goodput", "Tokens in/s", "Tokens out/s"}
	answered, good := report.Series{Name: "Answered"}, report.Series{Name: "Within the limits"}
	for _, l := range r.Loads {
		s.table.Rows = append(s.table.Rows, report.Cells(l.Name, strconv.Itoa(l.Requests), strconv.Itoa(l.Failed), strconv.Itoa(l.Good),
			report.Number(l.RequestRate), report.Number(l.Goodput), rate(l.InputRate), rate(l.OutputRate)))
		answered.Points = append(answered.Points, report.Point{X: l.Rate, Y: l.RequestRate})
		good.Points = append(good.Points, report.Point{X: l.Rate, Y: l.Goodput})
	}
	if len(r.Loads) > 0 {
		s.list = []string{workload(r.Loads[0])}
	}
	if len(r.Loads) > 1 {
		s.charts = lines(report.Lines{Title: "Throughput", X: offered, Y: report.Axis{Label: "Requests a second"}}, answered, good)
	}
	return s
}

var offered = report.Axis{Label: "Offered requests a second"}

func workload(l sweep.Load) string {
	text := "Arrivals: " + l.Arrivals
	if l.Input > 0 {
		text += fmt.Sprintf(", %d tokens in and %d out", l.Input, l.Output)
	}
	var limits []string
	for i, limit := range []float64{l.Limits.TTFT, l.Limits.PerToken, l.Limits.EndToEnd} {
		if limit > 0 {
			limits = append(limits, measures[i]+" "+report.Milliseconds(limit))
		}
	}
	return text + ". Limits: " + cmp.Or(strings.Join(limits, ", "), "none") + "."
}

var measures = []string{"TTFT", "TPOT", "E2E"}

func latency(r *sweep.Result) section {
	s := section{title: "Open loop: times", formula: "TTFT = first token - sending. TPOT = (last token - first) / tokens after the first chunk. " +
		"E2E = end of the reply - sending. Percentiles are by nearest rank, over the requests that were answered."}
	s.table.Header = []string{"Load", "Time", "Mean", "P50", "P90", "P95", "P99", "Max"}
	for _, l := range r.Loads {
		for i, t := range []sweep.Times{l.TTFT, l.PerToken, l.EndToEnd} {
			ms := report.Milliseconds
			s.table.Rows = append(s.table.Rows, report.Cells(l.Name, measures[i], ms(t.Mean), ms(t.P50), ms(t.P90), ms(t.P95), ms(t.P99), ms(t.Max)))
		}
	}
	s.charts = append(percentileChart(r.Loads, "Time to the first token", bench.Sample.TTFT, func(l sweep.Limits) float64 { return l.TTFT }),
		percentileChart(r.Loads, "Time for each further token", bench.Sample.PerToken, func(l sweep.Limits) float64 { return l.PerToken })...)
	return s
}

func gates(r *sweep.Result) section {
	s := section{title: "Gates", formula: fmt.Sprintf("A gate passes at %.4g%% of the best known figure, or more.", 100*(1-r.Tolerance()))}
	if p := r.Drayman; p != nil && len(p.Earlier) > 0 {
		s.formula += fmt.Sprintf(" Against an earlier run, it fails if it is slower by more than both %.4g%% and the noise, or by half.", 100*p.EarlierTol)
	}
	s.table.Header = []string{"Gate", "Value", "Baseline", "Change", "Verdict", "Note"}
	for _, v := range r.Verdicts() {
		change, notes := "-", []string{v.Note}
		if v.Value > 0 && v.Baseline > 0 {
			change = percent(v.Value/v.Baseline - 1)
		}
		if v.WithinNoise {
			notes = []string{sweep.WithinNoise, v.Note}
		}
		row := report.Cells(v.Metric, rate(v.Value), rate(v.Baseline), change, v.Outcome, strings.TrimSuffix(strings.Join(notes, "; "), "; "))
		row[4].Mark = marks[v.Outcome]
		if v.Outcome == sweep.Fail {
			row[4].Text = "FAIL"
		}
		s.table.Rows = append(s.table.Rows, row)
	}
	return s
}
