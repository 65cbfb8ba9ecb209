package llamacpp

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/engine/rawjson"
)

// tree is a JSON value that grows from the pieces of a stream. Pieces keep their own spelling.
type tree struct {
	raw    []byte // a value that is not taken apart
	keys   []string
	fields map[string]*tree
	items  map[int64]*tree // written in the order of their indexes
}

func (t *tree) field(key string) *tree {
	if t.fields == nil {
		t.fields = map[string]*tree{}
	}
	if t.fields[key] == nil {
		t.keys, t.fields[key] = append(t.keys, key), &tree{}
	}
	return t.fields[key]
}

func (t *tree) item(index int64) *tree {
	if t.items == nil {
		t.items = map[int64]*tree{}
	}
	if t.items[index] == nil {
		t.items[index] = &tree{}
	}
	return t.items[index]
}

func (t *tree) remove(key string) {
	delete(t.fields, key)
	t.keys = slices.DeleteFunc(t.keys, func(k string) bool { return k == key })
}

// set replaces the value, though never with null.
func (t *tree) set(v gjson.Result) {
	if v.Type != gjson.Null {
		t.raw = append(t.raw[:0], v.Raw...)
	}
}

// setFields sets each field of an object.
func (t *tree) setFields(object gjson.Result) {
	for key, v := range object.ForEach {
		t.field(key.Str).set(v)
	}
}

// grow adds a delta: text continues, lists get longer, and tool calls are told apart by their index.
func (t *tree) grow(delta gjson.Result) {
	for key, v := range delta.ForEach {
		switch f := t.field(key.Str); key.Str {
		case "tool_calls":
			for _, call := range v.Array() {
				item := f.item(call.Get("index").Int())
				item.grow(call)
				item.remove("index")
			}
		case "role", "id", "type", "name":
			f.set(v)
		default:
			f.extend(v)
		}
	}
}

func (t *tree) extend(v gjson.Result) {
	switch {
	case v.IsObject():
		t.grow(v)
	case v.IsArray():
		for _, element := range v.Array() {
			t.item(int64(len(t.items))).set(element)
		}
	case v.Type == gjson.String && len(t.raw) > 0 && t.raw[0] == '"':
		t.raw = append(t.raw[:len(t.raw)-1], v.Raw[1:]...)
	default:
		t.set(v)
	}
}

func (t *tree) appendTo(b []byte) []byte {
	switch {
	case len(t.keys) > 0:
		sep := byte('{')
		for _, key := range t.keys {
			b = t.fields[key].appendTo(append(append(append(b, sep), rawjson.Quote(key)...), ':'))
			sep = ','
		}
		return append(b, '}')
	case len(t.items) > 0:
		sep := byte('[')
		for _, index := range slices.Sorted(maps.Keys(t.items)) {
			b = t.items[index].appendTo(append(b, sep))
			sep = ','
		}
		return append(b, ']')
	case len(t.raw) == 0:
		return append(b, "null"...)
	}
	return append(b, t.raw...)
}
