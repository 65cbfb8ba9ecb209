package host

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"drayman/internal/size"
	"drayman/internal/testkit"
)

func TestReadAheadFillsTheCacheWithinItsRoom(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(path, make([]byte, 64*size.MiB), 0o600); err != nil {
		t.Fatal(err)
	}
	testkit.DropFromPageCache(t, path)
	files := []string{path + ".absent", filepath.Dir(path), path}
	anyRoom := func(int64) bool { return true }
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	if read := ReadAhead(ended, files, true, anyRoom); read != 0 {
		t.Errorf("it read %d bytes after its end", read)
	}
	if read := ReadAhead(t.Context(), files, false, func(total int64) bool { return total <= 9*size.MiB }); read == 0 || read > 9*size.MiB || Cached(files) {
		t.Errorf("it read %d bytes with room for 9 MiB", read)
	}

	testkit.DropFromPageCache(t, path)
	if read := ReadAhead(t.Context(), files, true, anyRoom); !Cached(files) {
		t.Errorf("it read only %d bytes", read)
	}
	if read := ReadAhead(t.Context(), files, true, anyRoom); read != 0 {
		t.Errorf("it read %d cached bytes again", read)
	}
}
