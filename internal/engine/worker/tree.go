package worker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"drayman/internal/sys/sleep"
)

const (
	// markVar is set in each worker's environment, to a value that no other run of any worker has.
	markVar = "DRAYMAN_WORKER"
	// killTimeout is how long a killed process may take to give its memory back.
	killTimeout = 10 * time.Second
)

// identity names one process: a pid may be used again, but not with the same start time.
type identity struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

// procInfo is a row of the system's process table.
type procInfo struct {
	identity
	parent, group int
	dead          bool // only waits to be reaped, and holds no memory
}

func (id identity) alive() bool {
	info, ok := lookUp(id.PID)
	return ok && info.identity == id && !info.dead
}

// signal reaches the process only if its pid is still its own. On Linux the handle is a pidfd, so nothing
// can take the pid between the check and the signal.
func (id identity) signal(sig syscall.Signal) error {
	handle, err := os.FindProcess(id.PID)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !id.alive() {
		return nil
	}
	if err := handle.Signal(sig); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("cannot signal pid %d: %w", id.PID, err)
	}
	return nil
}

// tree finds the processes of one worker. No single test is enough, because children can change their process group,
// lose their parent and overwrite their environment. A process is a member if it is the leader, was a member before,
// has the mark in markVar, has the worker's pipe as its standard error, is a member's child, or is in the leader's
// group together with a member.
type tree struct {
	Mark   string   `json:"mark,omitempty"`
	Leader identity `json:"leader"`
	Pipe   string   `json:"pipe,omitempty"`

	mu      sync.Mutex
	members []identity // as of the last scan
}

// identify returns the tree under a child that has not been reaped.
func identify(pid int) *tree {
	info, _ := lookUp(pid)
	return &tree{Leader: info.identity}
}

// scan returns the live members.
func (t *tree) scan() []identity { return t.find(false) }

// leaderReaped records the members of the leader's process group. It is called right after the leader is reaped,
// before the group's id can have been reused.
func (t *tree) leaderReaped() { t.find(true) }

func (t *tree) find(ownGroup bool) []identity {
	t.mu.Lock()
	defer t.mu.Unlock()
	self := os.Getpid()
	rest := slices.DeleteFunc(processTable(), func(p procInfo) bool { return p.Start < t.Leader.Start || p.PID == self })
	var live []identity
	pids := map[int]bool{}
	for first, found := true, true; found; first = false {
		found = false
		rest = slices.DeleteFunc(rest, func(p procInfo) bool {
			inGroup := t.Leader.PID != 0 && p.group == t.Leader.PID
			if pids[p.parent] || inGroup && ownGroup || first && t.recognises(p) {
				pids[p.PID], found, ownGroup = true, true, ownGroup || inGroup
				if !p.dead {
					live = append(live, p.identity)
				}
			}
			return pids[p.PID]
		})
	}
	t.members = live
	return live
}

func (t *tree) recognises(p procInfo) bool {
	return p.identity == t.Leader || slices.Contains(t.members, p.identity) ||
		t.Pipe != "" && stderrName(p.PID) == t.Pipe ||
		t.Mark != "" && hasVariable(p.PID, markVar+"="+t.Mark)
}

// signal sends sig to each member once.
func (t *tree) signal(sig syscall.Signal) error {
	var errs []error
	sent := map[identity]bool{}
	send := func(members []identity) (fresh bool) {
		for _, member := range members {
			if !sent[member] {
				sent[member], fresh = true, true
				errs = append(errs, member.signal(sig))
			}
		}
		return fresh
	}
	if sig == syscall.SIGTERM {
		// Scan before signalling, since the children of a parent that has exited are hard to find. Scan only once, to
		// spare the processes that the worker starts in order to clean up.
		send(t.scan())
		return errors.Join(errs...)
	}
	// Those already known go first: a scan takes milliseconds on a busy machine.
	t.mu.Lock()
	known := append([]identity{t.Leader}, t.members...)
	t.mu.Unlock()
	send(known)
	// A member may have forked just before it was stopped.
	for again := true; again; {
		again = send(t.scan()) && sig == syscall.SIGSTOP && errors.Join(errs...) == nil
	}
	return errors.Join(errs...)
}

// wait reports whether the tree was gone before ctx ended.
func (t *tree) wait(ctx context.Context) bool {
	t.mu.Lock()
	members := t.members
	t.mu.Unlock()
	for awaitAll(ctx, members) {
		members = t.scan()
		if len(members) == 0 {
			return true
		}
	}
	return false
}

// kill reports whether the tree was gone by the deadline.
func (t *tree) kill(deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	for {
		members := t.scan()
		if len(members) == 0 {
			return true
		}
		for _, member := range members {
			_ = member.signal(syscall.SIGKILL) // a survivor shows below
		}
		if !awaitAll(ctx, members) {
			return false
		}
	}
}

// awaitAll polls, because only a parent can wait for a process.
func awaitAll(ctx context.Context, members []identity) bool {
	for began := time.Now(); slices.ContainsFunc(members, identity.alive); {
		if !sleep.For(ctx, min(time.Millisecond+time.Since(began)/50, 50*time.Millisecond)) {
			return false
		}
	}
	return ctx.Err() == nil || len(members) == 0
}
