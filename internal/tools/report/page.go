// Package report makes HTML pages that stand alone: no script, no outside request, light and dark, and
// fit for a phone. Charts are SVG drawn here. Every string that it is given is shown as text.
//
//	page := report.New("Speed of chat", "2 January, on one H100")
//	page.Note(report.Bad, "One gate failed.")
//	page.Chart(report.Lines{Title: "Prefill", Series: series})
//	err := page.Write("chat.html")
package report

import (
	_ "embed"
	"fmt"
	"regexp"

	"drayman/internal/sys/atomicfile"
)

// Mark is a verdict. It shows as a colour and a sign.
type Mark string

// The marks.
const (
	Plain   Mark = ""
	Good    Mark = "good"
	Bad     Mark = "bad"
	Unknown Mark = "unknown"
)

// Cell is one cell of a table. Its Title shows on hovering or tapping.
type Cell struct {
	Text  string
	Mark  Mark
	Title string
}

// Cells makes a row of unmarked cells.
func Cells(texts ...string) []Cell {
	row := make([]Cell, len(texts))
	for i, text := range texts {
		row[i].Text = text
	}
	return row
}

// Texts returns a row without its marks and titles.
func Texts(row []Cell) []string {
	texts := make([]string, len(row))
	for i, cell := range row {
		texts[i] = cell.Text
	}
	return texts
}

// Table scrolls sideways if it is too wide. Columns of figures are aligned to the right.
type Table struct {
	Header []string
	Rows   [][]Cell
}

// Fact is one line of a key-value list.
type Fact struct{ Key, Value string }

// Page is a title and what has been added to it, in order.
type Page struct {
	title        string
	header, main *Element
}

// document takes the title element, the style sheet and the body element.
const document = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="drayman">
%s
<style>
%s</style>
</head>
%s
</html>
`

//go:embed page.css
var style string

// New starts a page. The subtitle may be empty.
func New(title, subtitle string) *Page {
	header := element("header", element("h1", title))
	if subtitle != "" {
		header.add(element("p", subtitle))
	}
	return &Page{title: title, header: header, main: element("main")}
}

// Heading starts a section.
func (p *Page) Heading(text string) { p.main.add(element("h2", text)) }

// Text adds a paragraph.
func (p *Page) Text(text string) { p.main.add(element("p", text)) }

// Note adds a paragraph that stands out.
func (p *Page) Note(mark Mark, text string) {
	p.main.add(element("p", text).with(attrs{"class": "note " + string(mark)}))
}

// List adds bullet points.
func (p *Page) List(items ...string) {
	list := element("ul")
	for _, item := range items {
		list.add(element("li", item))
	}
	p.main.add(list)
}

// Facts adds a key-value list. Facts without a value are left out.
func (p *Page) Facts(facts ...Fact) {
	list := element("dl")
	for _, f := range facts {
		if f.Value != "" {
			list.add(element("dt", f.Key), element("dd", f.Value))
		}
	}
	p.main.add(list)
}

// Table adds a table.
func (p *Page) Table(t Table) {
	figures := figureColumns(t.Rows)
	header, body := element("tr"), element("tbody")
	for i, name := range t.Header {
		th := element("th", name).with(attrs{"scope": "col"})
		if figures[i] {
			th.with(attrs{"class": "figure"})
		}
		header.add(th)
	}
	for _, row := range t.Rows {
		tr := element("tr")
		for i, c := range row {
			tr.add(c.element(figures[i]))
		}
		body.add(tr)
	}
	p.main.add(div("scroll", element("table", element("thead", header), body)))
}

func (c Cell) element(isFigure bool) *Element {
	const longest = 40 // longer text may wrap
	class := string(c.Mark)
	if isFigure {
		class += " figure"
	}
	if len(c.Text) > longest {
		class += " long"
	}
	td := element("td", c.Text).with(attrs{"class": class})
	if c.Title != "" {
		td.with(attrs{"title": c.Title, "tabindex": "0"})
	}
	return td
}

// Chart adds a chart. It is drawn at two widths, since shrinking one would make its text unreadable.
func (p *Page) Chart(c Chart) {
	p.main.add(element("figure", div("wide", c.SVG(760)), div("narrow", c.SVG(360))))
}

func div(class string, child *Element) *Element {
	return element("div", child).with(attrs{"class": class})
}

var figure = regexp.MustCompile(`^[-+−±~<>≤≥ ]*\d[\d.,]*( ?[%×x]| ?[a-zA-Zµ/]{1,8})?$`)

// figureColumns finds the columns, after the first, in which most cells are a number with or without a unit.
func figureColumns(rows [][]Cell) map[int]bool {
	votes, figures := map[int]int{}, map[int]bool{}
	for _, row := range rows {
		for i, cell := range row {
			if figure.MatchString(cell.Text) {
				votes[i]++
			} else if len([]rune(cell.Text)) > 1 {
				votes[i]--
			}
			figures[i] = i > 0 && votes[i] > 0
		}
	}
	return figures
}

// Body returns what the page shows.
func (p *Page) Body() *Element { return element("body", p.header, p.main) }

// HTML returns the whole page.
func (p *Page) HTML() []byte {
	return fmt.Appendf(nil, document, element("title", p.title), style, p.Body())
}

// Write replaces the file at path with the page.
func (p *Page) Write(path string) error {
	if err := atomicfile.Write(path, p.HTML(), 0o644); err != nil {
		return fmt.Errorf("writing the report %s: %w", path, err)
	}
	return nil
}
