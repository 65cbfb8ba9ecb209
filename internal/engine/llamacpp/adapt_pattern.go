package llamacpp

import (
	"fmt"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// maxPattern bounds the length of a pattern, before and after it is rewritten.
const maxPattern = 16 << 10

// anyText is the pattern of any content of a JSON string.
const anyText = `([^\x00-\x1F"\\]|[\\]["\\bfnrt])*`

// escapes are the characters that JSON writes with a backslash, each with what follows the backslash in a class.
var escapes = []struct {
	char   rune
	letter string
}{{'"', `"`}, {'\\', `\\`}, {'\b', "b"}, {'\f', "f"}, {'\n', "n"}, {'\r', "r"}, {'\t', "t"}}

// rewritePattern translates the `pattern` of a schema for llama-server, and returns nothing if it cannot.
// If exact is false, the result leaves out a condition that no grammar can state, such as a lookahead.
//
// llama-server needs both anchors, and knows no shorthand such as \d. It also matches a pattern against the
// string as JSON writes it, so that "." would let the model end the string with a bare quote.
func rewritePattern(pattern string) (rewritten string, exact bool) {
	if len(pattern) > maxPattern {
		return "", false
	}
	pattern, exact = toGoSyntax(pattern)
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return "", false
	}
	w := patternWriter{inexact: !exact}
	w.search(re, true, true)
	if w.failed {
		return "", false
	}
	return "^" + w.String() + "$", !w.inexact
}

// toGoSyntax rewrites what Go's parser lacks of JavaScript's regular expressions. It leaves out lookaheads and
// lookbehinds, and reports whether there were none.
func toGoSyntax(pattern string) (result string, exact bool) {
	var out strings.Builder
	exact = true
	inClass := false
	skipping := 0 // the depth of parentheses inside a group that is left out
	for rest := pattern; rest != ""; {
		size, replacement := 1, ""
		wasSkipping := skipping > 0
		switch {
		case strings.HasPrefix(rest, `\u{`):
			size, replacement = 2, `\x`
		case strings.HasPrefix(rest, `\u`) && len(rest) >= 6:
			size, replacement = 6, `\x{`+rest[2:6]+`}`
		case rest[0] == '\\':
			size = min(2, len(rest))
		case inClass:
			inClass = rest[0] != ']'
		case strings.HasPrefix(rest, "[^]"):
			size, replacement = 3, `[\s\S]`
		case rest[0] == '[':
			inClass = true
		case rest[0] == '(' && (wasSkipping || isLookaround(rest)):
			skipping++
			exact = false
		case rest[0] == ')' && wasSkipping:
			skipping--
		}
		if replacement == "" {
			replacement = rest[:size]
		}
		if !wasSkipping && skipping == 0 {
			out.WriteString(replacement)
		}
		rest = rest[size:]
	}
	return out.String(), exact
}

func isLookaround(text string) bool {
	return slices.ContainsFunc([]string{"(?=", "(?!", "(?<=", "(?<!"}, func(opening string) bool { return strings.HasPrefix(text, opening) })
}

// patternWriter writes a regular expression in the syntax that every build reads.
type patternWriter struct {
	strings.Builder
	inexact bool // a condition was left out
	failed  bool
}

// search writes a subexpression. first and last say whether it is at the start or the end of the whole pattern. A
// pattern may match anywhere in a string, so an end without an anchor is padded to allow any text.
func (w *patternWriter) search(re *syntax.Regexp, first, last bool) {
	w.failed = w.failed || w.Len() > maxPattern
	if w.failed {
		return
	}
	switch re.Op { //nolint:exhaustive // The others cannot hold an anchor that counts.
	case syntax.OpCapture:
		w.search(re.Sub[0], first, last)
	case syntax.OpConcat:
		for i, sub := range re.Sub {
			w.search(sub, first && i == 0, last && i == len(re.Sub)-1)
		}
	case syntax.OpAlternate:
		w.WriteByte('(')
		for i, sub := range re.Sub {
			if i > 0 {
				w.WriteByte('|')
			}
			w.search(sub, first, last)
		}
		w.WriteByte(')')
	case syntax.OpBeginText, syntax.OpBeginLine:
		w.inexact = w.inexact || !first
		w.pad(last)
	case syntax.OpEndText, syntax.OpEndLine:
		w.inexact = w.inexact || !last
		w.pad(first)
	case syntax.OpEmptyMatch:
		w.pad(first || last)
	default:
		w.pad(first)
		w.term(re)
		w.pad(last)
	}
}

func (w *patternWriter) pad(open bool) {
	if open {
		w.WriteString(anyText)
	}
}

