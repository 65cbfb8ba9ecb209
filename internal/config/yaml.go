package config

import (
	"errors"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"drayman/internal/text/textfile"
)

type shape int

const (
	null shape = iota
	scalar
	list
	mapping
)

type position struct{ line, column int }

// node is a YAML value with its aliases and merges resolved. A scalar keeps the text as typed, so
// that `on`, `010` and `1.10` reach a worker unchanged.
type node struct {
	position
	shape   shape
	text    string
	folded  bool // a `>` block
	quoted  bool // text, whatever it looks like
	items   []*node
	entries []entry
	weight  int
}

type entry struct{ key, value *node }

// find returns the zero entry if n is nil or lacks the key in any spelling.
func (n *node) find(key string) (near entry) {
	if n != nil {
		for _, e := range n.entries {
			if e.key.text == key {
				return e
			} else if near.key == nil && alike(e.key.text, key) {
				near = e
			}
		}
	}
	return near
}

// place returns the position of the last of the keys that is there.
func (n *node) place(keys ...string) position {
	at := n.position
	for _, key := range keys {
		e := n.find(key)
		if e.key == nil {
			break
		}
		at, n = e.key.position, e.value
	}
	return at
}

func positionOf(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{1, 1}
	}
	return position{max(1, t.Position.Line), max(1, t.Position.Column)}
}

// document returns the file's tree, or nil if it is not YAML.
func (d *decoder) document(data []byte) (root *node) {
	start := position{1, 1}
	if len(data) > maxFile {
		d.fail(start, "the file is larger than 1 MiB: is this the configuration file?")
		return nil
	}
	text := string(textfile.Plain(data))
	d.lines = strings.Split(text, "\n")
	for i, line := range d.lines {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			d.lines = nil
			d.fail(position{i + 1, 1}, "%v", textfile.ErrEncoding)
			return nil
		} else if strings.Count(line, "\t") > maxTabs {
			d.fail(position{i + 1, 1}, "the line has more than %d tabs: write them as \\t, in double quotes", maxTabs)
			return nil
		}
	}
	// A fault in the parser must not take a running server down with a reload.
	defer func() {
		if recover() != nil {
			d.fail(start, "the file cannot be read as YAML")
			root = nil
		}
	}()
	tokens := lexer.Tokenize(text)
	if !d.withinLimits(tokens) {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		d.syntax(err)
		return nil
	}
	root = &node{position: start}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if root.shape != null {
			d.fail(positionOf(doc.Start), "a second document starts here: remove the --- line")
			break
		}
		root = d.convert(doc.Body, start)
	}
	if d.expanded > maxExpanded {
		return nil
	}
	return root
}

// syntax reports the parser's error, with advice if the cause is a common one.
func (d *decoder) syntax(err error) {
	at, message := position{1, 1}, "not valid YAML"
	if e, ok := errors.AsType[yaml.Error](err); ok {
		at = positionOf(e.GetToken())
		// What the parser puts in double quotes is the file's own text, which may be a secret.
		cause, _, _ := strings.Cut(e.GetMessage(), `"`)
		message += ": " + strings.TrimRight(cause, ": ")
	}
	for _, n := range []int{at.line, at.line + 1, at.line - 1} {
		if n < 1 || n > len(d.lines) {
			continue
		}
		line := d.lines[n-1]
		if margin := line[:indent(line)]; margin != line && strings.ContainsAny(margin, "\t") {
			d.fail(position{n, strings.IndexByte(margin, '\t') + 1}, "a tab indents this line: YAML takes only spaces")
			return
		}
	}
	if n := slices.IndexFunc(d.lines, hasContent); n >= 0 && at.line <= n+1 && !strings.ContainsAny(d.lines[n], ":[{") {
		at, message = position{n + 1, 1}, "not valid YAML: this line is not `key: value` (if it is a title, put # before it)"
	} else if at.line <= len(d.lines) && strings.Contains(d.lines[at.line-1], "${") {
		message += ` (inside [ ] or { }, put quotes around "${PORT}")`
	} else {
		message += " (check the indentation, and put quotes around text that has : # { or [ in it)"
	}
	d.fail(at, "%s", message)
}

func hasContent(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#' && line != "---"
}

// convert turns the parser's tree into nodes. An empty value takes the position near.
func (d *decoder) convert(from ast.Node, near position) *node {
	if from == nil {
		return &node{position: near}
	}
	before := d.expanded
	n := &node{position: positionOf(from.GetToken()), shape: scalar}
	switch v := from.(type) {
	case *ast.AnchorNode:
		n = d.convert(v.Value, near)
		d.anchors[v.Name.GetToken().Value] = n
		return n
	case *ast.AliasNode:
		return d.alias(v.Value.GetToken().Value, n.position)
	case *ast.TagNode:
		if !strings.HasPrefix(v.Start.Value, "!!") {
			d.fail(n.position, "YAML tags are not supported: put quotes around text that starts with !")
		}
		return d.convert(v.Value, near)
	case *ast.MappingKeyNode:
		return d.convert(v.Value, near)
	case *ast.NullNode:
		n.shape, n.position = null, near
		if v.Token.Type == token.NullType {
			n.text = v.Token.Value
		}
	case *ast.LiteralNode:
		n.text, n.folded, n.quoted = v.Value.Value, v.Start.Type == token.FoldedType, true
	case *ast.SequenceNode:
		n.shape = list
		for _, item := range v.Values {
			n.items = append(n.items, d.convert(item, n.position))
		}
	case *ast.MappingNode:
		d.fill(n, v.Values)
	case *ast.MappingValueNode:
		d.fill(n, []*ast.MappingValueNode{v})
	default:
		t := from.GetToken()
		n.text, n.quoted = t.Value, t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType
	}
	d.grow(n.position, nodeWeight+len(n.text))
	n.weight = d.expanded - before
	return n
}

func (d *decoder) alias(name string, at position) *node {
	target, ok := d.anchors[name]
	if !ok {
		d.fail(at, "no anchor of this name comes before this line (put quotes around text that starts with *)")
	}
	if !ok || !d.grow(at, target.weight) {
		return &node{position: at}
	}
	return target
}

// grow counts towards the size that the file has with its aliases written out.
func (d *decoder) grow(at position, weight int) bool {
	if d.expanded > maxExpanded {
		return false
	}
	d.expanded += weight
	if d.expanded > maxExpanded {
		d.fail(at, "the aliases expand to more than 4 MiB: repeat less")
	}
	return d.expanded <= maxExpanded
}

// fill makes n a mapping. Its own keys win over merged ones, and an earlier merge over a later.
func (d *decoder) fill(n *node, pairs []*ast.MappingValueNode) {
	n.shape = mapping
	seen := map[string]int{}
	var merged []*node
	for i, pair := range pairs {
		key := d.convert(pair.Key, n.position)
		value := d.convert(pair.Value, key.position)
		if i == 0 {
			n.position = key.position
		}
		switch first := seen[key.text]; {
		case pair.Key.IsMergeKey() && value.shape == list:
			merged = slices.Concat(merged, value.items)
		case pair.Key.IsMergeKey():
			merged = append(merged, value)
		case first > 0:
			d.fail(key.position, "%.60q is already set on line %d: keep one of the two", key.text, first)
		default:
			seen[key.text] = key.line
			n.entries = append(n.entries, entry{key, value})
		}
	}
	for _, other := range merged {
		for _, e := range d.entries(other, "<<") {
			if seen[e.key.text] == 0 {
				seen[e.key.text] = e.key.line
				n.entries = append(n.entries, e)
			}
		}
	}
}
