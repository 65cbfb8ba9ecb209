package atomicfile

import "testing"

func TestNoFiguresIsNotAFullDisk(t *testing.T) {
	if free, known := Free(t.TempDir()); !known || free <= 0 {
		t.Errorf("a temporary folder has %d bytes free (known: %t)", free, known)
	}
	if free, known := Free("/proc"); known { // it reports no blocks, as some FUSE mounts do
		t.Errorf("/proc is taken to have %d bytes free", free)
	}
}
