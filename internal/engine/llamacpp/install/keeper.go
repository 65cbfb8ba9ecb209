package install

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"drayman/internal/text/progress"
)

// Keeper installs engines automatically for a running server. It is safe for concurrent use.
type Keeper struct {
	dataDir  string
	reporter progress.Reporter
	pinned   func(engine string) bool

	mu       sync.Mutex
	accepted map[*Project]string // the stamp of the build that was last found good enough
	running  map[*Project]*attempt
}

// attempt is one running call of improve. Other callers that need the engine wait for it.
type attempt struct {
	began time.Time
	done  chan struct{}
	err   error
	cut   bool // its context was cancelled, so a waiting caller must try again
}

// NewKeeper returns a Keeper. pinned reports whether something depends on an engine's current build, which then
// stays even if it is slow.
func NewKeeper(dataDir string, reporter progress.Reporter, pinned func(engine string) bool) *Keeper {
	return &Keeper{dataDir: dataDir, reporter: reporter, pinned: pinned, accepted: map[*Project]string{}, running: map[*Project]*attempt{}}
}

// Ensure returns once the engine has the build that Install would give it. It fails only if there is no build at all,
// and does not repeat a search that found nothing better.
func (k *Keeper) Ensure(ctx context.Context, p *Project) error {
	for ctx.Err() == nil {
		b, missing := p.Find(k.dataDir, "")
		if missing == nil && k.pinned(p.Name) {
			return nil
		}
		k.mu.Lock()
		a, accepted := k.running[p], missing == nil && k.accepted[p] == stamp(b.Path)
		first := a == nil && !accepted
		if first {
			a = &attempt{began: time.Now(), done: make(chan struct{})}
			k.running[p] = a
		}
		k.mu.Unlock()
		if accepted {
			return nil
		}
		if first {
			k.run(ctx, p, a)
		}
		select {
		case <-a.done:
			if !a.cut {
				return a.err
			}
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (k *Keeper) run(ctx context.Context, p *Project, a *attempt) {
	o := Options{DataDir: k.dataDir, Progress: k.reporter, Log: notes{k.reporter}}
	_, a.err = p.improve(ctx, o, func(choice, Build) bool { return true })
	a.cut = ctx.Err() != nil
	b, missing := p.Find(k.dataDir, "")
	k.mu.Lock()
	defer k.mu.Unlock()
	if missing == nil && !a.cut {
		// A slow build is better than none, as when the data folder is read-only.
		k.accepted[p], a.err = stamp(b.Path), nil
	}
	delete(k.running, p)
	close(a.done)
}

// Waiting says what a call of Ensure waits for, or returns "".
func (k *Keeper) Waiting(p *Project) string {
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.running[p]
	if a == nil {
		return ""
	}
	return fmt.Sprintf("drayman has been installing %s for %s; this is done once, and the server's log shows how far it is",
		p.Name, time.Since(a.began).Round(time.Second))
}

// notes writes an install's steps as notes of a Reporter, one line each.
type notes struct{ progress.Reporter }

func (n notes) Write(p []byte) (int, error) {
	progress.Note(n.Reporter, strings.Join(strings.Fields(string(p)), " "))
	return len(p), nil
}
