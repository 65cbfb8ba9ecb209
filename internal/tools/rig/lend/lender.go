package lend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"drayman/internal/serve/statedir"
	"drayman/internal/sys/sleep"
	"drayman/internal/tools/rig"
)

const lockPoll = 200 * time.Millisecond

// Lender opens rigs on a running server. If there is none it starts a scheduler of its own, which runs only while a
// rig is open, so that a server can be started between two measurements.
type Lender struct {
	// Connect returns a client for the server.
	Connect func() (Client, error)
	// Start starts a scheduler in StateDir, and returns a function that stops it. If it is nil, only Connect is used.
	Start    func(context.Context) (scheduler Client, stop func() error, err error)
	StateDir string
	// Notes gets a line when the lender has to wait for the state folder.
	Notes io.Writer

	mu      sync.Mutex
	private Client       // of the scheduler that Start returned
	stop    func() error // nil unless that is running
	rigs    int          // open on it
}

// Open implements rig.Lender.
func (l *Lender) Open(ctx context.Context, spec rig.Spec) (rig.Rig, error) {
	server, done, err := l.find(ctx)
	if err != nil {
		return nil, err
	}
	r, err := server.Open(ctx, spec)
	if err != nil {
		return nil, errors.Join(err, done())
	}
	return closing{r, sync.OnceValue(func() error { return errors.Join(r.Close(), done()) })}, nil
}

type closing struct {
	rig.Rig
	close func() error
}

func (c closing) Close() error { return c.close() }

// Close stops the scheduler that the lender started, if any, and all of its workers.
func (l *Lender) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stopPrivate()
}

func (l *Lender) stopPrivate() error {
	stop := l.stop
	l.stop = nil
	if stop == nil {
		return nil
	}
	return stop()
}

// find returns a scheduler, and a function to call when the rig on it is closed.
func (l *Lender) find(ctx context.Context) (Client, func() error, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for waited := false; l.stop == nil; waited = true {
		running, err := l.Connect()
		if err != nil {
			return Client{}, nil, err
		}
		if l.Start == nil || statedir.Reachable(l.StateDir) {
			return running, func() error { return nil }, nil
		}
		l.private, l.stop, err = l.Start(ctx)
		if err == nil {
			break
		}
		if !errors.Is(err, statedir.ErrLocked) {
			return Client{}, nil, err
		}
		if !waited {
			fmt.Fprintf(l.Notes, "waiting for another drayman, which is measuring or starting in %s\n", l.StateDir)
		}
		if !sleep.For(ctx, lockPoll) {
			return Client{}, nil, ctx.Err()
		}
	}
	l.rigs++
	return l.private, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.rigs--
		if l.rigs > 0 {
			return nil
		}
		return l.stopPrivate()
	}, nil
}
