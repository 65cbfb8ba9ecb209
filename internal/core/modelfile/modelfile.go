// Package modelfile knows Ollama's names for models and for their parameters, which its Modelfiles and its
// requests share.
package modelfile

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const latest = ":latest"

// WithoutRegistry removes Ollama's default registry and namespace from the start of a name.
func WithoutRegistry(name string) string {
	for _, prefix := range [...]string{"registry.ollama.ai/", "ollama.com/", "library/"} {
		if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) {
			name = name[len(prefix):]
		}
	}
	return name
}

// Short returns a name as `ollama list` shows it: without the default registry, and with a tag.
func Short(name string) string {
	name = WithoutRegistry(name)
	if !strings.Contains(name[strings.LastIndexByte(name, '/')+1:], ":") { // a host may have a port
		name += latest
	}
	return name
}

// WithoutDefaultTag removes ":latest" from the end of a name.
func WithoutDefaultTag(name string) string { return strings.TrimSuffix(name, latest) }

// IsPassthrough reports whether a Go template passes the prompt on unchanged.
func IsPassthrough(template string) bool {
	return strings.Join(strings.Fields(template), "") == "{{.Prompt}}"
}

type shape int

const (
	fraction shape = iota
	whole
	texts
)

// parameters are those that one request can set, with their fields in a request to a worker.
var parameters = [...]struct {
	name, field string
	shape
}{
	{"num_predict", "max_tokens", whole}, {"num_keep", "n_keep", whole}, {"seed", "seed", whole},
	{"top_k", "top_k", whole}, {"repeat_last_n", "repeat_last_n", whole},
	{"temperature", "temperature", fraction}, {"top_p", "top_p", fraction}, {"min_p", "min_p", fraction},
	{"typical_p", "typical_p", fraction}, {"repeat_penalty", "repeat_penalty", fraction},
	{"presence_penalty", "presence_penalty", fraction}, {"frequency_penalty", "frequency_penalty", fraction},
	{"stop", "stop", texts},
}

// Fields turns parameters into the fields of a request to a worker. It also returns the names, in order,
// of those that no request can set.
func Fields(given map[string]json.RawMessage) (fields map[string]any, rest []string, err error) {
	fields, given = map[string]any{}, maps.Clone(given)
	maps.DeleteFunc(given, func(_ string, raw json.RawMessage) bool { return string(raw) == "null" })
	for _, p := range parameters {
		raw, ok := given[p.name]
		if !ok {
			continue
		}
		delete(given, p.name)
		if p.name == "seed" {
			raw = wrapped(raw)
		}
		value, err := p.read(raw)
		if err != nil {
			return nil, nil, fmt.Errorf("%q must be %w", p.name, err)
		}
		// These stand for no limit and no seed, which other servers do not take as numbers.
		if n, _ := value.(int); (p.name != "num_predict" || n > 0) && (p.name != "seed" || n >= 0) {
			fields[p.field] = value
		}
	}
	return fields, slices.Sorted(maps.Keys(given)), nil
}

// Parameters returns the names of those that one request can set.
func Parameters() (names []string) {
	for _, p := range parameters {
		names = append(names, p.name)
	}
	return names
}

// Parameter returns Ollama's name for a field, or "" if it has none.
func Parameter(field string) string {
	for _, p := range parameters {
		if p.field == field {
			return p.name
		}
	}
	return ""
}

func (s shape) read(raw json.RawMessage) (any, error) {
	if s == texts {
		list := []string{""}
		if json.Unmarshal(raw, &list[0]) != nil && json.Unmarshal(raw, &list) != nil {
			return nil, fmt.Errorf("a list of texts, not %.40s", raw)
		}
		return slices.DeleteFunc(list, func(text string) bool { return text == "" }), nil
	}
	var n float64
	if json.Unmarshal(raw, &n) != nil {
		return nil, fmt.Errorf("a number, not %.40s", raw)
	}
	if s == whole { // llama-server keeps 32 bits
		return int(math.Max(math.Min(n, math.MaxInt32), math.MinInt32)), nil
	}
	return n, nil
}

// wrapped brings a large seed into range, so that two such seeds stay apart.
func wrapped(seed json.RawMessage) json.RawMessage {
	if n, err := strconv.ParseUint(string(seed), 10, 64); err == nil {
		return strconv.AppendUint(nil, n%(math.MaxInt32+1), 10)
	}
	return seed
}
