// Package rawjson reads and edits the top level of a JSON object, and leaves every other byte alone.
//
// Parse checks the whole structure but not the inside of strings, which it crosses at the speed of a
// memory search: a megabyte of prompt costs microseconds, where a full check costs milliseconds.
package rawjson

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"

	"github.com/tidwall/gjson"
)

// Object is a JSON object whose top-level fields have been located.
type Object struct {
	text   []byte
	fields []field
	long   []span // the long elements of the fields that are arrays
	values int
}

type field struct {
	key  []byte // without quotes and escapes
	span        // of the value
}

type span struct{ start, end int }

// Bytes returns the object's text.
func (o Object) Bytes() []byte { return o.text }

// Values is how many Parse met, at any depth and with the object itself.
func (o Object) Values() int { return o.values }

// Raw returns the text of a field's value, or nil. Of repeated keys the last counts, as in most parsers.
func (o Object) Raw(key string) []byte {
	if f := o.find(key); f.end > 0 {
		return o.text[f.start:f.end]
	}
	return nil
}

func (o Object) find(key string) span {
	for _, f := range slices.Backward(o.fields) {
		if string(f.key) == key {
			return f.span
		}
	}
	return span{}
}

// Get returns a copy of a field's value.
func (o Object) Get(key string) gjson.Result { return gjson.ParseBytes(o.Raw(key)) }

// Repeats reports whether a key is there more than once. Case is ignored, as some parsers ignore it.
func (o Object) Repeats(key string) bool {
	n := 0
	for _, f := range o.fields {
		if bytes.EqualFold(f.key, []byte(key)) {
			n++
		}
	}
	return n > 1
}

// Edit gives a key a new value, which is JSON text.
type Edit struct{ Key, Value string }

// With returns the object's text with the edits made. New keys go last. If no edit changes anything,
// the result is the original and not a copy.
func (o Object) With(edits ...Edit) []byte {
	var out []byte
	done := 0
	copyTo := func(end int) {
		if out == nil {
			out = make([]byte, 0, len(o.text)+64*len(edits))
		}
		out = append(out, o.text[done:end]...)
		done = end
	}
	for _, f := range o.fields {
		for _, e := range edits {
			if string(f.key) == e.Key && string(o.text[f.start:f.end]) != e.Value {
				copyTo(f.start)
				out, done = append(out, e.Value...), f.end
			}
		}
	}
	empty := len(o.fields) == 0
	for _, e := range edits {
		if o.Raw(e.Key) != nil {
			continue
		}
		copyTo(bytes.LastIndexByte(o.text, '}'))
		if !empty {
			out = append(out, ',')
		}
		out, empty = append(append(append(out, Quote(e.Key)...), ':'), e.Value...), false
	}
	if out == nil {
		return o.text
	}
	return append(out, o.text[done:]...)
}

// Edited is With as an Object. Each value must be valid JSON.
func (o Object) Edited(edits ...Edit) Object {
	if len(edits) > 0 {
		o, _ = Parse(o.With(edits...)) // it was an object before
	}
	return o
}

// Empty returns an object without fields.
func Empty() Object { return Object{text: []byte("{}"), values: 1} }

// Fields yields each key and the text of its value, in order.
func (o Object) Fields() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, f := range o.fields {
			if !yield(string(f.key), o.text[f.start:f.end]) {
				return
			}
		}
	}
}

// Without returns the object less the fields whose keys match. The values keep every byte.
func (o Object) Without(match func(key string) bool) Object {
	matches := func(f field) bool { return match(string(f.key)) }
	if !slices.ContainsFunc(o.fields, matches) {
		return o
	}
	out := Object{text: append(make([]byte, 0, len(o.text)), '{')}
	for _, f := range o.fields {
		if matches(f) {
			continue
		}
		if len(out.fields) > 0 {
			out.text = append(out.text, ',')
		}
		out.text = append(append(out.text, Quote(string(f.key))...), ':')
		out.fields = append(out.fields, field{f.key, span{len(out.text), len(out.text) + f.end - f.start}})
		out.text = append(out.text, o.text[f.start:f.end]...)
	}
	out.text = append(out.text, '}')
	return out
}

// Quote returns s as a JSON string.
func Quote(s string) string {
	text, _ := json.Marshal(s) // a string always encodes
	return string(text)
}
