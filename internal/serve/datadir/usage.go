package datadir

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"time"

	"drayman/internal/config"
	"drayman/internal/serve/activity"
	"drayman/internal/sys/sleep"
)

// usagePause is the least time between two writes of the last uses.
const usagePause = 5 * time.Second

// usagePath is the same for all models with one source, on whichever server they run.
func usagePath(cfg *config.Config, m config.Model) string {
	name := id(cfg.StateDir, m.Name)
	if m.Source != "" {
		name = id(canonical(m.Source))
	}
	return filepath.Join(cfg.DataDir, "usage", name)
}

func lastUse(cfg *config.Config, m config.Model) time.Time {
	info, err := os.Stat(usagePath(cfg, m))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime().UTC().Truncate(time.Second)
}

// Usage is an activity.Observer that records when each model last began a request.
type Usage struct {
	config func() *config.Config
	news   chan struct{}

	writing sync.Mutex
	mu      sync.Mutex
	unsaved map[string]time.Time
}

// NewUsage returns a Usage, which writes nothing until it is run or flushed.
func NewUsage(config func() *config.Config) *Usage {
	return &Usage{config: config, news: make(chan struct{}, 1), unsaved: map[string]time.Time{}}
}

// Worker implements activity.Observer.
func (*Usage) Worker(activity.Worker) {}

// Request implements activity.Observer.
func (u *Usage) Request(e activity.Request) {
	if e.Change != activity.Started {
		return
	}
	u.mu.Lock()
	u.unsaved[e.Ask.Model] = e.At
	u.mu.Unlock()
	select {
	case u.news <- struct{}{}:
	default:
	}
}

// Run writes the uses to the data folder until ctx ends.
func (u *Usage) Run(ctx context.Context) {
	defer u.Flush()
	for {
		select {
		case <-ctx.Done():
			return
		case <-u.news:
			u.Flush()
			sleep.For(ctx, usagePause)
		}
	}
}

// Flush writes the uses now. In a data folder that cannot be written they are lost, which does no harm.
func (u *Usage) Flush() {
	u.writing.Lock()
	defer u.writing.Unlock()
	u.mu.Lock()
	uses := u.unsaved
	u.unsaved = map[string]time.Time{}
	u.mu.Unlock()
	cfg := u.config()
	for name, at := range uses {
		if m, ok := cfg.Models[name]; ok {
			path := usagePath(cfg, m)
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			_ = os.WriteFile(path, nil, 0o644) //nolint:gosec // it is empty
			_ = os.Chtimes(path, at, at)
		}
	}
}
