package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Chart is Lines, Bars or Scatter.
type Chart interface {
	// SVG draws the chart at a width in pixels, as a document that can also stand in a page.
	SVG(width int) *Element
}

// Reference is a dashed line at a value, such as a baseline or a limit.
type Reference struct {
	Value float64
	Label string
}

// Point is a measurement. Min and Max span its repeats, and are both zero if it has none.
type Point struct{ X, Y, Min, Max float64 }

// Series is one line.
type Series struct {
	Name   string
	Points []Point
	Dashed bool // for a baseline
}

// Lines draws each series with a band from Min to Max.
type Lines struct {
	Title      string
	X, Y       Axis
	Series     []Series
	References []Reference // values of Y
}

// SVG draws the chart.
func (l Lines) SVG(width int) *Element {
	var xs []float64
	var keys []key
	ys, shown := values(l.References), make([][]Point, len(l.Series))
	for i, s := range l.Series {
		keys = append(keys, key{s.Name, shape(i), colour(i)})
		for _, p := range s.Points {
			if l.X.shows(p.X) && l.Y.shows(p.Y) {
				p.Min, p.Max = span(l.Y, p.Y, p.Min, p.Max)
				xs, ys, shown[i] = append(xs, p.X), append(ys, p.Min, p.Max), append(shown[i], p)
			}
		}
		slices.SortStableFunc(shown[i], func(a, b Point) int { return cmp.Compare(a.X, b.X) })
	}
	c := newCanvas(l.Title, width)
	if len(xs) == 0 {
		return c.empty()
	}
	c.legend(keys)
	p := c.plot(l.X, l.Y, xs, ys)
	for i, points := range shown {
		p.line(points, keys[i], l.Series[i].Dashed)
	}
	p.references(nil, l.References)
	return c.svg()
}

func (p plot) line(points []Point, k key, isDashed bool) {
	if len(points) == 0 {
		return
	}
	var line, upper, lower []string
	for _, point := range points {
		line = append(line, p.xy(point.X, point.Y))
		upper, lower = append(upper, p.xy(point.X, point.Max)), append(lower, p.xy(point.X, point.Min))
	}
	slices.Reverse(lower)
	p.fill(path(append(upper, lower...))+"z", k.colour, 0.18, "")
	if len(points) == 1 {
		p.stroke(path(append(upper, lower...)), k.colour, attrs{"stroke-width": "6", "stroke-opacity": "0.3"})
	}
	style := attrs{"stroke-width": "2", "stroke-linejoin": "round"}
	if isDashed {
		style = dashed
	}
	p.stroke(path(line), k.colour, style)
	if len(points) > int(p.width/8) { // they would merge into a thick line
		return
	}
	for _, point := range points {
		title := fmt.Sprintf("%s at %s: %s", k.name, Number(point.X), spread(point.Y, point.Min, point.Max))
		p.point(p.x.at(point.X), p.y.at(point.Y), k.shape, k.colour, strings.TrimSpace(title))
	}
}

func (p plot) xy(x, y float64) string { return fmt.Sprintf("%.1f %.1f", p.x.at(x), p.y.at(y)) }

func path(points []string) string { return "M" + strings.Join(points, "L") }

// span returns a range that holds v.
func span(a Axis, v, low, high float64) (float64, float64) {
	if low == 0 && high == 0 || !a.shows(low) || !a.shows(high) {
		return v, v
	}
	return min(low, v), max(high, v)
}

func spread(v, low, high float64) string {
	if low == high {
		return Number(v)
	}
	return fmt.Sprintf("%s (%s to %s)", Number(v), Number(low), Number(high))
}

func values(references []Reference) (values []float64) {
	for _, r := range references {
		values = append(values, r.Value)
	}
	return values
}

func (p plot) references(xs, ys []Reference) {
	for _, r := range xs {
		if x := p.x.at(r.Value); p.x.shows(r.Value) {
			p.stroke(fmt.Sprintf("M%.1f %.1fV%.1f", x, p.y.to, p.y.from), grey, dashed)
			p.label(x, p.y.to-6, r.Label, nil)
		}
	}
	for _, r := range ys {
		if y := p.y.at(r.Value); p.y.shows(r.Value) {
			p.stroke(fmt.Sprintf("M%.1f %.1fH%.1f", p.x.from, y, p.x.to), grey, dashed)
			p.taken = append(p.taken, box{p.x.from, y - 1, p.x.to, y + 1})
			p.label(p.x.to, y, r.Label, nil)
		}
	}
}

func (c *canvas) empty() *Element {
	c.height += 2 * lineHeight
	c.text(0, c.height-10, "Nothing was measured.", dim)
	return c.svg()
}

// Bar is one bar. Text replaces the printed value, and a Value of NaN leaves a gap.
type Bar struct {
	Value float64
	Mark  Mark
	Text  string
}

// Group has one bar for each series.
type Group struct {
	Name string
	Bars []Bar
}

// Bars draws groups of bars. They lie on their side, so that long names fit.
type Bars struct {
	Title  string
	Axis   Axis
	Series []string // may be empty if each group has one bar
	Groups []Group
}

