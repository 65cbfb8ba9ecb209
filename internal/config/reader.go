package config

import "time"

// Value is a part of another of drayman's YAML files. As with the configuration, its methods note a problem at
// its place and carry on, so that one run shows them all.
type Value struct {
	d *decoder
	f field
}

// Keys maps each key that a mapping may have to what reads it.
type Keys map[string]func(Value)

// ReadYAML hands a file's root to read. What is wrong with the file's content comes back as Errors.
func ReadYAML(path string, data []byte, read func(Value)) error {
	d, err := newDecoder(path)
	if err != nil {
		return err
	}
	if root := d.document(data); root != nil {
		read(Value{d, field{root, "the file"}})
	}
	return d.err()
}

// Fail notes a problem with the value.
func (v Value) Fail(format string, args ...any) { v.d.fail(v.f.position, format, args...) }

// Read hands each entry of a mapping to its reader, and refuses other keys. where ends that message: "in policy".
func (v Value) Read(where string, keys Keys) {
	readers := fields{}
	for key, read := range keys {
		readers[key] = func(f field) { read(Value{v.d, f}) }
	}
	v.d.read(v.d.entries(v.f.node, v.f.name), readers, where)
}

// Entries returns the values of a mapping whose keys the user chooses.
func (v Value) Entries() (values []Value) {
	for _, e := range v.d.entries(v.f.node, v.f.name) {
		values = append(values, Value{v.d, field{e.value, v.d.text(field{e.key, "a name"})}})
	}
	return values
}

// Get returns the value of one key of a mapping, if it is set.
func (v Value) Get(key string) (Value, bool) {
	n := v.f.find(key).value
	return Value{v.d, field{n, key}}, n != nil && n.shape != null
}

// Items takes a single value for a list of one.
func (v Value) Items() (values []Value) {
	for _, f := range items(v.f) {
		values = append(values, Value{v.d, f})
	}
	return values
}

// Name is the key that led to the value.
func (v Value) Name() string { return v.f.name }

// IsMapping reports whether the value has `key: value` entries.
func (v Value) IsMapping() bool { return v.f.shape == mapping }

// Text returns one line of text, or "" after noting a problem.
func (v Value) Text() string { return v.d.text(v.f) }

// Words returns a command line, given as a list or as one text.
func (v Value) Words() []string { return v.d.words(v.f) }

// Hint suggests the choice nearest to a word, or else lists them.
func (v Value) Hint(word string, choices []string) string { return v.d.hint(word, choices) }

// Number returns a whole number within limits.
func (v Value) Number(least, most int) int { return v.d.number(v.f, least, most) }

// Bool returns true or false.
func (v Value) Bool() bool { return v.d.boolean(v.f) }

// Duration returns a time above zero.
func (v Value) Duration() time.Duration { return v.d.duration(v.f, "") }

// Bytes returns a size.
func (v Value) Bytes(least int64) int64 { return v.d.bytes(v.f, least) }

// Path returns an absolute path. A relative one starts at the file.
func (v Value) Path() string { return v.d.path(v.f) }

// Variable returns the name of an environment variable, and does not read it.
func (v Value) Variable() string {
	v.d.noSecrets = true
	v.d.secret(v.f)
	return v.f.text
}
