package textfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// MaxDepth is how deeply JSON may nest.
const MaxDepth = 64

// widest leaves the depth to walk, which knows the place.
var widest = Extent{Depth: math.MaxInt, Groups: 1_000_000, Values: 10_000_000}

// ErrTruncated says that JSON stops before it is complete.
var ErrTruncated = errors.New("the file ends too soon: it was truncated, so copy or write it again")

// ReadJSON is Read and then DecodeJSON.
func ReadJSON(path string, limit int64, into any) error {
	text, err := Read(path, limit)
	if err != nil {
		return err
	}
	return DecodeJSON(path, text, into)
}

// DecodeJSON is json.Unmarshal that also refuses a repeated key, deep nesting and millions of values,
// and whose error is an *Error. Fields that into lacks are passed over. After an error, into may be partly filled.
func DecodeJSON(name string, text []byte, into any) error {
	if err := widest.Check(text); err != nil {
		return &Error{File: name, Err: fmt.Errorf("%w: check that it is the right file", err)}
	}
	if err := walk(name, text, func(value) bool { return true }); err != nil {
		return err
	}
	err := json.Unmarshal(text, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return wrongType(name, text, wrong)
	} else if wrong, ok := errors.AsType[*time.ParseError](err); ok {
		return first(name, text, func(v value) bool { return v.token == wrong.Value },
			errors.New("expected a time such as 2026-01-31T09:30:00Z"))
	} else if err != nil {
		return &Error{File: name, Err: err}
	}
	return nil
}

// FieldError places what the caller found wrong at a field of JSON text, such as "results[2].name". If
// the text lacks the field, the place is that of the nearest one above it.
func FieldError(name string, text []byte, field, format string, args ...any) error {
	offset := 0
	_ = walk(name, text, func(v value) bool { // text that is not JSON has no better place than its start
		at := v.field()
		if rest, ok := strings.CutPrefix(field, at); ok && (at == "" || rest == "" || rest[0] == '.' || rest[0] == '[') {
			offset = v.start
		}
		return at != field
	})
	return errorAt(name, text, offset, field, fmt.Errorf(format, args...))
}

// level is an object or a list that is open.
type level struct {
	keys  map[string]int // where each starts; nil in a list
	key   string
	index int
	busy  bool // between the key, or the start of an item, and the end of its value
}

// value is the first token of a value. Its levels are good only during the visit.
type value struct {
	start  int
	token  json.Token
	levels []level
}

