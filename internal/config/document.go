package config

import (
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"drayman/internal/text/rawjson"
)

// Value is a part of a YAML or JSON file other than the configuration, read with the same limits and messages. Its
// methods record a problem and continue, and Err returns all the problems.
type Value struct {
	d *decoder
	f field
}

// ParseDocument reads data as the content of the named file. Its error is Errors.
func ParseDocument(name string, data []byte) (Value, error) {
	d := &decoder{file: name, anchors: map[string]*node{}}
	root := d.document(data)
	return Value{d, field{root, "the file"}}, d.err()
}

// ReadDocument is ParseDocument for a file on disk.
func ReadDocument(path string) (Value, error) {
	data, err := readFile(path)
	if err != nil {
		return Value{}, err
	}
	return ParseDocument(path, data)
}

// Err returns the problems of the whole file so far, as Errors.
func (v Value) Err() error { return v.d.err() }

// Fail notes a problem at the value.
func (v Value) Fail(format string, args ...any) { v.d.fail(v.f.position, format, args...) }

// FailOnLine notes a problem at the start of a line of the file.
func (v Value) FailOnLine(line int, message string) { v.d.fail(position{line, 1}, "%s", message) }

// Hint suggests the choice nearest to a word, or else lists them.
func (v Value) Hint(word string, choices []string) string { return v.d.hint(word, choices) }

// Name is the key that led to the value.
func (v Value) Name() string { return v.f.name }

// Line is where the value starts.
func (v Value) Line() int { return v.f.line }

// KeyLine is the line of one of a mapping's keys.
func (v Value) KeyLine(key string) int { return v.f.place(key).line }

// IsNull reports whether the value is written as null, rather than just left empty.
func (v Value) IsNull() bool { return v.f.shape == null && v.f.text != "" }

// IsEmpty reports whether the value is null, or left empty.
func (v Value) IsEmpty() bool { return v.f.shape == null }

// IsQuoted reports whether the value is written so that it is text, whatever it looks like.
func (v Value) IsQuoted() bool { return v.f.quoted }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.f.shape == list }

// IsMapping reports whether the value has keys.
func (v Value) IsMapping() bool { return v.f.shape == mapping }

// Has reports whether a key is there with a value.
func (v Value) Has(key string) bool {
	n := v.f.find(key).value
	return n != nil && n.shape != null
}

// Entries returns the values of a mapping whose keys the user chooses.
func (v Value) Entries() (values []Value) {
	for _, e := range v.d.entries(v.f.node, v.f.name) {
		values = append(values, Value{v.d, field{e.value, v.d.text(field{e.key, "a name"})}})
	}
	return values
}

// Get returns the value of a key, which may be empty.
func (v Value) Get(key string) (value Value, found bool) {
	e := v.f.find(key)
	return Value{v.d, field{e.value, key}}, e.value != nil
}

// Items returns a list's items, and takes any other value for a list of one.
func (v Value) Items() []Value {
	var out []Value
	for _, item := range items(v.f) {
		out = append(out, Value{v.d, item})
	}
	return out
}

// Read hands each key's value to its reader, and refuses keys that have none. An empty value counts as not set.
func (v Value) Read(readers map[string]func(Value), where string) {
	wrapped := fields{}
	for key, read := range readers {
		wrapped[key] = func(f field) { read(Value{v.d, f}) }
	}
	v.d.read(v.d.entries(v.f.node, v.f.name), wrapped, where)
}

// Text returns one line of text.
func (v Value) Text() string { return v.d.text(v.f) }

// Texts returns the text of each item.
func (v Value) Texts() (all []string) {
	for _, item := range v.Items() {
		all = append(all, item.Text())
	}
	return all
}

// Block returns text of any length as it was typed.
func (v Value) Block() string { return v.d.word(v.f) }

// Words returns a list as it is, and splits a string as a shell would.
func (v Value) Words() []string { return v.d.words(v.f) }

// Number returns a whole number.
func (v Value) Number(least, most int) int { return v.d.number(v.f, least, most) }

// Bool returns true or false.
func (v Value) Bool() bool { return v.d.boolean(v.f) }

// Duration returns a time above zero.
func (v Value) Duration() time.Duration { return v.d.duration(v.f, "") }

// Bytes returns a size.
func (v Value) Bytes(least int64) int64 { return v.d.bytes(v.f, least) }

// Path returns an absolute path. A relative one starts at the file.
func (v Value) Path() string {
	v.d.dir, _ = filepath.Abs(filepath.Dir(v.d.file)) // without a current folder, opening it will say so
	return v.d.path(v.f)
}

// Variable returns the name of an environment variable, and does not read it.
func (v Value) Variable() string {
	v.d.noSecrets = true
	v.d.secret(v.f)
	return v.f.text
}

// Env returns environment variables.
func (v Value) Env() map[string]string { return v.d.env(v.f) }

// JSON returns the value as JSON, with its keys in their order.
func (v Value) JSON() json.RawMessage { return appendJSON(nil, v.f.node) }

func appendJSON(out []byte, n *node) []byte {
	switch n.shape {
	case null:
		return append(out, "null"...)
	case list:
		out = append(out, '[')
		for i, item := range n.items {
			out = appendJSON(append(out, ","[:min(i, 1)]...), item)
		}
		return append(out, ']')
	case mapping:
		out = append(out, '{')
		for i, e := range n.entries {
			out = append(append(out, ","[:min(i, 1)]...), rawjson.Quote(e.key.text)...)
			out = appendJSON(append(out, ':'), e.value)
		}
		return append(out, '}')
	case scalar:
	}
	if bare := strings.ToLower(n.text); !n.quoted && json.Valid([]byte(bare)) && !strings.ContainsAny(bare, `"[{`) {
		return append(out, bare...)
	}
	// YAML has more ways to write a number than JSON: .9, 1. and +2.
	if f, err := strconv.ParseFloat(n.text, 64); !n.quoted && err == nil && strings.Trim(n.text, "+-.0123456789eE") == "" && strings.ContainsAny(n.text, ".+") {
		return strconv.AppendFloat(out, f, 'g', -1, 64)
	}
	return append(out, rawjson.Quote(n.text)...)
}
