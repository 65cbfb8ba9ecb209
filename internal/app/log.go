package app

import (
	"bytes"
	"cmp"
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
func newLog(w io.Writer, level slog.Leveler, asJSON bool) (*slog.Logger, func()) {
	over := func(w io.Writer) *slog.Logger {
		if asJSON {
			return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: inSeconds}))
		}
		return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
	}
	q := &logQueue{lines: make(chan []byte, 1024), flushed: make(chan struct{})}
	go q.drain(w, over(w))
	return over(q), q.flush
}

func inSeconds(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.Float64(a.Key, float64(a.Value.Duration().Microseconds())/1e6)
	}
	return a
}

// logLevel follows the configuration in force, unless the command line has set another than the usual.
type logLevel struct{ *server }

func (l logLevel) Level() slog.Level { return cmp.Or(l.LogLevel, l.config.Load().Log.Level) }

// logLines turns text for people into lines of the log.
type logLines struct{ log *slog.Logger }

func (l logLines) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		l.log.Info(string(bytes.TrimSpace(line)))
	}
	return len(text), nil
}

func (q *logQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.dropped.Add(1)
	}
	return len(line), nil
}

func (q *logQueue) drain(w io.Writer, direct *slog.Logger) {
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
