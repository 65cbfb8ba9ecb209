package library

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/model/hub/hubtest"
)

func TestAFolderHasWhatAnEngineReads(t *testing.T) {
	files := hubtest.Files{
		"config.json": "config", "model.safetensors": "weights", "1_Pooling/config.json": "pooling", "tokenizer.json": "words",
		"consolidated.safetensors": "again", "params.json": "mistral", "pytorch_model.bin": "pickle", "onnx/config.json": "onnx", "a.gguf": "gguf",
	}
	h, dir := hubtest.New(t), t.TempDir()
	h.Commit("o/r", files)
	put(t, dir, files)
	l := New(t.TempDir(), nil)
	if _, found, err := l.LookupFolder("hf:o/r"); found || err != nil {
		t.Fatalf("before a pull: %v, %v", found, err)
	}
	for _, source := range []string{"hf:o/r", dir} {
		m := expect(t, l.GetFolder, source, "config pooling weights words")
		if text, _ := os.ReadFile(filepath.Join(m.Path, "1_Pooling", "config.json")); string(text) != "pooling" {
			t.Errorf("%s has lost its layout in %s", source, m.Path)
		}
		if again, _, _ := l.LookupFolder(source); again.Path != m.Path {
			t.Errorf("%s is now at %q", source, again.Path)
		}
	}
	expect(t, l.Get, "hf:o/r", "gguf") // the same source, for llama.cpp

	h.Commit("o/gguf", hubtest.Files{"a.gguf": "gguf", "config.json": "{}"})
	for source, want := range map[string]string{
		"hf:o/gguf": "no safetensors", "hf:o/r:Q4_0": "remove :Q4_0", filepath.Join(dir, "a.gguf"): "needs a folder",
	} {
		if _, err := l.GetFolder(t.Context(), source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", source, err, want)
		}
	}
}
