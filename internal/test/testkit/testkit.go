// Package testkit finds what tests need of the machine. Only tests and benchmarks import it.
package testkit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// LlamaServer returns the real llama-server: the one that DRAYMAN_TEST_LLAMA_SERVER names, as
// `make test` arranges, or the one on PATH. Without either it skips the test.
func LlamaServer(t testing.TB) string {
	t.Helper()
	if err := listEngineTest(t); err != nil {
		t.Fatal(err)
	}
	if path := os.Getenv("DRAYMAN_TEST_LLAMA_SERVER"); path != "" {
		return path
	}
	path, err := exec.LookPath("llama-server")
	if err != nil {
		t.Skip("no llama-server on PATH; `make test` installs one")
	}
	return path
}

// OtherLlamaServer returns the build that LlamaServer does not, as `make test` arranges. Where there is only one, it
// returns that.
func OtherLlamaServer(t testing.TB) string {
	t.Helper()
	return cmp.Or(os.Getenv("DRAYMAN_TEST_OTHER_LLAMA_SERVER"), LlamaServer(t))
}

// listEngineTest adds the test's name and its package's folder to the file that DRAYMAN_TEST_ENGINE_LIST
// names, if any. From that list `make test` runs the tests again, on another build.
func listEngineTest(t testing.TB) error {
	path := os.Getenv("DRAYMAN_TEST_ENGINE_LIST")
	if path == "" {
		return nil
	}
	list, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	name, _, _ := strings.Cut(t.Name(), "/")
	_, err = fmt.Fprintln(list, name, packageDir)
	return errors.Join(err, list.Close())
}

// packageDir is read at the start, because a test may change the working folder.
var packageDir, _ = os.Getwd()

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
