package host

import (
	"os"
	"path/filepath"
	"testing"
)

func TestCached(t *testing.T) {
	written, untouched := filepath.Join(t.TempDir(), "written"), filepath.Join(t.TempDir(), "untouched")
	for _, path := range []string{written, untouched} {
		if err := os.WriteFile(path, make([]byte, 1<<20), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	// A hole that nobody has read is in no cache.
	if err := os.Truncate(untouched, 64<<20); err != nil {
		t.Fatal(err)
	}
	if !Cached([]string{written}) {
		t.Error("a file that was just written is not cached")
	}
	if Cached([]string{written, untouched}) {
		t.Error("files that are mostly unread are cached")
	}
}
