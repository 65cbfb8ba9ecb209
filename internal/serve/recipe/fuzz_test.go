package recipe

import (
	"path/filepath"
	"strings"
	"testing"
)

func FuzzLookup(f *testing.F) {
	const row = "- model: a/b\n  gpu: H100\n  isl: 1k\n  osl: 1024\n  concurrency: 4\n  config_path: c/d.yaml\n  num_gpus: 1\n"
	f.Add("A title\n" + row)
	f.Add(strings.ReplaceAll(row, "\n", " "))
	f.Add("- {model: a/b, scenario: Max Throughput, config_path: e.yml, disagg: false}")
	f.Add("recipe_version: 1\nid: mine\nengine: vllm\nmodel: a/b\n")
	f.Fuzz(func(t *testing.T, text string) {
		all, _, err := Catalog{}.parse("lookup", []byte(text))
		if err != nil && !strings.HasPrefix(err.Error(), "lookup:") {
			t.Fatalf("the error has no place: %v", err)
		}
		ids := map[string]bool{}
		for _, r := range all {
			if ids[r.ID] || r.ID == "" || r.Model == "" || r.Model[0] == '-' || r.ConfigPath != "" && !filepath.IsLocal(r.ConfigPath) {
				t.Fatalf("accepted %+v", r)
			}
			ids[r.ID] = true
		}
	})
}
