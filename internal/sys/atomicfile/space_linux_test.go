package atomicfile

import (
	"syscall"
	"testing"
)

func TestNoFiguresIsNotAFullDisk(t *testing.T) {
	if free, known := Free(t.TempDir()); !known || free <= 0 {
		t.Errorf("a temporary folder has %d bytes free (known: %t)", free, known)
	}
	if free, known := Free("/proc"); known { // it reports no blocks, as some FUSE mounts do
		t.Errorf("/proc is taken to have %d bytes free", free)
	}
}

func TestBlocksAreCountedInFragments(t *testing.T) {
	for _, disk := range []syscall.Statfs_t{{Bsize: 1 << 20, Frsize: 4096}, {Bsize: 4096}} {
		if got := blockSize(&disk); got != 4096 {
			t.Errorf("%+v has blocks of %d bytes", disk, got)
		}
	}
}
