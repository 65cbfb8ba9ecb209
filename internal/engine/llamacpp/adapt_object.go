package llamacpp

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/text/rawjson"
)

// object is a JSON object that is being edited. Its fields keep their order and their text.
type object struct {
	original []byte
	fields   []objectField
	changed  bool
}

type objectField struct {
	key   string
	value []byte
}

func parseObject(text []byte) (*object, error) {
	parsed, err := rawjson.Parse(text)
	return objectOf(parsed), err
}

// objectOf keeps the last of repeated keys, as llama-server does.
func objectOf(parsed rawjson.Object) *object {
	o := &object{original: parsed.Bytes(), fields: make([]objectField, 0, 4)}
	places := map[string]int{}
	for key, value := range parsed.Fields() {
		if i, repeated := places[key]; repeated {
			o.fields[i].value = value
			continue
		}
		places[key] = len(o.fields)
		o.fields = append(o.fields, objectField{key, value})
	}
	return o
}

func (o *object) index(key string) int {
	return slices.IndexFunc(o.fields, func(f objectField) bool { return f.key == key })
}

func (o *object) has(key string) bool { return o.index(key) >= 0 }

// raw returns the text of a field's value, or nil.
func (o *object) raw(key string) []byte {
	if i := o.index(key); i >= 0 {
		return o.fields[i].value
	}
	return nil
}

// get returns a copy of a field's value.
func (o *object) get(key string) gjson.Result { return gjson.ParseBytes(o.raw(key)) }

// is reports whether a field's value has exactly this text.
func (o *object) is(key, text string) bool { return string(o.raw(key)) == text }

func (o *object) set(key string, value []byte) {
	switch i := o.index(key); {
	case i < 0:
		o.fields = append(o.fields, objectField{key, value})
		o.changed = true
	case !bytes.Equal(o.fields[i].value, value):
		o.fields[i].value = value
		o.changed = true
	}
}

func (o *object) setText(key, value string) { o.set(key, []byte(value)) }

// setItems sets a field to a list, unless it has those items already.
func (o *object) setItems(key string, items [][]byte) {
	if !slices.EqualFunc(items, rawjson.Items(o.raw(key)), bytes.Equal) {
		o.set(key, rawjson.Array(items...))
	}
}

func (o *object) remove(keys ...string) {
	o.removeIf(func(f objectField) bool { return slices.Contains(keys, f.key) })
}

// removeNulls removes the fields that are null, except those named.
func (o *object) removeNulls(except ...string) {
	o.removeIf(func(f objectField) bool { return string(f.value) == "null" && !slices.Contains(except, f.key) })
}

func (o *object) removeIf(match func(objectField) bool) {
	before := len(o.fields)
	o.fields = slices.DeleteFunc(o.fields, match)
	o.changed = o.changed || len(o.fields) < before
}

// text returns the object as JSON. If nothing has changed, that is the original and not a copy.
func (o *object) text() []byte {
	if !o.changed && o.original != nil {
		return o.original
	}
	text := append(make([]byte, 0, len(o.original)+64), '{')
	for i, f := range o.fields {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(text, rawjson.Quote(f.key)...)
		text = append(text, ':')
		text = append(text, f.value...)
	}
	return append(text, '}')
}

// The JSON types, as they are named in errors.
const (
	aString  = "a string"
	aNumber  = "a number"
	aBoolean = "true or false"
	aList    = "a list"
	anObject = "an object"
)

// typeOf returns the type of a valid JSON value, and nothing for null or no value.
func typeOf(value []byte) string {
	if len(value) == 0 {
		return ""
	}
	switch value[0] {
	case 'n':
		return ""
	case '"':
		return aString
	case 't', 'f':
		return aBoolean
	case '[':
		return aList
	case '{':
		return anObject
	}
	return aNumber
}
