package rawjson

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// The limits of Parse.
const (
	MaxDepth  = 128
	MaxFields = 1024 // at the top level
)

// ErrTorn means that the text ends before the object does.
var ErrTorn = errors.New("it ends before the object is complete")

// Parse locates the fields of the object in text, which it keeps. A byte-order mark is dropped.
func Parse(text []byte) (Object, error) { return new(Parser).Parse(text) }

// Parser parses one object after another in the same memory, so that the events of a stream leave no garbage.
type Parser struct{ fields []field }

// Parse is like the function Parse, but the object is valid only until the next call.
func (p *Parser) Parse(text []byte) (Object, error) {
	if p.fields == nil {
		p.fields = make([]field, 0, 8)
	}
	s := scanner{text: bytes.TrimPrefix(text, []byte("\xef\xbb\xbf")), fields: p.fields[:0]}
	if s.peek() != '{' {
		return Object{}, errors.New(`it does not begin with "{"`)
	}
	if err := s.value(0); err != nil {
		return Object{}, err
	}
	s.peek()
	if s.at < len(s.text) {
		return Object{}, s.want("nothing more")
	}
	p.fields = s.fields
	return Object{text: s.text, fields: s.fields, long: s.long, values: s.values}, nil
}

// Elements calls visit with the text of each element of a field that is an array.
func (o Object) Elements(key string, visit func([]byte)) {
	f := o.find(key)
	s := scanner{text: o.text[:f.end], at: f.start}
	if s.peek() != '[' {
		return
	}
	for more := true; more; more = s.peek() == ',' {
		s.at++
		s.peek()
		start := s.at
		if i, known := slices.BinarySearchFunc(o.long, start, func(e span, at int) int { return e.start - at }); known {
			s.at = o.long[i].end
		} else if s.value(2) != nil {
			return
		}
		visit(o.text[start:s.at])
	}
}

// Elements calls visit with the text of each element of an array that is part of a parsed object.
func Elements(array []byte, visit func([]byte)) {
	Object{text: array, fields: []field{{span: span{0, len(array)}}}}.Elements("", visit)
}

// Items returns the text of each element of an array, or nothing for any other value.
func Items(array []byte) (items [][]byte) {
	Elements(array, func(item []byte) { items = append(items, item) })
	return items
}

// Array returns the text of an array with the given elements. It is the inverse of Items.
func Array(items ...[]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]"))
}

type scanner struct {
	text   []byte
	at     int
	fields []field
	long   []span
	values int
}

// peek skips white space and returns the next byte, or zero at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) want(what string) error {
	if s.at >= len(s.text) {
		return ErrTorn
	}
	return fmt.Errorf("expected %s at byte %d", what, s.at+1)
}

func (s *scanner) value(depth int) error {
	s.values++
	switch s.peek() {
	case '"':
		return s.quoted()
	case '{':
		return s.container('}', depth)
	case '[':
		return s.container(']', depth)
	case 't', 'f', 'n':
	default:
		return s.number()
	}
	for _, word := range [...]string{"true", "false", "null"} {
		rest := s.text[s.at:min(s.at+len(word), len(s.text))]
		if len(rest) > 0 && string(rest) == word[:len(rest)] {
			s.at += len(rest) // a word that is cut short leaves its container open
			return nil
		}
	}
	return s.number()
}

func (s *scanner) container(closer byte, depth int) error {
	if depth >= MaxDepth {
		return fmt.Errorf("it is nested more than %d levels deep", MaxDepth)
	}
	s.at++
	for first := true; s.peek() != closer; first = false {
		if !first && !s.take(',') {
			return s.want(`"," or "` + string(closer) + `"`)
		}
		var err error
		if closer == '}' {
			err = s.member(depth)
		} else {
			err = s.element(depth)
		}
		if err != nil {
			return err
		}
	}
	s.at++
	return nil
}

// longElement is the size from which an element's place is worth keeping, so that Elements need not cross it again.
const longElement = 256

func (s *scanner) element(depth int) error {
	s.peek()
	start := s.at
	err := s.value(depth + 1)
	if depth == 1 && s.at-start >= longElement {
		s.long = append(s.long, span{start, s.at})
	}
	return err
}

func (s *scanner) member(depth int) error {
	if s.peek() != '"' {
		return s.want("a quoted key")
	}
	start := s.at
	if err := s.quoted(); err != nil {
		return err
	}
	quoted := s.text[start:s.at]
	s.peek()
	if !s.take(':') {
		return s.want(`":"`)
	}
	s.peek()
	start = s.at
	if err := s.value(depth + 1); err != nil || depth > 0 {
		return err
	}
	if len(s.fields) == MaxFields {
		return fmt.Errorf("it has more than %d fields", MaxFields)
	}
	key := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(key, '\\') >= 0 {
		key = []byte(gjson.ParseBytes(quoted).Str)
	}
	s.fields = append(s.fields, field{key, span{start, s.at}})
	return nil
}

// quoted crosses a string, which ends at the first quote that follows an even number of backslashes.
func (s *scanner) quoted() error {
	for s.at++; ; {
		n := bytes.IndexByte(s.text[s.at:], '"')
		if n < 0 {
			return ErrTorn
		}
		s.at += n + 1
		slashes := 0
		for s.text[s.at-2-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return nil
		}
	}
}

func (s *scanner) number() error {
	s.take('-')
	ok := s.take('0') || s.digits()
	if ok && s.take('.') {
		ok = s.digits()
	}
	if ok && (s.take('e') || s.take('E')) {
		_ = s.take('+') || s.take('-')
		ok = s.digits()
	}
	if !ok {
		return s.want("a value")
	}
	return nil
}

func (s *scanner) digits() bool {
	start := s.at
	for s.at < len(s.text) && s.text[s.at]-'0' <= 9 {
		s.at++
	}
	return s.at > start
}

// take steps over the next byte if it is c.
func (s *scanner) take(c byte) bool {
	ok := s.at < len(s.text) && s.text[s.at] == c
	if ok {
		s.at++
	}
	return ok
}
