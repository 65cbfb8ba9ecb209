package worker

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"drayman/internal/test/testkit/scripted"
)

func TestWorkersStartOnAFullDiskAndAreStillReclaimed(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	s := supervisor(t)
	startOnFullDisk := func() *Process {
		if err := os.Symlink("/dev/full", filepath.Join(s.runDir, strconv.Itoa(s.serial+1)+".jsonl")); err != nil {
			t.Fatal(err)
		}
		return start(t, s, scriptedLaunch(scripted.Script{}))
	}
	for range spareCount + 1 { // so one is used twice
		p := startOnFullDisk()
		p.Stop(0)
		if r, ok := readRecord(p.record.path); ok {
			t.Fatalf("a worker that has ended still has the record %+v", r)
		}
	}
	p := startOnFullDisk()
	if r, _ := readRecord(p.record.path); r.Tree == nil || r.Tree.Leader.PID != p.PID() {
		t.Fatalf("the record is %+v", r)
	}
	reclaim(s.runDir, nil)
	awaitDone(t, p)
}
