package atomicfile

import "syscall"

func blockSize(disk *syscall.Statfs_t) int64 { return int64(disk.Bsize) }
