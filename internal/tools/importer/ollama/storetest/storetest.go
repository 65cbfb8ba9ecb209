// Package storetest writes stores as `ollama create` does. Only tests import it.
package storetest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Store is a folder of manifests and blobs.
type Store struct {
	T   testing.TB
	Dir string
}

// Write makes a file in the store.
func (s Store) Write(name, content string) {
	s.T.Helper()
	path := filepath.Join(s.Dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		s.T.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.T.Fatal(err)
	}
}

// Blob stores content, and returns its digest.
func (s Store) Blob(content string) string {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	s.Write("blobs/sha256-"+sum, content)
	return "sha256:" + sum
}

// Manifest stores layers, each given as its kind and its content, and returns their manifest.
func (s Store) Manifest(layers ...string) string {
	config, entries := `{"model_format":"gguf"}`, []string{}
	for ; len(layers) > 1; layers = layers[2:] {
		if layers[0] == "config" {
			config = layers[1]
			continue
		}
		entries = append(entries, fmt.Sprintf(`{"mediaType":"application/vnd.ollama.image.%s","digest":%q,"size":%d}`, layers[0], s.Blob(layers[1]), len(layers[1])))
	}
	return fmt.Sprintf(`{"schemaVersion":2,"config":{"digest":%q},"layers":[%s]}`, s.Blob(config), strings.Join(entries, ","))
}

// Add stores a model as NAMESPACE/MODEL/TAG.
func (s Store) Add(name string, layers ...string) {
	s.Write("manifests/registry.ollama.ai/"+name, s.Manifest(layers...))
}
