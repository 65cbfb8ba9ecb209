// Package show lays out sweeps and their comparisons, once for both the terminal and an HTML page.
package show

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"

	"drayman/internal/text/phrase"
	"drayman/internal/tools/report"
)

// View is a report that can be printed as text or rendered as HTML.
type View struct {
	title, subtitle string
	mark            report.Mark
	verdict         string
	facts           []report.Fact
	sections        []section
	notes           []string
}

type section struct {
	title   string
	table   report.Table
	list    []string
	charts  []report.Chart
	formula string
}

// Print writes the report as text, with the verdict last.
func (v View) Print(w io.Writer) {
	var text strings.Builder
	out := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = phrase.Plain(cell)
		}
		fmt.Fprintln(out, strings.Join(cells, "\t"))
	}
	for _, f := range v.facts {
		if f.Value != "" {
			row(f.Key, f.Value)
		}
	}
	for _, s := range v.sections {
		fmt.Fprintf(out, "\n%s\n", s.title)
		if len(s.table.Rows) > 0 {
			row(strings.Split(strings.ToUpper(strings.Join(s.table.Header, "\t")), "\t")...)
		}
		for _, cells := range s.table.Rows {
			row(report.Texts(cells)...)
		}
		for _, item := range s.list {
			row("- " + item)
		}
	}
	fmt.Fprintln(out)
	for _, line := range v.notes {
		row(line)
	}
	row(v.verdict)
	out.Flush()
	for line := range strings.Lines(text.String()) {
		fmt.Fprintln(w, strings.TrimRight(line, " \n"))
	}
}

// Page renders the report as HTML, which adds the charts and the formulas.
func (v View) Page() *report.Page {
	p := report.New(v.title, v.subtitle)
	p.Note(v.mark, v.verdict)
	if len(v.notes) > 0 {
		p.List(v.notes...)
	}
	p.Facts(v.facts...)
	for _, s := range v.sections {
		p.Heading(s.title)
		for _, chart := range s.charts {
			p.Chart(chart)
		}
		if len(s.table.Rows) > 0 {
			p.Table(s.table)
		}
		if len(s.list) > 0 {
			p.List(s.list...)
		}
		if s.formula != "" {
			p.Text(s.formula)
		}
	}
	return p
}

// rate formats a rate with the same digits as the result file.
func rate(v float64) string {
	switch {
	case v == 0:
		return "-"
	case v < 100:
		return fmt.Sprintf("%.2f", math.Round(v*100)/100)
	}
	return fmt.Sprintf("%.1f", v)
}

func percent(share float64) string { return fmt.Sprintf("%+.1f%%", share*100) }
