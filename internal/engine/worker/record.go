package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const recordVersion = 1

// record has what is needed to stop a worker after the drayman that started it has died. A worker's file has one line
// from before its start and one from after, and the last complete line counts. It is not synced, because workers do
// not survive a crash of the machine either.
type record struct {
	Version int      `json:"version"`
	Boot    string   `json:"boot,omitempty"`
	Tree    *tree    `json:"tree"`
	Socket  string   `json:"socket,omitempty"`
	Cgroup  string   `json:"cgroup,omitempty"` // its folder
	Stop    *command `json:"stop,omitempty"`
}

func readRecord(path string) (record, bool) {
	// A record names a command to run and processes to kill, so it must be this user's own.
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || owner(info) != os.Geteuid() {
		return record{}, false
	}
	data, _ := os.ReadFile(path)
	return lastRecord(data)
}

func lastRecord(data []byte) (last record, ok bool) {
	for line := range strings.Lines(string(data)) {
		var r record
		if json.Unmarshal([]byte(line), &r) == nil && r.Version == recordVersion && r.Tree != nil {
			last, ok = r, true
		}
	}
	return last, ok
}

// reclaimWithLedger is the guardian's reclaim, which also ends the workers that have no record on disk.
func reclaimWithLedger(runDir string, ledger *os.File) {
	onDisk := map[string]bool{}
	entries, _ := os.ReadDir(runDir) // it may have been deleted
	for _, entry := range entries {
		if r, ok := readRecord(filepath.Join(runDir, entry.Name())); ok {
			onDisk[r.Tree.Mark] = true
		}
	}
	var wg sync.WaitGroup
	stops := map[string]*command{}
	for _, r := range readLedger(ledger) {
		if onDisk[r.Tree.Mark] {
			stops[r.Tree.Mark], r.Stop = r.Stop, nil // it must run once, and under the folder's lock
		}
		wg.Go(func() { r.end() })
	}
	reclaim(runDir, stops)
	wg.Wait()
}

// reclaim stops the workers of a drayman that has died, and removes their records. stops maps a worker's mark to its
// stop command, including the secrets that the records on disk leave out.
func reclaim(runDir string, stops map[string]*command) {
	dir, err := os.Open(runDir)
	if err != nil {
		return
	}
	defer dir.Close()
	// The next run waits here for the guardian, whose stop command would otherwise hit a new container of the same name.
	for errors.Is(syscall.Flock(int(dir.Fd()), syscall.LOCK_EX), syscall.EINTR) {
	}
	names, _ := dir.Readdirnames(-1)
	var wg sync.WaitGroup
	for _, name := range names {
		path := filepath.Join(runDir, name)
		wg.Go(func() {
			r, ok := readRecord(path)
			if ok {
				r.Stop = cmp.Or(stops[r.Tree.Mark], r.Stop)
			}
			if !ok || r.end() {
				_ = os.Remove(path)
			}
		})
	}
	wg.Wait()
	_ = os.Remove(runDir)
}

// end kills the worker and reports whether it is gone. There is no grace period, since nobody is waiting for its
// replies.
func (r record) end() bool {
	if r.Boot != bootID() {
		r.Tree = &tree{Mark: r.Tree.Mark}
	}
	var wg sync.WaitGroup
	if r.Stop != nil && len(r.Stop.Args) > 0 {
		ctx, cancel := stopContext(stopTimeout)
		defer cancel()
		wg.Go(func() { _ = r.Stop.run(ctx, nil) }) // fails if the container has gone already
	}
	gone := r.Tree.kill(time.Now().Add(killTimeout))
	wg.Wait()
	if r.Socket != "" {
		_ = os.Remove(r.Socket)
	}
	if filepath.Base(r.Cgroup) == cgroupPrefix+r.Tree.Mark {
		gone = removeCgroup(r.Cgroup) && gone
	}
	return gone
}
