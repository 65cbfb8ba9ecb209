package worker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"drayman/internal/core/reason"
)

// asleepMark is the path of a file that exists while drayman has put a `url` server to sleep. Such a server outlives
// both its Process and drayman, so the next load has to know to wake it. It is empty for other workers.
type asleepMark string

func asleepMarkOf(stateDir, url string) asleepMark {
	return asleepMark(filepath.Join(stateDir, fmt.Sprintf("asleep-%.8x", sha256.Sum256([]byte(url)))))
}

func (m asleepMark) set() error {
	if m == "" {
		return nil
	}
	return os.WriteFile(string(m), nil, 0o600)
}

func (m asleepMark) clear() { _ = os.Remove(string(m)) }

// wakeIfLeftAsleep wakes a server that an earlier Process left asleep. It must run before the readiness check, which a
// sleeping server may wrongly pass, or never answer.
func (p *Process) wakeIfLeftAsleep(ctx context.Context) error {
	if _, err := os.Stat(string(p.asleepMark)); err != nil || p.launch.Sleep == nil {
		return nil //nolint:nilerr // there is no mark
	}
	if err := p.Wake(ctx); err != nil {
		return reason.New(reason.LoadFailed, "drayman left its server asleep, and %v; start that server again or, if it is awake, delete %s", err, p.asleepMark)
	}
	return nil
}