func (v value) field() string {
	var b strings.Builder
	for _, l := range v.levels {
		switch {
		case !l.busy:
		case l.keys == nil:
			fmt.Fprintf(&b, "[%d]", l.index)
		case len(l.key) > 80 || l.key == "" || strings.ContainsFunc(l.key, func(r rune) bool { return !strconv.IsPrint(r) }):
			fmt.Fprintf(&b, ".%.40q", l.key)
		default:
			b.WriteString("." + l.key)
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// walk checks text, and visits each value until visit returns false.
func walk(name string, text []byte, visit func(value) bool) error {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	var levels []level
	fail := func(offset int, cause error) error {
		return errorAt(name, text, offset, value{levels: levels}.field(), cause)
	}
	for {
		start := skip(text, int(d.InputOffset()), " \t\r\n,:")
		token, err := d.Token()
		if err != nil {
			return fail(syntax(text))
		}
		top := &level{}
		if len(levels) > 0 {
			top = &levels[len(levels)-1]
		}
		switch key, _ := token.(string); {
		case token == json.Delim('}') || token == json.Delim(']'):
			levels = levels[:len(levels)-1]
		case top.keys != nil && !top.busy:
			top.key, top.busy = key, true
			if before, ok := top.keys[key]; ok {
				return fail(start, fmt.Errorf("duplicate key, already set on line %d: keep one of the two", errorAt(name, text, before, "", nil).Line))
			}
			top.keys[key] = start
			continue
		default:
			top.busy = true
			if !visit(value{start, token, levels}) {
				return nil
			}
			if opens, ok := token.(json.Delim); ok {
				if len(levels) == MaxDepth {
					return errorAt(name, text, start, "", fmt.Errorf("nested more than %d levels deep", MaxDepth))
				}
				levels = append(levels, open(opens))
				continue
			}
		}
		if len(levels) == 0 {
			break
		}
		levels[len(levels)-1].busy = false
		levels[len(levels)-1].index++
	}
	if rest := skip(text, int(d.InputOffset()), " \t\r\n"); rest < len(text) {
		return fail(rest, errors.New("trailing text after the end of the JSON: remove it"))
	}
	return nil
}

func open(bracket json.Delim) level {
	if bracket == '{' {
		return level{keys: map[string]int{}}
	}
	return level{}
}

func skip(text []byte, from int, these string) int {
	return len(text) - len(bytes.TrimLeft(text[from:], these))
}

// syntax finds the fault in text that is not JSON. The offsets of Decoder.Token are not reliable.
func syntax(text []byte) (offset int, cause error) {
	end := len(bytes.TrimRight(text, " \t\r\n"))
	if end == 0 {
		return 0, ErrEmpty
	}
	wrong, ok := errors.AsType[*json.SyntaxError](json.NewDecoder(bytes.NewReader(text[:end])).Decode(new(json.RawMessage)))
	if !ok {
		return end, ErrTruncated
	}
	offset = min(max(int(wrong.Offset)-1, 0), end-1)
	found, _ := utf8.DecodeRune(text[offset:])
	before := bytes.TrimSpace(text[:offset])
	hint := ""
	switch {
	case len(before) == 0:
		return offset, fmt.Errorf("this is not JSON, it starts with %q: check that it is the right file", found)
	case strings.ContainsRune("}]", found) && before[len(before)-1] == ',':
		hint = ": remove the comma before it"
	case strings.ContainsRune("'‘’“”", found):
		hint = `: JSON takes only straight double quotes (")`
	case found == '/' || found == '#':
		hint = ": JSON has no comments"
	case strings.Contains(wrong.Error(), "after object key:value pair"), strings.Contains(wrong.Error(), "after array element"):
		hint = ": a comma or a closing bracket is missing before it"
	case strings.Contains(wrong.Error(), "in string"):
		hint = `: close the quotes, and write a backslash as \\`
	}
	return offset, fmt.Errorf("not valid JSON: unexpected %q%s", found, hint)
}

func first(name string, text []byte, is func(value) bool, cause error) error {
	found := &Error{File: name, Err: cause}
	_ = walk(name, text, func(v value) bool { // the text has been checked
		if is(v) {
			found = errorAt(name, text, v.start, v.field(), cause)
		}
		return found.Line == 0
	})
	return found
}

func wrongType(name string, text []byte, wrong *json.UnmarshalTypeError) error {
	kind, number, _ := strings.Cut(wrong.Value, " ")
	got := map[string]string{"string": "text", "number": "a number", "bool": "true or false", "array": "a list", "object": "an object"}[kind]
	if number != "" {
		got = fmt.Sprintf("%.30s", number)
	}
	cause := fmt.Errorf("wrong type: expected %s, found %s", describe(wrong.Type), got)
	leaf := wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:]
	fits := func(v value) bool {
		return kindOf(v.token) == kind && strings.Contains(strings.ToLower(v.field()), strings.ToLower(leaf))
	}
	offset := 0
	_ = walk(name, text, func(v value) bool { // the text has been checked
		if v.start < int(wrong.Offset) {
			offset = v.start
		}
		return v.start < int(wrong.Offset)
	})
	// Below a type that decodes itself the offset counts from that value, so that only the name helps.
	return first(name, text, func(v value) bool { return v.start >= offset && fits(v) }, cause)
}

func kindOf(token json.Token) string {
	switch token.(type) {
	case string:
		return "string"
	case json.Number:
		return "number"
	case bool:
		return "bool"
	}
	return map[json.Token]string{json.Delim('{'): "object", json.Delim('['): "array"}[token]
}

func describe(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return describe(t.Elem())
	case kind == reflect.Bool:
		return "true or false"
	case kind >= reflect.Int && kind <= reflect.Int64:
		return "a whole number"
	case kind >= reflect.Uint && kind <= reflect.Uintptr:
		return "a whole number from 0"
	case kind == reflect.Float32 || kind == reflect.Float64:
		return "a number"
	case kind == reflect.Slice || kind == reflect.Array:
		return "a list"
	case kind == reflect.Map || kind == reflect.Struct:
		return "an object"
	}
	return "text"
}
