package atomicfile

import (
	"errors"
	"syscall"
)

// Free returns the bytes that can still be written in a folder. Some file systems give no figures, and
// there only a write will tell.
func Free(dir string) (bytes int64, known bool) {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return 0, false
	}
	return int64(disk.Bavail) * int64(disk.Bsize), true //nolint:unconvert // the types differ between systems
}

// NoSpace reports whether an error says that the disk, or the user's share of it, is used up.
func NoSpace(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }
