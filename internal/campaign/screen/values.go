package screen

import (
	"cmp"
	"fmt"
	"strconv"

	"drayman/internal/size"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
)

// word is one value in a file of tables, with its place.
type word struct {
	text         string
	line, column int
}

func (w *word) UnmarshalYAML(node ast.Node) error {
	t := node.GetToken()
	*w = word{t.Value, t.Position.Line, t.Position.Column}
	if _, ok := node.(ast.ScalarNode); !ok {
		return w.fail("one value belongs here")
	}
	return nil
}

func (w *word) fail(format string, args ...any) error {
	return fmt.Errorf("%d:%d: %s", w.line, w.column, OneLine(fmt.Sprintf(format, args...)))
}

// support is the answer that a format allows: Plausible for yes.
type support Answer

func (s *support) UnmarshalYAML(node ast.Node) error {
	var w word
	err := w.UnmarshalYAML(node)
	answer, ok := map[string]Answer{"yes": Plausible, "true": Plausible, "no": No, "false": No, "unknown": Unknown}[fold(w.text)]
	if *s = support(answer); err == nil && !ok {
		err = w.fail("write yes, no or unknown, not %q", w.text)
	}
	return err
}

type amount int64

func (a *amount) UnmarshalYAML(node ast.Node) error {
	var w word
	if err := w.UnmarshalYAML(node); err != nil {
		return err
	}
	bytes, err := size.Parse(w.text)
	if *a = amount(min(bytes, 1024*size.TiB)); err != nil {
		return w.fail("%v", err)
	}
	return nil
}

func (a *amount) bytes() int64 { return int64(*cmp.Or(a, new(amount))) }

type share float64

func (s *share) UnmarshalYAML(node ast.Node) error {
	var w word
	if err := w.UnmarshalYAML(node); err != nil {
		return err
	}
	if n, err := strconv.ParseFloat(w.text, 64); err == nil && n > 0 && n <= 1 {
		*s = share(n)
		return nil
	}
	return w.fail("the share must be above 0 and at most 1, such as 0.9")
}

// shallow refuses what would cost the parser much time or memory, and that tables have no use for.
func shallow(text []byte) error {
	const deepest = 8
	depth := 0
	for _, t := range lexer.Tokenize(string(text)) {
		at := word{line: t.Position.Line, column: t.Position.Column}
		switch t.Type {
		case token.SequenceStartType, token.SequenceEntryType:
			return at.fail("tables have no lists; write formats as {awq: yes, fp8: no}")
		case token.AliasType:
			return at.fail("tables have no aliases; write `like: NAME`")
		case token.MappingEndType:
			depth--
		case token.MappingStartType:
			if depth++; depth > deepest {
				return at.fail("this is nested too deeply")
			}
		}
	}
	return nil
}
