package atomicfile

import (
	"cmp"
	"syscall"
)

// blockSize is the unit of the counts. Bsize is only the best size for a transfer: on virtiofs, 256 blocks.
func blockSize(disk *syscall.Statfs_t) int64 { return int64(cmp.Or(disk.Frsize, disk.Bsize)) } //nolint:unconvert // the type differs between processors
