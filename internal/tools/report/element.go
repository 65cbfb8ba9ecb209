package report

import (
	"html"
	"maps"
	"slices"
	"strings"
)

// Element is a node of a page or a chart. A file gets it as markup, from String. The dashboard gets it as
// JSON and builds it node by node, so the browser never parses a report's markup.
type Element struct {
	Tag        string            `json:"tag"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Children   []any             `json:"children,omitempty"` // each is an *Element or a string of text
}

type attrs = map[string]string

func element(tag string, children ...any) *Element {
	return &Element{Tag: tag, Attributes: attrs{}, Children: children}
}

// with sets attributes, and returns e.
func (e *Element) with(sets ...attrs) *Element {
	for _, set := range sets {
		maps.Copy(e.Attributes, set)
	}
	return e
}

func (e *Element) add(children ...any) { e.Children = append(e.Children, children...) }

// String returns markup that is valid both as HTML and as XML, with all text and attribute values escaped.
func (e *Element) String() string {
	var out strings.Builder
	e.write(&out)
	return out.String()
}

func (e *Element) write(out *strings.Builder) {
	out.WriteString("<" + e.Tag)
	for _, name := range slices.Sorted(maps.Keys(e.Attributes)) {
		out.WriteString(" " + name + `="` + escape(e.Attributes[name]) + `"`)
	}
	out.WriteString(">")
	for _, child := range e.Children {
		switch child := child.(type) {
		case *Element:
			child.write(out)
			out.WriteString("\n")
		case string:
			out.WriteString(escape(child))
		}
	}
	out.WriteString("</" + e.Tag + ">")
}

func escape(text string) string { return html.EscapeString(printable(text)) }
