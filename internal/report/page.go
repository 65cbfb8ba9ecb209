// Package report makes HTML pages that stand alone: no script, no outside request, light and dark, and
// fit for a phone. Charts are SVG drawn here. Every string that it is given is shown as text.
//
//	page := report.New("Speed of chat", "2 January, on one H100")
//	page.Note(report.Bad, "One gate failed.")
//	page.Chart(report.Lines{Title: "Prefill", Series: series})
//	err := page.Write("chat.html")
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"regexp"

	"drayman/internal/atomicfile"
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
	Caption string
	Header  []string
	Rows    [][]Cell
}

// Fact is one line of a key-value list.
type Fact struct{ Key, Value string }

// Page is a title and what has been added to it, in order.
type Page struct {
	title, subtitle string
	blocks          []block
}

type block struct {
	Kind, Text   string
	Mark         Mark
	Items        []string
	Facts        []Fact
	Table        Table
	Figures      map[int]bool // by column
	Wide, Narrow template.HTML
}

// New starts a page. The subtitle may be empty.
func New(title, subtitle string) *Page { return &Page{title: title, subtitle: subtitle} }

func (p *Page) add(b block) { p.blocks = append(p.blocks, b) }

// Heading starts a section.
func (p *Page) Heading(text string) { p.add(block{Kind: "heading", Text: text}) }

// Text adds a paragraph.
func (p *Page) Text(text string) { p.add(block{Kind: "text", Text: text}) }

// Note adds a paragraph that stands out.
func (p *Page) Note(mark Mark, text string) { p.add(block{Kind: "note", Mark: mark, Text: text}) }

// Code adds text whose spaces and lines matter, such as a command or a log.
func (p *Page) Code(text string) { p.add(block{Kind: "code", Text: text}) }

// List adds bullet points.
func (p *Page) List(items ...string) { p.add(block{Kind: "list", Items: items}) }

// Facts adds a key-value list, less the facts that have no value.
func (p *Page) Facts(facts ...Fact) { p.add(block{Kind: "facts", Facts: facts}) }

// Table adds a table.
func (p *Page) Table(t Table) { p.add(block{Kind: "table", Table: t, Figures: figureColumns(t.Rows)}) }

// Chart adds a chart. It is drawn at two widths, since shrinking one would make its text unreadable.
func (p *Page) Chart(c Chart) {
	p.add(block{Kind: "chart", Wide: template.HTML(c.SVG(760)), Narrow: template.HTML(c.SVG(360))})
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

//go:embed page.html
var source string

// HTML returns the whole page.
func (p *Page) HTML() ([]byte, error) {
	layout, err := template.New("page").Parse(source)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = layout.Execute(&out, map[string]any{"Title": p.title, "Subtitle": p.subtitle, "Blocks": p.blocks})
	return out.Bytes(), err
}

// Write replaces the file at path with the page.
func (p *Page) Write(path string) error {
	html, err := p.HTML()
	if err == nil {
		err = atomicfile.Write(path, html, 0o644)
	}
	if err != nil {
		return fmt.Errorf("writing the report %s: %w", path, err)
	}
	return nil
}