func (w *patternWriter) term(re *syntax.Regexp) {
	switch re.Op { //nolint:exhaustive // search has the others.
	case syntax.OpLiteral:
		for _, c := range re.Rune {
			w.literal(c, re.Flags&syntax.FoldCase != 0)
		}
	case syntax.OpCharClass:
		w.class(re.Rune)
	case syntax.OpAnyChar:
		w.class([]rune{0, unicode.MaxRune})
	case syntax.OpAnyCharNotNL: // which in JavaScript is no carriage return either
		w.class([]rune{0, '\n' - 1, '\n' + 1, '\r' - 1, '\r' + 1, unicode.MaxRune})
	case syntax.OpStar:
		w.repeat(re.Sub[0], "*")
	case syntax.OpPlus:
		w.repeat(re.Sub[0], "+")
	case syntax.OpQuest:
		w.repeat(re.Sub[0], "?")
	case syntax.OpRepeat:
		w.repeat(re.Sub[0], repetition(re.Min, re.Max))
	case syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		w.inexact = true
	default:
		w.failed = true
	}
}

func repetition(least, most int) string {
	switch {
	case most < 0:
		return fmt.Sprintf("{%d,}", least)
	case most == least:
		return fmt.Sprintf("{%d}", least)
	}
	return fmt.Sprintf("{%d,%d}", least, most)
}

func (w *patternWriter) repeat(re *syntax.Regexp, times string) {
	if times == "{0}" {
		return
	}
	single := re.Op == syntax.OpCharClass || re.Op == syntax.OpAnyChar || re.Op == syntax.OpAnyCharNotNL
	if single {
		w.term(re)
	} else {
		w.WriteByte('(')
		w.search(re, false, false)
		w.WriteByte(')')
	}
	w.WriteString(times)
}

func (w *patternWriter) literal(c rune, anyCase bool) {
	ranges := []rune{c, c}
	for other := unicode.SimpleFold(c); anyCase && other != c; other = unicode.SimpleFold(other) {
		ranges = append(ranges, other, other)
	}
	if len(ranges) == 2 && c >= ' ' && c <= '~' && !strings.ContainsRune(`"\^$.|?*+()[]{}`, c) {
		w.WriteRune(c)
		return
	}
	slices.Sort(ranges)
	w.class(ranges)
}

// class writes one character out of some ranges, which are sorted pairs of a first and a last character.
func (w *patternWriter) class(ranges []rune) {
	var choices []string
	plain := ranges
	for _, special := range [][2]rune{{0, ' ' - 1}, {'"', '"'}, {'\\', '\\'}} {
		plain = subtract(plain, special[0], special[1])
	}
	switch {
	case len(plain) == 0:
	case plain[len(plain)-1] == unicode.MaxRune:
		others := []rune{0, unicode.MaxRune}
		for pair := range slices.Chunk(plain, 2) {
			others = subtract(others, pair[0], pair[1])
		}
		choices = append(choices, "[^"+classText(others)+"]")
	default:
		choices = append(choices, "["+classText(plain)+"]")
	}
	letters := ""
	for _, e := range escapes {
		if !slices.Equal(subtract(ranges, e.char, e.char), ranges) {
			letters += e.letter
		}
	}
	if letters == "" {
		w.failed = w.failed || len(choices) == 0
		w.WriteString(strings.Join(choices, ""))
		return
	}
	w.WriteString("(" + strings.Join(append(choices, `[\\][`+letters+`]`), "|") + ")")
}

// subtract returns the ranges without the characters from first to last.
func subtract(ranges []rune, first, last rune) (rest []rune) {
	for pair := range slices.Chunk(ranges, 2) {
		if pair[0] < first {
			rest = append(rest, pair[0], min(pair[1], first-1))
		}
		if pair[1] > last {
			rest = append(rest, max(pair[0], last+1), pair[1])
		}
	}
	return rest
}

func classText(ranges []rune) string {
	var out strings.Builder
	for pair := range slices.Chunk(ranges, 2) {
		out.WriteString(classChar(pair[0]))
		if pair[1] > pair[0] {
			out.WriteString("-" + classChar(pair[1]))
		}
	}
	return out.String()
}

func classChar(c rune) string {
	switch {
	case c == '\\':
		return `\\`
	case c < ' ' || c == 0x7F || strings.ContainsRune("-^[]", c):
		return fmt.Sprintf(`\x%02X`, c)
	case unicode.IsPrint(c):
		return string(c)
	}
	return fmt.Sprintf(`\U%08X`, c)
}
