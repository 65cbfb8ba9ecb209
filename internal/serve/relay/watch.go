package relay

import (
	"sync"
	"time"

	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
)

// watch is the engine.Sink of one turn. It passes the reply on, and calls stalled if the worker is silent for too long.
// Time in which the worker is frozen, or in which a write to the caller blocks, does not count as silence.
type watch struct {
	*carrier
	began   time.Time
	frozen  func() time.Duration // may be nil
	limit   time.Duration        // zero means no limit
	stalled func()

	mu      sync.Mutex
	timer   *time.Timer   // nil without a limit, and once stopped
	heard   time.Duration // the Clock time of the worker's last progress
	writing bool
}

func newWatch(c *carrier, turn ticket.Turn, stalled func()) *watch {
	w := &watch{carrier: c, began: time.Now(), frozen: turn.Frozen, limit: turn.Launch.StallTimeout, stalled: stalled}
	if w.limit > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.timer = time.AfterFunc(w.limit, w.check)
	}
	return w
}

func (w *watch) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, _ := w.Clock()
	switch left := w.limit - (now - w.heard); {
	case w.timer == nil:
	case w.writing:
		w.timer.Reset(w.limit)
	case left > 0:
		w.timer.Reset(max(left, w.limit/20)) // the minimum avoids busy polling while a frozen worker's clock stands still
	default:
		w.stalled()
	}
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *watch) Clock() (ran, frozen time.Duration) {
	if w.frozen != nil {
		frozen = w.frozen()
	}
	return max(time.Since(w.began)-frozen, 0), frozen
}

func (w *watch) Progress() {
	now, _ := w.Clock()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.heard = now
}

func (w *watch) Report(p ticket.Progress) { w.ticket.Report(p) }

func (w *watch) Hold() {
	if !w.held {
		w.held = true
		w.ticket.Hold()
	}
}

func (w *watch) setWriting(writing bool) {
	if !writing {
		w.Progress()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing = writing
}

func (w *watch) Event(e client.Event) error {
	w.setWriting(true)
	defer w.setWriting(false)
	return w.out.event(e)
}

func (w *watch) Translating(ignored []string) { w.out.translating(ignored) }
func (w *watch) Restart() bool                { return w.out.restart() }

func (w *watch) Chat(e chat.Event) error {
	w.setWriting(true)
	defer w.setWriting(false)
	return w.out.chat(e)
}

func (w *watch) Begin(head engine.Head) error {
	w.setWriting(true)
	defer w.setWriting(false)
	return w.out.begin(head)
}

func (w *watch) Write(p []byte) (int, error) {
	w.setWriting(true)
	defer w.setWriting(false)
	if err := w.out.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
