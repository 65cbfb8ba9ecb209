package web

import (
	"html"
	"strings"
)

// element is a part of a report. The script builds it node by node, so the browser never parses a report's markup.
type element struct {
	Tag        string            `json:"tag"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Children   []any             `json:"children,omitempty"` // elements and texts
}

// tree takes apart the body of a page from package report. It is no HTML parser: it relies on that package
// closing every element, quoting every attribute and escaping every text.
func tree(page []byte) *element {
	_, rest, _ := strings.Cut(string(page), "<body>")
	rest, _, _ = strings.Cut(rest, "</body>")
	open := []*element{{Tag: "div"}}
	for rest != "" {
		var text, tag string
		text, rest, _ = strings.Cut(rest, "<")
		tag, rest, _ = strings.Cut(rest, ">")
		parent := open[len(open)-1]
		if text != "" && text != "\n" {
			parent.Children = append(parent.Children, html.UnescapeString(text))
		}
		if strings.HasPrefix(tag, "/") {
			open = open[:max(1, len(open)-1)]
		} else if tag != "" {
			child := parseTag(tag)
			parent.Children = append(parent.Children, child)
			if !strings.HasSuffix(tag, "/") {
				open = append(open, child)
			}
		}
	}
	return open[0]
}

func parseTag(tag string) *element {
	name, rest, _ := strings.Cut(tag, " ")
	e := &element{Tag: name, Attributes: map[string]string{}}
	for parts := strings.Split(rest, `"`); len(parts) > 1; parts = parts[2:] {
		e.Attributes[strings.Trim(parts[0], " =")] = html.UnescapeString(parts[1])
	}
	return e
}
