package report

import (
	"fmt"
	"slices"
	"strings"
)

// Series use mid tones that are legible on light and dark pages. Their shapes
// differ too, for colour-blind readers.
var (
	colours = []string{"#2f81f7", "#e0821a", "#1fa579", "#c765b4", "#8f7ae5", "#2aa7c4", "#a39522", "#b0704f"}
	shapes  = []string{"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.7-3.7h7.4v7.4h-7.4z", "m0-5l5 8.5h-10z", "m0-5l5 5l-5 5l-5-5z"}
)

const (
	grey, red, green = "#848d97", "#e5534b", "#2da44e"
	cross            = "m-4-2.5l1.5-1.5l2.5 2.5l2.5-2.5l1.5 1.5l-2.5 2.5l2.5 2.5l-1.5 1.5l-2.5-2.5l-2.5 2.5l-1.5-1.5l2.5-2.5z"
	lineHeight       = 17
)

// Styles of text and of lines.
var (
	middle = attrs{"text-anchor": "middle"}
	end    = attrs{"text-anchor": "end"}
	bold   = attrs{"font-weight": "bold"}
	dim    = attrs{"opacity": "0.75"}
	faint  = attrs{"stroke-opacity": "0.25"}
	dashed = attrs{"stroke-width": "1.5", "stroke-dasharray": "5 4"}
)

func colour(i int) string { return colours[i%len(colours)] }
func shape(i int) string  { return shapes[i%len(shapes)] }

// canvas is an SVG that grows downwards as parts are added.
type canvas struct {
	root          *Element
	width, height float64
	taken         []box // the areas that labels and points cover
}

type box struct{ left, top, right, bottom float64 }

func (b box) overlaps(o box) bool {
	return b.left < o.right && o.left < b.right && b.top < o.bottom && o.top < b.bottom
}

// textWidth estimates a text's width in pixels, since the reader's font is
// unknown.
func textWidth(text string) (width float64) {
	for _, r := range text {
		switch {
		case r >= 0x2e80:
			width += 12
		case strings.ContainsRune(" .,:-iljtfr()/", r):
			width += 4.2
		default:
			width += 7.2
		}
	}
	return width
}

func shorten(text string, room float64) string {
	if textWidth(text) <= room {
		return text
	}
	for i := range text {
		if textWidth(text[:i]) > room-20 {
			return text[:i] + "…"
		}
	}
	return text
}

func newCanvas(title string, width int) *canvas {
	root := element("svg").with(attrs{
		"xmlns": "http://www.w3.org/2000/svg", "role": "img", "aria-label": title,
		"font-family": "Helvetica, Arial, sans-serif", "font-size": "12", "fill": "currentColor",
	})
	c := &canvas{root: root, width: float64(max(width, 240))}
	line := ""
	for _, word := range append(strings.Fields(title), "") {
		if line != "" && (word == "" || textWidth(line+word)*1.25 > c.width) {
			c.height += lineHeight + 2
			c.text(0, c.height-4, shorten(strings.TrimSpace(line), c.width/1.2), bold, attrs{"font-size": "14"})
			line = ""
		}
		line += word + " "
	}
	return c
}

func (c *canvas) text(x, y float64, text string, styles ...attrs) {
	c.root.add(element("text", text).with(attrs{"x": fmt.Sprintf("%.1f", x), "y": fmt.Sprintf("%.1f", y)}).with(styles...))
}

func (c *canvas) stroke(path, colour string, style attrs) {
	c.root.add(element("path").with(attrs{"d": path, "fill": "none", "stroke": colour}, style))
}

// fill draws a shape that shows its title on hovering.
func (c *canvas) fill(path, colour string, opacity float64, title string) {
	shape := element("path").with(attrs{"d": path, "fill": colour, "opacity": fmt.Sprint(opacity)})
	if title != "" {
		shape.add(element("title", title))
	}
	c.root.add(shape)
}

func (c *canvas) point(x, y float64, shape, colour, title string) {
	c.fill(fmt.Sprintf("M%.1f %.1f%s", x, y, shape), colour, 1, title)
	c.taken = append(c.taken, box{x - 4, y - 4, x + 4, y + 4})
}

// key is one entry of a legend.
type key struct{ name, shape, colour string }

func (c *canvas) legend(keys []key) {
	x := c.width
	for _, k := range keys {
		if k.name == "" {
			continue
		}
		name := shorten(k.name, c.width-20)
		if x+16+textWidth(name) > c.width {
			x, c.height = 0, c.height+lineHeight+1
		}
		c.point(x+5, c.height-7, k.shape, k.colour, k.name)
		c.text(x+15, c.height-3, name)
		x += textWidth(name) + 30
	}
}

// plot is the area within two axes.
type plot struct {
	*canvas
	x, y scale
}

func (c *canvas) plot(x, y Axis, xs, ys []float64) plot {
	p := plot{c, x.fit(xs, int(c.width/90)), y.fit(ys, 6)}
	c.height += lineHeight + 4
	c.text(0, c.height-3, shorten(p.y.label(), c.width), dim)
	for _, tick := range p.y.ticks {
		p.x.from = max(p.x.from, textWidth(p.y.tick(tick))+12)
	}
	p.x.to = c.width - 18
	p.y.to = c.height + 14
	p.y.from = p.y.to + min(250, c.width*0.58)
	for _, tick := range p.y.ticks {
		c.stroke(fmt.Sprintf("M%.1f %.1fH%.1f", p.x.from, p.y.at(tick), p.x.to), grey, faint)
		c.text(p.x.from-8, p.y.at(tick)+4, p.y.tick(tick), end)
	}
	c.bottomAxis(p.x, p.y.to, p.y.from)
	return p
}

func (c *canvas) bottomAxis(x scale, top, bottom float64) {
	for _, tick := range x.ticks {
		c.stroke(fmt.Sprintf("M%.1f %.1fV%.1f", x.at(tick), top, bottom), grey, faint)
		c.text(x.at(tick), bottom+lineHeight+1, x.tick(tick), middle)
	}
	c.text((x.from+x.to)/2, bottom+2*lineHeight+3, shorten(x.label(), x.to-x.from), middle, dim)
	c.height = bottom + 2*lineHeight + 9
}

// label writes text beside a point, on the first side that is free. If none is, the text is left out.
func (p plot) label(x, y float64, text string, style attrs) {
	text = shorten(text, p.width/2)
	w := textWidth(text) * 1.08
	for _, at := range [][2]float64{{8, -7}, {-8 - w, -7}, {-w / 2, -21}, {-w / 2, 7}, {5, -20}, {-5 - w, -20}, {5, 6}, {-5 - w, 6}} {
		b := box{x + at[0], y + at[1], x + at[0] + w, y + at[1] + 14}
		if b.left >= p.x.from && b.right <= p.width && b.top >= p.y.to-14 && b.bottom <= p.y.from && !slices.ContainsFunc(p.taken, b.overlaps) {
			p.taken = append(p.taken, b)
			p.text(b.left+w/2, b.bottom-3, text, middle, style)
			return
		}
	}
}

// svg finishes the drawing, whose height is known only now.
func (c *canvas) svg() *Element {
	width, height := fmt.Sprintf("%.0f", c.width), fmt.Sprintf("%.0f", c.height)
	return c.root.with(attrs{"viewBox": "0 0 " + width + " " + height, "width": width, "height": height})
}
