package config

import (
	"strings"
	"testing"
)

func TestRecipeRefusals(t *testing.T) {
	isolate(t)
	for keys, want := range map[string]string{
		"recipe: auto":                                    "is for a model with a `source:`",
		"recipe: auto, source: a, engine: vllm":           "is for a model with a `source:`",
		"recipe: r, url: 'http://127.0.0.1:1'":            "both url and recipe",
		"recipe: r, source: a, engine: piper":             "not for piper",
		"recipe: r, engine: llama.cpp":                    "needs a `source:`",
		"recipe: r, stop: halt":                           "stop does not apply",
		"recipe: r, engine: vllm, source: 'hf:a/b:Q4'":    "takes hf:ORG/REPO or a path",
		"recipe: r, engine: vllm, source: modelscope:a/b": "takes hf:ORG/REPO or a path",
		"engine: trtllm-serve, source: a":                 "is started from a recipe",
	} {
		if got := complaint(t, "models: {a: {"+keys+"}}"); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", keys, got, want)
		}
	}
}
