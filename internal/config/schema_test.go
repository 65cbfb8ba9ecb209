package config_test

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"drayman/internal/config"
	"drayman/internal/test/testkit/schemas"
)

type schema struct {
	Ref              string `json:"$ref"`
	Description      string
	Default          any
	Enum             []string
	Minimum, Maximum *int
	Properties       map[string]*schema
	Additional       json.RawMessage `json:"additionalProperties"`
	Definitions      map[string]*schema
}

// levels returns each mapping of fixed keys by its path. "mine" stands for a name that the user chooses.
func levels(t *testing.T) map[string]*schema {
	var root schema
	if err := json.Unmarshal([]byte(config.Schema), &root); err != nil {
		t.Fatal(err)
	}
	found := map[string]*schema{}
	var walk func(path string, s *schema)
	walk = func(path string, s *schema) {
		if s.Ref != "" {
			s = root.Definitions[filepath.Base(s.Ref)]
		}
		if each := new(schema); string(s.Additional) == "false" {
			found[path] = s
		} else if json.Unmarshal(s.Additional, each) == nil {
			walk(path+" mine", each)
		}
		for key, below := range s.Properties {
			walk(path+" "+key, below)
		}
	}
	walk("", &root)
	return found
}

// with reads a file that has a value at a level, and what that level needs beside it.
func with(t *testing.T, level, key string, value any) (c *config.Config, problems string) {
	t.Helper()
	type object = map[string]any
	file := object{
		"models": object{"mine": object{"source": "a.gguf"}}, "classes": object{"mine": object{"priority": 1}},
		"keys": object{"mine": object{"env": "PATH"}}, "store": object{"url": "postgres://db/d"},
	}
	at := file
	for name := range strings.FieldsSeq(level) {
		if at[name] == nil {
			at[name] = object{}
		}
		at = at[name].(object)
	}
	at[key] = value
	text, _ := json.Marshal(file) // plain values always encode
	c, err := config.Parse("/etc/d/drayman.yaml", text)
	if err != nil {
		return nil, err.Error()
	}
	return c, ""
}

// readerKeys returns the keys of every `fields` in the reader's source.
func readerKeys(t *testing.T) map[string]bool {
	keys := map[string]bool{}
	add := func(e ast.Expr) {
		if text, ok := e.(*ast.BasicLit); ok {
			keys[strings.Trim(text.Value, `"`)] = true
		}
	}
	isReader := func(e ast.Expr) bool { _, ok := e.(*ast.FuncLit); return ok }
	names, _ := filepath.Glob("*.go")
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for n := range ast.Preorder(file) {
			switch n := n.(type) {
			case *ast.CompositeLit:
				if kind, ok := n.Type.(*ast.Ident); ok && kind.Name == "fields" {
					for _, e := range n.Elts {
						add(e.(*ast.KeyValueExpr).Key)
					}
				}
			case *ast.AssignStmt:
				if index, ok := n.Lhs[0].(*ast.IndexExpr); ok && isReader(n.Rhs[0]) {
					add(index.Index)
				}
			}
		}
	}
	return keys
}

func TestSchemaHasTheReadersKeys(t *testing.T) {
	all, unplaced := levels(t), readerKeys(t)
	candidates := maps.Clone(unplaced)
	for _, s := range all {
		for key := range s.Properties {
			if !candidates[key] {
				t.Errorf("the schema has %q, which was not found in the reader", key)
			}
		}
	}
	for level, s := range all {
		for key := range candidates {
			_, problems := with(t, level, key, nil)
			if reads, described := !strings.Contains(problems, "unknown key"), s.Properties[key] != nil; reads != described {
				t.Errorf("%s %s: the reader has it: %v; drayman.schema.json has it: %v", level, key, reads, described)
			} else if described {
				delete(unplaced, key)
			}
		}
	}
	if len(unplaced) > 0 {
		t.Errorf("drayman.schema.json lacks %v", slices.Sorted(maps.Keys(unplaced)))
	}
}

