package llamacpp

import (
	"slices"
	"strconv"
)

// partialJSON follows the start of a JSON text, to tell where it could be closed. The zero value has read nothing.
type partialJSON struct {
	open     []byte // the closing brackets that are due, outermost first
	inString bool
	isKey    bool   // the string that is open, or else the next one, is an object's key
	escape   []byte // what has come of an escape, and of the second half of a surrogate pair
}

func (p *partialJSON) add(text string) {
	for _, c := range []byte(text) {
		switch {
		case p.escape != nil:
			p.addEscape(c)
		case c == '"':
			p.inString = !p.inString
		case p.inString && c == '\\':
			p.escape = []byte{c}
		case !p.inString:
			p.addStructure(c)
		}
	}
}

func (p *partialJSON) addEscape(c byte) {
	const one, pair = len(`\u0000`), len(`\ud83d\ude00`)
	p.escape = append(p.escape, c)
	switch n := len(p.escape); {
	case n == one+1 && c != '\\': // a surrogate without its second half
		p.escape = nil
		p.add(string([]byte{c}))
	case (n == 2 || n == one+2) && c != 'u', n == pair:
		p.escape = nil
	case n == one && !opensPair(p.escape):
		p.escape = nil
	}
}

// opensPair reports whether a \u escape is the first half of a surrogate pair.
func opensPair(escape []byte) bool {
	code, _ := strconv.ParseUint(string(escape[2:]), 16, 16) // what is not a number opens nothing
	return code >= 0xd800 && code < 0xdc00
}

func (p *partialJSON) addStructure(c byte) {
	switch c {
	case '{':
		p.open, p.isKey = append(p.open, '}'), true
	case '[':
		p.open, p.isKey = append(p.open, ']'), false
	case '}', ']':
		p.open = p.open[:max(len(p.open)-1, 0)]
	case ':':
		p.isKey = false
	case ',':
		p.isKey = len(p.open) > 0 && p.open[len(p.open)-1] == '}'
	}
}

// inValueString reports whether the text ends between two characters of a string that is not a key.
func (p *partialJSON) inValueString() bool { return p.inString && !p.isKey && p.escape == nil }

// closing returns what completes the text, if inValueString is true.
func (p *partialJSON) closing() string {
	brackets := slices.Clone(p.open)
	slices.Reverse(brackets)
	return `"` + string(brackets)
}
