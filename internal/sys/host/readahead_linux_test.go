package host

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"drayman/internal/test/testkit"
	"drayman/internal/text/size"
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
	littleRoom := func(total int64) bool { return total <= 13*size.MiB }
	if read := ReadAhead(t.Context(), files, false, littleRoom); read == 0 || read > 13*size.MiB {
		t.Errorf("it read %d bytes with room for 13 MiB", read)
	}
	for range 6 {
		ReadAhead(t.Context(), files, false, littleRoom)
	}
	if Cached(files) {
		t.Error("calls in a row went past the room")
	}

	testkit.DropFromPageCache(t, path)
	if read := ReadAhead(t.Context(), files, true, anyRoom); !Cached(files) {
		t.Errorf("it read only %d bytes", read)
	}
	if read := ReadAhead(t.Context(), files, true, anyRoom); read != 0 {
		t.Errorf("it read %d cached bytes again", read)
	}
}
