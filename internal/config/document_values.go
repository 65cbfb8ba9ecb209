package config

import (
	"path/filepath"
	"time"
)

// Name is the key that led to the value.
func (v Value) Name() string { return v.f.name }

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

// Hint suggests the choice nearest to a word, or else lists them.
func (v Value) Hint(word string, choices []string) string { return v.d.hint(word, choices) }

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

// Texts returns the text of each item.
func (v Value) Texts() (all []string) {
	for _, item := range v.Items() {
		all = append(all, item.Text())
	}
	return all
}
