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

// WallClock is the real one.
type WallClock struct{}

// Now implements Clock.
func (WallClock) Now() time.Time { return time.Now() }

// Sleep implements Clock.
func (WallClock) Sleep(ctx context.Context, until time.Time) {
	sleep.For(ctx, time.Until(until))
}

// Lock takes a lane for one agent of all that share the store. The claim is nil if another has it.
//
// It must last as long as its holder: a lease that ran out under a paused agent would let that agent's
// submission arrive after another had found none.
type Lock func(ctx context.Context, lane string) (Claim, error)

// Claim is a lock that was taken.
type Claim interface {
	// Context ends soon after the lock is lost, and Confirm finds that out at once.
	Context() context.Context
	Confirm() error
	Release()
}

// Firm is a claim that cannot be lost, and the way to release it.
type Firm func()

// Context implements Claim.
func (Firm) Context() context.Context { return context.Background() }

// Confirm implements Claim.
func (Firm) Confirm() error { return nil }

// Release implements Claim.
func (f Firm) Release() { f() }

// Locks returns the locks that go with a database: PostgreSQL's own, or else files in the state folder.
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
	Once      Mode = iota // does what can be done now
	UntilDone             // also waits for slots and verdicts
	Watch                 // also reads the sources again and again
)

// Agent runs one campaign file. Every exported field is needed, and its functions are called concurrently.
type Agent struct {
	File    *File
	Store   Store
	Scout   Scout
	Targets map[string]Target // by name
	Lock    Lock
	Clock   Clock
	Chance  func() float64 // from 0 to 1
	Say     func(line string)

	mu     sync.Mutex
	faults map[string]bool
}

const (
	// maxFaultWait bounds the wait after an error, so that a mended network or token is soon noticed.
	maxFaultWait = 15 * time.Minute
	// maxFaults is how many errors in a row a run that waits for the end puts up with.
	maxFaults = 5
	// newsEvery is how often a watching lane looks for what the sources and other agents have added.
	newsEvery = 5 * time.Second
)

// Run reads the sources and works every lane, each by itself. It returns nil when the context ends.
func (a *Agent) Run(ctx context.Context, mode Mode) error {
	lanes := a.dispatchers()
	errs := make([]error, len(lanes)+2)
	nodes, err := a.watcher(ctx)
	if err != nil {
		return err
	}
	// The first reading comes before any submission, so that none is of a revision that has been replaced.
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

// Troubled reports whether the sources or a target gave an error at the last try.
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
			continue // the nodes work its lanes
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
