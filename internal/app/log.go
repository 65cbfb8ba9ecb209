package app

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"
)

// silent is above every level.
const silent = slog.LevelError + 1

// logQueue passes lines on from a goroutine of its own, so that a full pipe or a paused terminal never
// holds up the scheduler. What does not fit is counted and dropped.
type logQueue struct {
	lines   chan []byte
	dropped atomic.Int64
	flushed chan struct{}
}

// newLog returns a logger that never blocks, and a function that writes out what is queued.
func newLog(w io.Writer, level slog.Level) (*slog.Logger, func()) {
	q := &logQueue{lines: make(chan []byte, 1024), flushed: make(chan struct{})}
	go q.drain(w)
	return slog.New(slog.NewTextHandler(q, &slog.HandlerOptions{Level: level})), q.flush
}

func (q *logQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *logQueue) drain(w io.Writer) {
	defer close(q.flushed)
	for line := range q.lines {
		if line == nil {
			return
		}
		if n := q.dropped.Swap(0); n > 0 {
			fmt.Fprintf(w, "(%d log lines were dropped, because the log was not being read)\n", n)
		}
		_, _ = w.Write(line) // there is nowhere else to report it
	}
}

func (q *logQueue) flush() {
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
