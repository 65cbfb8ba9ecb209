package local

import (
	"context"
	"runtime"
	"sync"
	"time"

	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

// Pulling, converting and hashing run outside the scheduler, so they must pause
// for urgent work themselves. A low priority is not enough: it applies only
// within one session and cgroup, and not to memory bandwidth.
const (
	lookEvery = 25 * time.Millisecond // how long work runs between checks for urgent work
	pauseStep = 100 * time.Millisecond
	// On a server that is always busy, work still runs for a tenth of the time,
	// which also keeps its connection alive.
	longestPause = 9 * time.Second
	ownTurn      = time.Second
)

// gently runs work on a thread of the lowest priority, which exits afterwards.
func gently(work func()) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread() // never unlocked, since a priority cannot be raised again
		lowerThread()
		work()
	})
	done.Wait()
}

// polite is a Reporter that blocks while the server is busy. Long work reports
// its progress often, which makes that a good place to pause it.
type polite struct {
	progress.Reporter
	pause func()
}

func (t *Target) polite(ctx context.Context) polite {
	if t.Busy == nil {
		return polite{t.Progress, func() {}}
	}
	var mu sync.Mutex
	var next time.Time
	return polite{t.Progress, func() {
		mu.Lock()
		defer mu.Unlock()
		began, turn := time.Now(), lookEvery
		if began.Before(next) {
			return
		}
		for t.Busy(ctx) && sleep.For(ctx, pauseStep) {
			if time.Since(began) > longestPause {
				turn = ownTurn
				break
			}
		}
		next = time.Now().Add(turn)
	}}
}

func (p polite) Start(name string, done, total int64) progress.Task {
	p.pause()
	return politeTask{p.Reporter.Start(name, done, total), p.pause}
}

func (p polite) Note(text string) { progress.Note(p.Reporter, text) }

type politeTask struct {
	progress.Task
	pause func()
}

func (t politeTask) Add(bytes int64) {
	t.Task.Add(bytes)
	t.pause()
}
