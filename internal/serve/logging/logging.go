// Package logging is the server's log. Writing to it never blocks, and it holds no prompt text.
package logging

import (
	"bytes"
	"io"
	"log/slog"
	"sync/atomic"
	"time"
)

// Silent is a level at which nothing is logged.
const Silent = slog.LevelError + 1

// queue passes lines on from a goroutine of its own, so that a full pipe or a paused terminal never
// holds up the scheduler. What does not fit is counted and dropped.
type queue struct {
	lines   chan []byte
	dropped atomic.Int64
	flushed chan struct{}
}

// New returns a logger that never blocks, and a function that writes out what is queued.
func New(w io.Writer, level slog.Leveler, asJSON bool) (*slog.Logger, func()) {
	loggerTo := func(w io.Writer) *slog.Logger {
		if asJSON {
			return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: inSeconds}))
		}
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	}
	q := &queue{lines: make(chan []byte, 1024), flushed: make(chan struct{})}
	go q.drain(w, loggerTo(w))
	return loggerTo(q), q.flush
}

func inSeconds(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.Float64(a.Key, float64(a.Value.Duration().Microseconds())/1e6)
	}
	return a
}

// Writer logs each line that is written to it, so that progress reports can go into a JSON log.
type Writer struct{ Log *slog.Logger }

func (l Writer) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		l.Log.Info(string(bytes.TrimSpace(line)))
	}
	return len(text), nil
}

func (q *queue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *queue) drain(w io.Writer, direct *slog.Logger) {
	defer close(q.flushed)
	for line := range q.lines {
		if line == nil {
			return
		}
		if n := q.dropped.Swap(0); n > 0 {
			direct.Error("log lines were dropped, because the log was not being read", "lines", n)
		}
		_, _ = w.Write(line) // there is nowhere else to report it
	}
}

func (q *queue) flush() {
	limit := time.After(time.Second)
	select {
	case q.lines <- nil:
	case <-limit:
		return
	}
	select {
	case <-q.flushed:
	case <-limit:
	}
}
