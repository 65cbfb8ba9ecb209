package responses

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
)

// value is a JSON value in the request, with its path, such as
// input[2].content. Reading it as the wrong type records an error with that
// path and gives a zero value, so the decoder checks for errors only once. Null
// counts as absent.
type value struct {
	json gjson.Result
	path string
	err  *error // the first error of the whole request
}

// refuse records an error. The message follows the value's path.
func (v value) refuse(format string, args ...any) {
	if *v.err == nil {
		*v.err = reason.New(reason.BadRequest, "`%s` %s", v.path, fmt.Sprintf(format, args...))
	}
}

func (v value) present() bool { return v.json.Type != gjson.Null }

// is returns right, the result of a type check. If that is false and the value
// is present, it records an error.
func (v value) is(right bool, what string) bool {
	if v.present() && !right {
		v.refuse("must be %s", what)
	}
	return right
}

func (v value) field(name string) value {
	child := value{path: v.path + "." + name, err: v.err}
	if v.is(v.json.IsObject(), "an object") {
		child.json = v.json.Get(name)
	}
	return child
}

// otherFields returns the names of the fields that are present but not among the known ones.
func (v value) otherFields(known ...string) (names []string) {
	if !v.json.IsObject() {
		return nil
	}
	for key, field := range v.json.ForEach {
		if field.Type != gjson.Null && !slices.Contains(known, key.Str) {
			names = append(names, key.Str)
		}
	}
	return names
}

// These bound the work and the memory of decoding. A tool's name is repeated for each of its results, and a
// namespace's for each of its tools.
const (
	maxElements = 100_000
	maxTools    = 4096
	maxName     = 256
)

func (v value) list() []value { return v.listOf(maxElements) }

func (v value) listOf(most int) (elements []value) {
	if !v.is(v.json.IsArray(), "a list") {
		return nil
	}
	for _, element := range v.json.ForEach {
		if len(elements) == most {
			v.refuse("has more than %d elements; send fewer", most)
			return nil
		}
		elements = append(elements, value{element, v.path + "[" + strconv.Itoa(len(elements)) + "]", v.err})
	}
	return elements
}

// name returns the name of a tool or a namespace, and limits its length.
func (v value) name() string {
	if text := v.text(); len(text) <= maxName {
		return text
	}
	v.refuse("is longer than %d bytes; use a shorter name", maxName)
	return ""
}

// requiredName is like name, but refuses an empty one.
func (v value) requiredName() string {
	v.required()
	return v.name()
}

func (v value) text() string {
	v.is(v.json.Type == gjson.String, "a string")
	return v.json.Str
}

// required returns a string that must not be empty.
func (v value) required() string {
	text := v.text()
	if text == "" {
		v.refuse("is required")
	}
	return text
}

// oneOf returns a string that must be empty or one of the choices.
func (v value) oneOf(choices ...string) string {
	text := v.text()
	if text != "" && !slices.Contains(choices, text) {
		v.refuse("is %.40q; use one of: %s", text, strings.Join(choices, ", "))
	}
	return text
}

func (v value) flag() bool {
	return v.is(v.json.IsBool(), "true or false") && v.json.Bool()
}

func (v value) number(least, most float64) *float64 {
	n := v.json.Num
	if !v.is(v.json.Type == gjson.Number && n >= least && n <= most, fmt.Sprintf("a number from %g to %g", least, most)) {
		return nil
	}
	return &n
}

func (v value) count(least, most int) *int {
	n := v.json.Num
	whole := v.json.Type == gjson.Number && n == math.Trunc(n)
	if !v.is(whole && n >= float64(least) && n <= float64(most), fmt.Sprintf("a whole number from %d to %d", least, most)) {
		return nil
	}
	return new(int(n))
}

// object returns the text of a JSON object, or nil.
func (v value) object() json.RawMessage {
	if !v.is(v.json.IsObject(), "an object") {
		return nil
	}
	return json.RawMessage(v.json.Raw)
}