func TestSchemaHasTheReadersValues(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	choices := regexp.MustCompile(`choose from: ([^)]*)`)
	for level, s := range levels(t) {
		for key, p := range s.Properties {
			if p.Description == "" {
				t.Errorf("%s %s has no description", level, key)
			}
			if p.Default != nil {
				unset, _ := with(t, level, key, nil)
				set, problems := with(t, level, key, p.Default)
				if diff := cmp.Diff(unset, set, cmpopts.IgnoreUnexported(config.Config{}), cmpopts.IgnoreFields(config.Model{}, "SlotsSet")); diff+problems != "" {
					t.Errorf("%s %s: the default is not %v: %s%s", level, key, p.Default, problems, diff)
				}
			}
			if p.Enum != nil {
				_, problems := with(t, level, key, "????????????")
				if m := choices.FindStringSubmatch(problems); m == nil || m[1] != strings.Join(p.Enum, ", ") {
					t.Errorf("%s %s: the schema has %v, but the reader says %s", level, key, p.Enum, problems)
				}
			}
			if p.Minimum != nil {
				for n, fits := range map[int]bool{*p.Minimum - 1: false, *p.Minimum: true, *p.Maximum: true, *p.Maximum + 1: false} {
					if _, problems := with(t, level, key, n); fits != (problems == "") {
						t.Errorf("%s %s: %d fits the schema: %v; the reader says %q", level, key, n, fits, problems)
					}
				}
			}
		}
	}
}

func TestSchemaTakesGoodFiles(t *testing.T) {
	examples, _ := filepath.Glob("../../examples/*.yaml")
	packaged, _ := filepath.Glob("../../packaging/*/drayman.yaml")
	names := slices.Concat([]string{"testdata/full.yaml", "../../packaging/drayman.yaml"}, packaged, slices.DeleteFunc(examples, func(name string) bool { return strings.Contains(name, "campaign") }))
	if len(examples) == 0 {
		t.Error("no example was found")
	}
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err == nil {
			err = schemas.Config(t, text)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSchemaAndReaderAgree(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	for good, texts := range map[bool][]string{true: {
		"models:", "listen: 8090", "listen: '[::1]:80'", "memory: 8 gb", "max_body: 1.5Gi", "heartbeat: 1m 30s", "drain_limit: off", "jobs: {keep: 7d}",
		"x-anything: [1]", "store: postgres://db/d", "trusted_networks: 10.0.0.0/8", "allowed_origins: ['*', 'app://x']", "classes: {batch: {max_wait: never}}",
		"models: {a: {engine: tesseract}}", "models: {a: {source: a.gguf, gpus: 0, aliases: b, hot: yes, args: -t 2}}",
		"models: {a: {cmd: s, address: 'http://127.0.0.1:1', ready: none, variants: {b: }}}",
	}, false: {
		"modles: {}", "models: [a]", "models: {a: }", "models: {a: a.gguf}", "models: {a: {hot: true}}", "models: {'a*': {source: a.gguf}}",
		"models: {a: {source: a.gguf, ttl: 5m}}", "models: {a: {source: a.gguf, url: 'http://h'}}", "models: {a: {url: 'h:8000'}}",
		"models: {a: {url: 'http://h', memory: 1GiB}}", "models: {a: {source: a.gguf, stop: kill}}", "models: {a: {source: a.gguf, unload_after: 300}}",
		"models: {a: {source: a.gguf, kind: llm}}", "models: {a: {source: a.gguf, hot: 1}}", "models: {a: {source: a.gguf, slots: 0}}",
		"models: {a: {source: a.gguf, gpus: [0, 0]}}", "models: {a: {source: a.gguf, env: [A=1]}}", "models: {a: {source: a.gguf, ready: health}}",
		"models: {a: {source: a.gguf, defaults: {stream: true}}}", "models: {a: {source: a.gguf, variants: {b: {temperature: 1}}}}",
		"memory: 8", "memory: {vram: 8GiB}", "listen: localhost", "listen: 'http://127.0.0.1:8090'", "version: 2", "jobs: {keep: never}",
		"keys: {a: secret}", "keys: {a: {env: $KEY}}", "keys: {a: {env: PATH, scope: root}}", "classes: {mine: {max_wait: 1s}}", "leases: {npu: shared}",
		"tls: {cert: a.pem}", "store: 'mysql://db'", "store: {url: 'postgres://db', password: p}", "log: {level: verbose}", "fleet: {node: 'a b'}",
		"allowed_origins: chat.example.org", "allowed_hosts: 'http://box'", "trusted_networks: [lan]",
	}} {
		for _, text := range texts {
			_, read := config.Parse("/etc/d/drayman.yaml", []byte(text))
			if judged := schemas.Config(t, []byte(text)); (read == nil) != good || (judged == nil) != good {
				t.Errorf("%s: the reader says %v, and the schema %v", text, read, judged)
			}
		}
	}
}
