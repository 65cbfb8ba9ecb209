package relay

import (
	"time"

	"drayman/internal/client"
	"drayman/internal/engine"
)

// watch is the engine.Sink of one attempt. It times the worker's silence, and stops the clock while a
// slow caller is what holds things up.
type watch struct {
	out   *output
	limit time.Duration
	timer *time.Timer // nil without a limit
}

func (w *watch) Progress() {
	if w.timer != nil {
		w.timer.Reset(w.limit)
	}
}

func (w *watch) pause() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (w *watch) Event(e client.Event) error {
	w.pause()
	defer w.Progress()
	return w.out.event(e)
}

func (w *watch) Begin(head engine.Head) error {
	w.pause()
	defer w.Progress()
	return w.out.begin(head)
}

func (w *watch) Write(p []byte) (int, error) {
	w.pause()
	defer w.Progress()
	if err := w.out.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}
