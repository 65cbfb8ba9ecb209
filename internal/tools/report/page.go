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
	"html"
	"regexp"
	"slices"
	"strings"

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
//
// It is written without html/template, whose reflection keeps the linker from dropping unused methods
// anywhere in the program. That costs an idle server some megabytes.
type Page struct{ out bytes.Buffer }

const head = `<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="generator" content="drayman">
<title>%s</title>
`

//go:embed page.css
var style string

// markup is a constant: a string variable cannot be passed as one by mistake.
type markup string

// add writes markup with an escaped text in place of each %s, which is between tags or in a quoted attribute.
func (p *Page) add(format markup, texts ...string) {
	escaped := make([]any, len(texts))
	for i, text := range texts {
		escaped[i] = html.EscapeString(strings.ReplaceAll(text, "\x00", "\uFFFD"))
	}
	fmt.Fprintf(&p.out, string(format), escaped...)
}

// addIf leaves out the markup if its text is empty.
func (p *Page) addIf(format markup, text string) {
	if text != "" {
		p.add(format, text)
	}
}

// New starts a page. The subtitle may be empty.
func New(title, subtitle string) *Page {
	p := &Page{}
	p.add(head, title)
	p.out.WriteString("<style>\n" + style + "</style>\n</head>\n<body>\n")
	p.add("<header><h1>%s</h1>", title)
	p.addIf("<p>%s</p>", subtitle)
	p.add("</header>\n<main>\n")
	return p
}

// Heading starts a section.
func (p *Page) Heading(text string) { p.add("<h2>%s</h2>\n", text) }

// Text adds a paragraph.
func (p *Page) Text(text string) { p.add("<p>%s</p>\n", text) }

// Note adds a paragraph that stands out.
func (p *Page) Note(mark Mark, text string) {
	p.add("<p class=\"note %s\">%s</p>\n", string(mark), text)
}

// List adds bullet points.
func (p *Page) List(items ...string) {
	p.add("<ul>")
	for _, item := range items {
		p.add("<li>%s</li>", item)
	}
	p.add("</ul>\n")
}

// Facts adds a key-value list, less the facts that have no value.
func (p *Page) Facts(facts ...Fact) {
	p.add("<dl>")
	for _, f := range facts {
		if f.Value != "" {
			p.add("<dt>%s</dt><dd>%s</dd>", f.Key, f.Value)
		}
	}
	p.add("</dl>\n")
}

// Table adds a table.
func (p *Page) Table(t Table) {
	figures := figureColumns(t.Rows)
	p.add(`<div class="scroll"><table>`)
	p.add("\n<thead><tr>")
	for i, name := range t.Header {
		if figures[i] {
			p.add(`<th scope="col" class="figure">%s</th>`, name)
		} else {
			p.add(`<th scope="col">%s</th>`, name)
		}
	}
	p.add("</tr></thead>\n<tbody>\n")
	for _, row := range t.Rows {
		p.add("<tr>")
		for i, c := range row {
			p.cell(c, figures[i])
		}
		p.add("</tr>\n")
	}
	p.add("</tbody></table></div>\n")
}

func (p *Page) cell(c Cell, isFigure bool) {
	const longest = 40 // that stays on one line
	class := string(c.Mark)
	if isFigure {
		class += " figure"
	}
	if len(c.Text) > longest {
		class += " long"
	}
	p.add(`<td class="%s"`, class)
	p.addIf(` title="%s" tabindex="0"`, c.Title)
	p.add(">%s</td>", c.Text)
}

// Chart adds a chart. It is drawn at two widths, since shrinking one would make its text unreadable.
func (p *Page) Chart(c Chart) {
	fmt.Fprintf(&p.out, "<figure><div class=\"wide\">%s</div><div class=\"narrow\">%s</div></figure>\n", c.SVG(760), c.SVG(360))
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

// HTML returns the whole page.
func (p *Page) HTML() []byte {
	return slices.Concat(p.out.Bytes(), []byte("</main>\n</body>\n</html>\n"))
}

// Write replaces the file at path with the page.
func (p *Page) Write(path string) error {
	if err := atomicfile.Write(path, p.HTML(), 0o644); err != nil {
		return fmt.Errorf("writing the report %s: %w", path, err)
	}
	return nil
}
