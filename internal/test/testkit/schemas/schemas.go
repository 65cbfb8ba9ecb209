// Package schemas validates values against the project's JSON Schemas.
package schemas

import (
	"encoding/json"
	"sync"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"drayman/internal/config"
)

// Set is the schemas in one JSON document.
type Set struct {
	mu       sync.Mutex
	compiler *jsonschema.Compiler
	err      error
}

const location = "urn:drayman:schemas"

// New takes a decoded document.
func New(document any) *Set {
	c := jsonschema.NewCompiler()
	c.AssertFormat()
	return &Set{compiler: c, err: c.AddResource(location, document)}
}

// Validate returns what is wrong with JSON text by the schema at a JSON pointer. A faulty schema fails the test.
func (s *Set) Validate(t testing.TB, pointer string, text []byte) error {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	schema, err := s.compiler.Compile(location + "#" + pointer)
	if s.err != nil || err != nil {
		t.Fatal(s.err, err)
	}
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		return err
	}
	return schema.Validate(value)
}

var configSet = sync.OnceValue(func() *Set {
	var document any
	if err := json.Unmarshal([]byte(config.Schema), &document); err != nil {
		panic(err)
	}
	return New(document)
})

// Config returns what an editor would find wrong with a drayman.yaml.
func Config(t testing.TB, text []byte) error {
	t.Helper()
	var value any
	if err := yaml.UnmarshalWithOptions(text, &value, yaml.AllowDuplicateMapKey()); err != nil { // a key may replace a merged one
		t.Fatal(err)
	}
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return configSet().Validate(t, "", text)
}