// SVG draws the chart.
func (b Bars) SVG(width int) *Element {
	c := newCanvas(b.Title, width)
	all, names, room := []float64{}, 0.0, 18.0
	for _, g := range b.Groups {
		names = max(names, textWidth(g.Name))
		for _, bar := range g.Bars {
			all, room = append(all, bar.Value), max(room, textWidth(bar.text())+10)
		}
	}
	if len(all) == 0 {
		return c.empty()
	}
	var keys []key
	for i, name := range b.Series {
		keys = append(keys, key{name, shapes[1], colour(i)})
	}
	c.legend(keys)
	left := names + 14
	if left > c.width*0.35 { // the names go above their bars
		left = 12
	}
	right := c.width - min(room, c.width/4)
	b.Axis.Tight = false // a bar's length must be in proportion
	x := b.Axis.fit(all, max(2, int((right-left)/80)))
	x.from, x.to = left, right
	top := c.height + 8
	c.height = top + 6
	for _, g := range b.Groups {
		c.group(g, x, b.Series, left < names+14)
	}
	c.bottomAxis(x, top, c.height)
	return c.svg()
}

func (b Bar) text() string { return cmp.Or(b.Text, Number(b.Value)) }

func (c *canvas) group(g Group, x scale, series []string, nameAbove bool) {
	if nameAbove {
		c.text(x.from+3, c.height+12, shorten(g.Name, c.width-x.from))
		c.height += lineHeight
	} else {
		c.text(x.from-8, c.height+float64(len(g.Bars))*lineHeight/2+3, g.Name, end)
	}
	for i, bar := range g.Bars {
		tip := x.at(0)
		if x.shows(bar.Value) {
			title := g.Name
			if i < len(series) {
				title += ", " + series[i]
			}
			fill := cmp.Or(map[Mark]string{Good: green, Bad: red, Unknown: grey}[bar.Mark], colour(i))
			c.fill(fmt.Sprintf("M%.1f %.1fH%.1fv14H%.1[1]fz", tip, c.height, x.at(bar.Value)), fill, 1, title+": "+Number(bar.Value))
			tip = max(tip, x.at(bar.Value))
		}
		c.text(tip+5, c.height+11, shorten(bar.text(), c.width-tip))
		c.height += lineHeight
	}
	c.height += 8
}

// Dot is a point of a Scatter. Its Label is written beside it where there is room, and its Title shows on hovering.
type Dot struct {
	X, Y         float64
	Label, Title string
	Front        bool
	Mark         Mark // Good is ringed; Bad is a cross
}

// Scatter draws dots, and joins those on the Pareto front.
type Scatter struct {
	Title                    string
	X, Y                     Axis
	Dots                     []Dot
	XReferences, YReferences []Reference
	// What the legend calls each kind of dot. A kind without a name is not in it.
	FrontName, OtherName, GoodName, BadName string
}

// SVG draws the chart.
func (s Scatter) SVG(width int) *Element {
	c := newCanvas(s.Title, width)
	dots := slices.DeleteFunc(slices.Clone(s.Dots), func(d Dot) bool { return !s.X.shows(d.X) || !s.Y.shows(d.Y) })
	if len(dots) == 0 {
		return c.empty()
	}
	slices.SortStableFunc(dots, func(a, b Dot) int { return cmp.Compare(a.X, b.X) })
	// Earlier kinds get their labels first, where there is not room for all.
	kinds := []key{{s.GoodName, shapes[3], green}, {s.FrontName, shapes[0], colour(0)}, {s.OtherName, shapes[0], grey}, {s.BadName, cross, red}}
	xs, ys, byKind := values(s.XReferences), values(s.YReferences), make([][]Dot, len(kinds))
	for _, d := range dots {
		xs, ys, byKind[d.kind()] = append(xs, d.X), append(ys, d.Y), append(byKind[d.kind()], d)
	}
	for i := range kinds {
		if len(byKind[i]) == 0 {
			kinds[i].name = ""
		}
	}
	c.legend(kinds)
	p := c.plot(s.X, s.Y, xs, ys)
	p.front(dots)
	for i, k := range slices.Backward(kinds) {
		for _, d := range byKind[i] {
			x, y := p.x.at(d.X), p.y.at(d.Y)
			if d.Mark == Good {
				c.stroke(fmt.Sprintf("M%.1f %.1fm-8 0a8 8 0 1 0 16 0a8 8 0 1 0-16 0", x, y), green, attrs{"stroke-width": "1.5"})
			}
			c.point(x, y, k.shape, k.colour, fmt.Sprintf("%s (%s, %s)", cmp.Or(d.Title, d.Label), Number(d.X), Number(d.Y)))
		}
	}
	p.references(s.XReferences, s.YReferences)
	for _, d := range slices.Concat(byKind...) {
		if d.Label != "" {
			p.label(p.x.at(d.X), p.y.at(d.Y), d.Label, map[Mark]attrs{Good: bold}[d.Mark])
		}
	}
	return c.svg()
}

func (d Dot) kind() int {
	switch {
	case d.Mark == Good:
		return 0
	case d.Mark == Bad:
		return 3
	case d.Front:
		return 1
	}
	return 2
}

func (p plot) front(dots []Dot) {
	var line []string
	for _, d := range dots {
		if d.Front {
			line = append(line, p.xy(d.X, d.Y))
		}
	}
	if len(line) > 1 {
		p.stroke(path(line), colour(0), attrs{"stroke-width": "2", "stroke-opacity": "0.6"})
	}
}
