package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/text/phrase"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/report"
)

const throughputLabel = "Output tokens a second"

// Page builds the HTML report. It shows only the arguments that tuning added,
// not the whole command, so that it is safe to share.
func (r *Result) Page() *report.Page {
	p := report.New("Tuning "+r.Model, r.Began.Format("2 January 2006, 15:04 MST")+", on "+r.Hardware)
	marks := map[Outcome]report.Mark{Better: report.Good, Unconfirmed: report.Unknown, OverLimit: report.Bad, ShortBudget: report.Bad, AllFailed: report.Bad}
	p.Note(marks[r.Outcome], r.Summary)
	for _, note := range r.Notes() {
		p.Note(report.Unknown, note)
	}
	p.Facts(r.facts()...)
	if c := r.Confirmation; c != nil && len(c.Pairs) > 0 {
		p.Heading("The leader against the default")
		p.Text("New runs, each on a new process, in alternating order. The interval is that of a paired t-test on the ratios.")
		p.Chart(c.chart())
	}
	p.Heading("Latency and throughput")
	p.Text("No other launch beats one on the front in both. Throughput is the median of a launch's runs; each latency is the median of their 95th percentiles.")
	p.Chart(r.scatter())
	p.Table(r.Table())
	p.Heading("Every trial")
	p.Table(r.trialTable())
	return p
}

func (r *Result) facts() []report.Fact {
	var facts []report.Fact
	add := func(key, value string) { facts = append(facts, report.Fact{Key: key, Value: value}) }
	add("Workload", r.Workload.String())
	add("Limit, p95", cmp.Or(r.Limit.under(r.Limit), "none"))
	add("Context", phrase.Count(r.Context, "token")+" a request")
	add("Time", fmt.Sprintf("%s of %s, in %s", roughly(duration(r.SpentMs)), roughly(duration(r.BudgetMs)), phrase.Count(len(r.Trials), "trial")))
	if c := r.Choice(); c != nil {
		add("Chosen", c.Name)
		add("Added arguments", strings.Join(c.Setting.Args(), " "))
		add("Fingerprint", c.Fingerprint)
	}
	add("Recipe", r.Recipe)
	return facts
}

func (c *Confirmation) chart() report.Chart {
	bars := report.Bars{Title: "Throughput in each pair of runs", Axis: report.Axis{Label: throughputLabel}, Series: []string{Keep, c.Candidate}}
	for i, pair := range c.Pairs {
		bars.Groups = append(bars.Groups, report.Group{Name: fmt.Sprint("pair ", i+1), Bars: []report.Bar{{Value: pair.Default.Throughput}, {Value: pair.Leader.Throughput}}})
	}
	return bars
}

func (r *Result) scatter() report.Chart {
	m := r.metric()
	s := report.Scatter{
		Title: "Higher and further left is better", FrontName: "front", OtherName: "others", GoodName: "chosen", BadName: "over the limit, or dropped",
		X: report.Axis{Label: strings.ToUpper(m.name[:1]) + m.name[1:] + ", p95 (ms)", Tight: true}, Y: report.Axis{Label: throughputLabel, Tight: true},
	}
	for i, c := range r.fastestFirst() {
		dot := report.Dot{X: m.of(c.Latency), Y: c.Throughput, Label: letter(i), Title: c.Name, Front: c.Front, Mark: r.remark(c).Mark}
		if c.Name == r.Chosen || c.Name == Keep {
			dot.Label += ": " + c.Name
		}
		if c.Runs > 0 {
			s.Dots = append(s.Dots, dot)
		}
	}
	if limit := m.of(r.Limit); limit > 0 && limit < 2*slices.Max(append(bench.Each(s.Dots, func(d report.Dot) float64 { return d.X }), 0)) {
		s.XReferences = []report.Reference{{Value: limit, Label: "limit"}}
	}
	return s
}

func (r *Result) trialTable() report.Table {
	table := report.Table{Header: []string{"At", "Phase", "Launch", "Took", "Tokens/s", "First token", "Per token", "Request", "Fault"}}
	for _, t := range r.Trials {
		row := report.Cells(roughly(duration(t.AtMs)), string(t.Phase), t.Candidate, report.Milliseconds(t.WallMs), "", "", "", "", t.Cause)
		if t.End == Measured {
			copy(row[4:], report.Cells(report.Number(t.Throughput), report.Milliseconds(t.TTFT), report.Milliseconds(t.TPOT), report.Milliseconds(t.Total)))
		} else {
			row[8].Mark = report.Bad
		}
		table.Rows = append(table.Rows, row)
	}
	return table
}
