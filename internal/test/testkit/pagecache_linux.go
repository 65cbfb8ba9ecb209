package testkit

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// DropFromPageCache makes the next reader of a file go to the disk. Pages that a process has mapped stay.
func DropFromPageCache(t testing.TB, path string) {
	t.Helper()
	NeedPageCache(t, path)
	f, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close()); err != nil {
		t.Fatal(err)
	}
}
