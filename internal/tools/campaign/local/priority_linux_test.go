package local

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestGentleWorkLowersOnlyItsOwnThread(t *testing.T) {
	nice := func() int {
		raw, _ := unix.Getpriority(unix.PRIO_PROCESS, unix.Gettid())
		return 20 - raw
	}
	before, during := nice(), 0
	gently(func() { during = nice() })
	if after := nice(); during != 19 || after != before {
		t.Errorf("nice was %d, then %d, then %d", before, during, after)
	}
}
