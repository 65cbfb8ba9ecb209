package report

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"drayman/internal/tools/campaign"
	page "drayman/internal/tools/report"
)

// pageRows is the most models on the HTML page, to keep it responsive in a
// browser.
const pageRows = 2000

func mark(s campaign.Status) page.Mark {
	switch s {
	case campaign.Passed:
		return page.Good
	case campaign.Failed, campaign.ScreenedOut:
		return page.Bad
	case campaign.Inconclusive, campaign.Unclear:
		return page.Unknown
	}
	return page.Plain
}

// Explain returns the reason for a cell's status, or the measurements if it
// passed.
func (c *Cell) Explain() string {
	if c.Verdict == nil || c.Status != campaign.Passed {
		return c.Reason
	}
	return Measured(c.Verdict)
}

// Measured is a verdict's figures and recipe on one line.
func Measured(v *campaign.Verdict) string {
	var parts []string
	for _, f := range v.Figures {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(f.Name, " ", page.Number(f.Value), " ", f.Unit)))
	}
	if v.Node != "" {
		parts = append(parts, "on "+v.Node)
	}
	if v.Recipe != "" {
		parts = append(parts, "recipe "+v.Recipe)
	}
	return strings.Join(parts, ", ")
}

// HTML writes the page as one self-contained file.
func (m Matrix) HTML(ctx context.Context, w io.Writer) error {
	p, err := m.Page(ctx)
	if err != nil {
		return err
	}
	_, err = w.Write(p.HTML())
	return err
}

// Page lays out the report. If the campaign has too many models to show, those with a task are preferred.
func (m Matrix) Page(ctx context.Context) (*page.Page, error) {
	var tried, others []Row
	err := m.Rows(ctx, func(r Row) error {
		into := &others
		if slices.ContainsFunc(r.Cells, func(c *Cell) bool { return c != nil && c.Task != "" }) {
			into = &tried
		}
		if len(*into) < pageRows {
			*into = append(*into, r)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	rows := append(tried, others[:min(len(others), pageRows-len(tried))]...)

	p := page.New(strings.TrimSpace("Campaign "+cmp.Or(m.Campaign, "report")), m.Headline())
	p.Text(m.Waste.String())
	for _, b := range m.Fleet {
		if b.Stalled != "" {
			p.Note(page.Unknown, b.String()+".")
		}
	}
	m.charts(p)
	p.Heading("Models by hardware")
	if len(rows) < m.Models {
		p.Note(page.Unknown, fmt.Sprintf("These are %d of %d models. The CSV and JSON forms have them all.", len(rows), m.Models))
	}
	matrix, reasons := m.tables(rows)
	p.Table(matrix)
	if len(reasons.Rows) > 0 {
		p.Heading("Verdicts and reasons")
		p.Table(reasons)
	}
	return p, nil
}

func (m Matrix) charts(p *page.Page) {
	statuses := page.Bars{Title: "Intents by status", Axis: page.Axis{Label: "intents", Whole: true}}
	for _, s := range ByCount(m.Statuses) {
		statuses.Groups = append(statuses.Groups, page.Group{Name: string(s), Bars: []page.Bar{bar(m.Statuses[s], mark(s))}})
	}
	if m.Intents > 0 {
		p.Chart(statuses)
	}
	if m.Waste.Wasted == 0 {
		return
	}
	p.Heading("Waste")
	waste := page.Bars{Title: "Attempts, and the tasks that they made", Axis: page.Axis{Whole: true}, Series: []string{"attempts", "tasks"}}
	for _, c := range m.Columns {
		waste.Groups = append(waste.Groups, page.Group{Name: c.Label(), Bars: []page.Bar{bar(c.Attempts, page.Plain), bar(c.Tasks, page.Plain)}})
	}
	p.Chart(waste)
	most := page.Table{Header: []string{"Tried most", "Attempts"}}
	for _, t := range m.Waste.MostTried {
		most.Rows = append(most.Rows, page.Cells(t.Model, fmt.Sprint(t.Attempts)))
	}
	if len(most.Rows) > 0 {
		p.Table(most)
	}
}

func bar(n int, mark page.Mark) page.Bar {
	return page.Bar{Value: float64(n), Mark: mark, Text: fmt.Sprint(n)}
}

func (m Matrix) tables(rows []Row) (matrix, reasons page.Table) {
	matrix.Header, reasons.Header = m.Header(), []string{"Model", "Hardware", "Status", "Why"}
	// With spaces, long names wrap, and more columns fit the page.
	spaced := strings.NewReplacer("/", " / ", "_", " ").Replace
	for n, label := range matrix.Header {
		matrix.Header[n] = spaced(label)
	}
	for _, r := range rows {
		cells := page.Cells(r.Texts()...)
		for n, c := range r.Cells {
			if c == nil {
				continue
			}
			cells[n+1] = page.Cell{Text: spaced(string(c.Status)), Mark: mark(c.Status), Title: c.Explain()}
			if c.Explain() != "" && c.Status != campaign.Queued {
				reasons.Rows = append(reasons.Rows, []page.Cell{cells[0], {Text: m.Columns[n].Label()}, cells[n+1], {Text: c.Explain()}})
			}
		}
		matrix.Rows = append(matrix.Rows, cells)
	}
	return matrix, reasons
}
