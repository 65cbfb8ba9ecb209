package messages

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/core/reason"
	"drayman/internal/text/rawjson"
)

// These limits are at least those of Anthropic's own service.
const (
	maxElements = 100_000
	maxToolName = 256
)

// problems collects a request's first error, and the names of the fields that
// have no effect. After an error, decoding continues with zero values, so that
// no step has to check for one.
type problems struct {
	err     error
	ignored []string
}

func (p *problems) ignore(name string) { p.ignored = chat.Ignore(p.ignored, name) }

// value is a JSON value in the request, with its path for error messages. Null
// counts as absent.
type value struct {
	*problems
	path string // such as messages.2.content
	raw  []byte
}

// refuse fails the request, with a message that begins with the value's path.
func (v value) refuse(words string, args ...any) {
	if v.err == nil {
		v.err = reason.New(reason.BadRequest, "%q "+words, append([]any{v.path}, args...)...)
	}
}

func (v value) exists() bool       { return len(v.raw) > 0 && v.raw[0] != 'n' }
func (v value) isText() bool       { return len(v.raw) > 0 && v.raw[0] == '"' }
func (v value) json() gjson.Result { return gjson.ParseBytes(v.raw) }

// is checks the value's JSON type by its first byte, which must be in starts. A
// value of another type is refused, and an absent one only gives false.
func (v value) is(what, starts string) bool {
	if !v.exists() {
		return false
	}
	if strings.IndexByte(starts, v.raw[0]) < 0 {
		v.refuse("must be %s", what)
		return false
	}
	return true
}

func (v value) text() string {
	if !v.is("a string", `"`) {
		return ""
	}
	return v.json().Str
}

// name returns a required, non-empty string.
func (v value) name() string {
	text := v.text()
	if text == "" {
		v.refuse("is missing or empty")
	}
	return text
}

// oneOf returns a required string that must be one of the words.
func (v value) oneOf(words ...string) string {
	text := v.text()
	if !slices.Contains(words, text) {
		v.refuse("is %.40q; use one of: %s", text, strings.Join(words, ", "))
		return ""
	}
	return text
}

func (v value) flag() bool { return v.is("true or false", "tf") && v.raw[0] == 't' }

func (v value) number() *float64 {
	if !v.is("a number", "-0123456789") {
		return nil
	}
	n, err := strconv.ParseFloat(string(v.raw), 64)
	if err != nil {
		v.refuse("is too large")
		return nil
	}
	return &n
}

// count returns a non-negative integer, capped at the largest that workers
// accept.
func (v value) count() int {
	n := v.number()
	if n == nil {
		return 0
	}
	if *n < 0 || *n != math.Trunc(*n) {
		v.refuse("must be a whole number that is not negative")
		return 0
	}
	return int(min(*n, math.MaxInt32))
}

// compact returns the value's text without white space.
func (v value) compact() string {
	var out bytes.Buffer
	_ = json.Compact(&out, v.raw) // the whole body is valid, and an absent value gives no text
	return out.String()
}

// toolName returns a required name. Its length is limited because each result
// of a call repeats it.
func (v value) toolName() string {
	name := v.name()
	if len(name) > maxToolName {
		v.refuse("is longer than %d bytes; choose a shorter name", maxToolName)
	}
	return name
}

func (v value) list() []value {
	if !v.is("a list", "[") {
		return nil
	}
	var elements []value
	rawjson.Elements(v.raw, func(raw []byte) {
		if len(elements) == maxElements {
			v.refuse("has more than %d elements; send fewer", maxElements)
			return
		}
		elements = append(elements, value{v.problems, v.path + "." + strconv.Itoa(len(elements)), raw})
	})
	return elements
}

// object returns the value's fields. An absent value has none.
func (v value) object() *object {
	o := &object{value: v}
	if !v.is("an object", "{") {
		return o
	}
	var err error
	o.fields, err = rawjson.Parse(v.raw)
	if err != nil {
		v.refuse("cannot be read: %v", err)
	}
	return o
}

// object is a JSON object that remembers which of its fields have been read.
type object struct {
	value
	fields rawjson.Object
	read   []string
}

func (o *object) field(key string) value {
	o.accept(key)
	path := key
	if o.path != "" {
		path = o.path + "." + key
	}
	return value{o.problems, path, o.fields.Raw(key)}
}

// accept marks fields as read, so that ignoreRest does not report them.
func (o *object) accept(keys ...string) { o.read = append(o.read, keys...) }

// ignoreRest reports the unread fields as ignored, except cache_control,
// because every prompt is cached anyway.
func (o *object) ignoreRest(prefix string) {
	for key, raw := range o.fields.Fields() {
		if key != "cache_control" && string(raw) != "null" && !slices.Contains(o.read, key) {
			o.ignore(prefix + key)
		}
	}
}
