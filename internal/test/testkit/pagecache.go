package testkit

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// NeedPageCache skips a test unless the kernel can drop the pages of files at path, and tells when it could.
func NeedPageCache(t testing.TB, path string) {
	t.Helper()
	const tmpfs = 0x01021994
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		t.Fatal(err)
	}
	if runtime.GOOS != "linux" || fs.Type == tmpfs {
		t.Skip("this needs Linux, and a TMPDIR on a disk")
	}
}
