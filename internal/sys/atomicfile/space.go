package atomicfile

import (
	"errors"
	"os"
	"syscall"
)

// Free returns the bytes that can still be written in a folder. Some file systems give no figures, and
// there only a write will tell.
func Free(dir string) (bytes int64, known bool) { return free(dir, false) }

// FreeWithReserve is Free, and for root also counts what the file system holds back for root.
func FreeWithReserve(dir string) (bytes int64, known bool) { return free(dir, os.Geteuid() == 0) }

func free(dir string, reserve bool) (bytes int64, known bool) {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return 0, false
	}
	if reserve {
		return int64(disk.Bfree) * blockSize(&disk), true
	}
	return int64(disk.Bavail) * blockSize(&disk), true
}

// NoSpace reports whether an error says that the disk, or the user's share of it, is used up.
func NoSpace(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
