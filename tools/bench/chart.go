package main

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"html"
	"math"
	"slices"
	"strings"

	"drayman/internal/tools/report"
)

const (
	// An image cannot take its colour from the page, whose theme may differ from the system's. So both of these
	// are mid tones, which can still be read on the other background.
	inkStyle = "<style>:root{color:#646d77}@media (prefers-color-scheme:dark){:root{color:#939ca6}}</style>"

	panelWidth, panelGap = 420, 24
)

var chartNames = map[string]string{ollama: "Ollama", router: "llama.cpp router", tuned: "llama-swap, tuned", bare: "bare llama-server"}

// unit is what the bars of a panel measure.
type unit struct {
	axis         string
	format       func(float64) string
	moreIsBetter bool
}

// bar is one row of a panel. Its value is NaN if there is no figure, and infinite if requests failed.
type bar struct {
	name  string // usually that of a server
	value float64
	// flaw says why the figure cannot be compared with the others, if it cannot.
	flaw string
}

func (b bar) hasFigure() bool { return !math.IsNaN(b.value) && !math.IsInf(b.value, 0) }

// rows returns the bar as it is drawn. A flaw gets a row of its own, since it would not fit behind a long bar.
func (b bar) rows(u unit) []report.Bar {
	remark := report.Bar{Value: math.NaN(), Text: cmp.Or(b.flaw, "failed")}
	if !b.hasFigure() {
		return []report.Bar{remark}
	}
	drawn := report.Bar{Value: b.value, Text: u.format(b.value)}
	if b.flaw != "" {
		drawn.Mark = report.Bad
		return []report.Bar{drawn, remark}
	}
	if b.name == nginx || (b.name != drayman && slices.Contains(serverNames, b.name)) {
		drawn.Mark = report.Unknown // this is grey, so that drayman's bars stand out
	}
	return []report.Bar{drawn}
}

// panel is one bar chart. A headline figure has several, two in each row.
type panel struct {
	title string
	unit  unit
	bars  []bar
}

// lead is how many times better drayman is than the best peer whose work was whole and equal. It is below 1 if
// drayman is worse, and NaN if there is nothing to compare.
func (p panel) lead() float64 {
	lead := math.NaN()
	ours := slices.IndexFunc(p.bars, func(b bar) bool { return b.name == drayman && b.hasFigure() && b.flaw == "" })
	for _, b := range p.bars {
		if ours < 0 || !slices.Contains(peers, b.name) || !b.hasFigure() || b.flaw != "" {
			continue
		}
		ratio := b.value / p.bars[ours].value
		if p.unit.moreIsBetter {
			ratio = 1 / ratio
		}
		if math.IsNaN(lead) || ratio < lead {
			lead = ratio
		}
	}
	return lead
}

func (p panel) svg() string {
	direction := "; less is better"
	if p.unit.moreIsBetter {
		direction = "; more is better"
	}
	chart := report.Bars{Title: p.title, Axis: report.Axis{Label: p.unit.axis + direction}}
	for _, b := range p.bars {
		name := cmp.Or(chartNames[b.name], b.name)
		chart.Groups = append(chart.Groups, report.Group{Name: name, Bars: b.rows(p.unit)})
	}
	return chart.SVG(panelWidth).String()
}

// drawPanels puts the panels into one image.
func drawPanels(title string, panels []panel) (string, error) {
	var body strings.Builder
	top := 0.0
	for row := range slices.Chunk(panels, 2) {
		tallest := 0.0
		for column, p := range row {
			svg := p.svg()
			var root struct {
				Height float64 `xml:"height,attr"`
			}
			if err := xml.Unmarshal([]byte(svg), &root); err != nil {
				return "", fmt.Errorf("draw %q: %w", p.title, err)
			}
			fmt.Fprintf(&body, "<g transform=\"translate(%d %.0f)\">%s</g>\n", column*(panelWidth+panelGap), top, svg)
			tallest = max(tallest, root.Height)
		}
		top += tallest + panelGap
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" width="%[1]d" role="img">%[3]s<title>%s</title>`+"\n%s</svg>\n",
		2*panelWidth+panelGap, top-panelGap, inkStyle, html.EscapeString(title), &body), nil
}
