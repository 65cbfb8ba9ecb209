package campaign

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"drayman/internal/store"
	"drayman/internal/sys/sleep"
)

// Clock is the agent's only source of time.
type Clock interface {
	Now() time.Time
	// Sleep returns at that time, or once the context has ended.
	Sleep(ctx context.Context, until time.Time)
}

// WallClock is the Clock of real time.
type WallClock struct{}

// Now implements Clock.
func (WallClock) Now() time.Time { return time.Now() }

// Sleep implements Clock.
func (WallClock) Sleep(ctx context.Context, until time.Time) {
	sleep.For(ctx, time.Until(until))
}

// Lock locks a lane against all other agents that share the store. The claim is
// nil if another agent holds the lock.
//
// A lock must not expire while its holder lives. If it ran out under a paused
// agent, that agent's submission could arrive after another agent had looked
// for it, found none and sent its own.
type Lock func(ctx context.Context, lane string) (Claim, error)

// Claim is a lock that is held.
type Claim interface {
	// Context ends soon after the lock is lost. Confirm checks at once whether it
	// is still held.
	Context() context.Context
	Confirm() error
	Release()
}

// Firm is a Claim that cannot be lost. The function releases it.
type Firm func()

// Context implements Claim.
func (Firm) Context() context.Context { return context.Background() }

// Confirm implements Claim.
func (Firm) Confirm() error { return nil }

// Release implements Claim.
func (f Firm) Release() { f() }

// Locks returns the Lock that suits a database: PostgreSQL's own locks, or for
// SQLite lock files in the state folder.
func Locks(db *sql.DB, stateDir string) Lock {
	if !store.Postgres(db) {
		return FileLocks(stateDir)
	}
	locks := &store.Locks{DB: db}
	return func(ctx context.Context, lane string) (Claim, error) {
		lock, err := locks.Try(ctx, "lane "+lane)
		if lock == nil {
			return nil, err
		}
		return lock, nil
	}
}

// FileLocks keeps locks in a state folder. The system frees those of an agent that dies.
func FileLocks(stateDir string) Lock {
	dir := filepath.Join(stateDir, "campaign-locks")
	return func(_ context.Context, lane string) (Claim, error) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
		lock := flock.New(filepath.Join(dir, digest(lane)[:16]))
		if taken, err := lock.TryLock(); !taken {
			return nil, err
		}
		return Firm(func() { _ = lock.Unlock() }), nil
	}
}

// Mode says how long an agent runs.
type Mode int

// The modes.
const (
	Once      Mode = iota // does what can be done without waiting
	UntilDone             // also waits for slots and verdicts
	Watch                 // also rereads the sources periodically
)

// Agent runs one campaign file. Every exported field must be set, and its
// functions must be safe for concurrent use.
type Agent struct {
	File    *File
	Store   Store
	Scout   Scout
	Targets map[string]Target // by name
	Lock    Lock
	Clock   Clock
	Chance  func() float64 // returns a random number from 0 to 1
	Say     func(line string)

	mu     sync.Mutex
	faults map[string]bool
}

const (
	// maxFaultWait is the longest back-off after an error, so that a repaired
	// network or token is soon noticed.
	maxFaultWait = 15 * time.Minute
	// maxFaults is the number of consecutive errors at which an UntilDone run
	// gives up.
	maxFaults = 5
	// newsEvery is how often a waiting lane checks the store for intents that a
	// rescan or another agent has added.
	newsEvery = 5 * time.Second
)

// Run reads the sources, and then runs all lanes concurrently. It returns nil
// if the context ends.
func (a *Agent) Run(ctx context.Context, mode Mode) error {
	lanes := a.dispatchers()
	errs := make([]error, len(lanes)+2)
	nodes, err := a.watcher(ctx)
	if err != nil {
		return err
	}
	// Read the sources before submitting anything, so that no outdated revision
	// is submitted.
	first := a.discover(ctx)
	var wg sync.WaitGroup
	if mode == Watch {
		wg.Go(func() { a.rescan(ctx, first) })
	} else {
		errs[len(lanes)] = first
	}
	for n, l := range lanes {
		wg.Go(func() { errs[n] = l.run(ctx, mode) })
	}
	if nodes != nil {
		wg.Go(func() { errs[len(lanes)+1] = nodes.run(ctx, mode) })
	}
	wg.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(errs...)
}

// Troubled reports whether the latest attempt on the sources or on any target
// failed.
func (a *Agent) Troubled() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.faults) > 0
}

func (a *Agent) note(part string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.faults == nil {
		a.faults = map[string]bool{}
	}
	a.faults[part] = true
	if err == nil {
		delete(a.faults, part)
	}
}

func (a *Agent) dispatchers() (lanes []*dispatcher) {
	for _, t := range a.File.Targets {
		if t.Kind == KindFleet {
			continue // the fleet's nodes take these intents themselves
		}
		if n := slices.IndexFunc(lanes, func(l *dispatcher) bool { return l.name == t.lane() }); n >= 0 {
			lanes[n].settings, lanes[n].label = append(lanes[n].settings, t), lanes[n].label+", "+t.Name
		} else {
			lanes = append(lanes, &dispatcher{Agent: a, name: t.lane(), label: t.Name, settings: []Settings{t}})
		}
	}
	return lanes
}

func (a *Agent) rescan(ctx context.Context, err error) {
	for ctx.Err() == nil {
		wait := a.File.Policy.Rescan
		a.note("", err)
		if err != nil {
			wait = min(wait, maxFaultWait)
			a.Say(fmt.Sprintf("%v; trying again in %s", err, wait))
		}
		a.Clock.Sleep(ctx, a.Clock.Now().Add(wait))
		if ctx.Err() == nil {
			err = a.discover(ctx)
		}
	}
}

func (l *dispatcher) run(ctx context.Context, mode Mode) error {
	faults, said := 0, ""
	for ctx.Err() == nil {
		p, err := l.step(ctx)
		l.note(l.name, err)
		if err != nil && ctx.Err() == nil {
			faults++
			if mode == Once || mode == UntilDone && faults >= maxFaults {
				return fmt.Errorf("%s: %w", l.label, err)
			}
			wait := min(l.File.Policy.Poll<<min(faults-1, 10), maxFaultWait)
			l.Say(fmt.Sprintf("%s: %v; trying again in %s", l.label, err, wait))
			l.Clock.Sleep(ctx, l.Clock.Now().Add(wait))
			continue
		}
		faults = 0
		if p == nil {
			continue
		}
		if p.why != said && p.why != "" {
			said = p.why
			l.Say(l.label + ": " + p.why)
		}
		if mode == Once && !p.busy || mode == UntilDone && p.until.IsZero() {
			return nil
		}
		if soon := l.Clock.Now().Add(min(newsEvery, l.File.Policy.Poll)); p.until.IsZero() || p.until.After(soon) {
			p.until = soon
		}
		l.Clock.Sleep(ctx, p.until)
	}
	return nil
}
