package testkit

import (
	"os"
	"path/filepath"
	"runtime/metrics"
	"testing"
)

// Allocates fails the test if work allocates more than so many bytes in all. Nothing may run beside it.
func Allocates(t testing.TB, most uint64, work func()) {
	t.Helper()
	total := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	before := total()
	work()
	if used := total() - before; used > most {
		t.Fatalf("allocated %d bytes, and %d are allowed", used, most)
	}
}

// Save writes a file in a folder, and returns its path.
func Save(t testing.TB, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
