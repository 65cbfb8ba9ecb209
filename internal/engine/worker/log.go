package worker

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A log keeps the newest lines within both bounds.
const (
	logLines = 2000
	logBytes = 256 << 10
	// followLag is how many lines a follower may fall behind before it loses some.
	followLag = 1024
)

// Line is one line of a worker's output, or a remark of drayman's, which begins with "drayman: ".
type Line struct {
	Time time.Time `json:"time"`
	Text string    `json:"text"`
}

// Log holds a model's latest output across restarts. Writing to it never waits for a reader.
type Log struct {
	mu        sync.Mutex
	lines     []Line
	bytes     int
	followers map[chan Line]bool
}

// NewLog returns an empty log.
func NewLog() *Log { return &Log{followers: map[chan Line]bool{}} }

// Note adds a remark of drayman's own.
func (l *Log) Note(format string, args ...any) {
	l.add(cut("drayman: "+plain(fmt.Sprintf(format, args...)), maxLine))
}

func (l *Log) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line := Line{Time: time.Now(), Text: text}
	l.lines = append(l.lines, line)
	l.bytes += len(text)
	for len(l.lines) > logLines || l.bytes > logBytes {
		l.bytes -= len(l.lines[0].Text)
		l.lines[0] = Line{}
		l.lines = l.lines[1:]
	}
	for follower := range l.followers {
		select {
		case follower <- line:
		default:
		}
	}
}

// Tail returns the last n lines, oldest first, or all of them if n is negative.
func (l *Log) Tail(n int) []Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.tail(n))
}

func (l *Log) tail(n int) []Line {
	if n < 0 || n > len(l.lines) {
		return l.lines
	}
	return l.lines[len(l.lines)-n:]
}

// Follow delivers what Tail would return and then each new line, until ctx ends and the channel is closed.
// A reader that falls far behind loses lines.
func (l *Log) Follow(ctx context.Context, tail int) <-chan Line {
	l.mu.Lock()
	defer l.mu.Unlock()
	past := l.tail(tail)
	follower := make(chan Line, len(past)+followLag)
	for _, line := range past {
		follower <- line
	}
	l.followers[follower] = true
	context.AfterFunc(ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.followers, follower)
		close(follower)
	})
	return follower
}
