// Package testkit finds what tests need of the machine. Only tests and benchmarks import it.
package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// LlamaServer returns the real llama-server: the one that DRAYMAN_TEST_LLAMA_SERVER names, as
// `make test` arranges, or the one on PATH. Without either it skips the test.
func LlamaServer(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("DRAYMAN_TEST_LLAMA_SERVER"); path != "" {
		return path
	}
	path, err := exec.LookPath("llama-server")
	if err != nil {
		t.Skip("no llama-server on PATH; `make test` installs one")
	}
	return path
}

// DataDir returns the folder in which tests keep real models between runs: the one that
// DRAYMAN_TEST_DATA_DIR names, as `make test` arranges, or else a temporary one.
func DataDir(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("DRAYMAN_TEST_DATA_DIR")
	if dir == "" {
		return t.TempDir()
	}
	return filepath.Clean(dir)
}
