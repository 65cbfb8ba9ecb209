package trace

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"drayman/internal/sys/sleep"
)

const (
	// The record is these two files of the state folder, each one JSON object a line.
	currentFile  = "arrivals.jsonl"
	previousFile = "arrivals.1.jsonl"
	fileLimit    = 16 << 20
	version      = 1
	// backlog is how many requests may wait for the disk before further ones are left out.
	backlog = 8192
	// rest is the pause after each write, so that a busy server writes in batches. A quiet one writes each request at
	// once.
	rest = 20 * time.Millisecond
	// longestLine bounds the search for the start of a torn line.
	longestLine = 64 << 10
)

type line struct {
	Version int `json:"v"`
	Arrival
}

// Recorder keeps the record of one state folder. A nil *Recorder records nothing.
type Recorder struct {
	dir     string
	log     *slog.Logger
	limit   int64
	queue   chan *Arrival
	dropped atomic.Int64
}

// NewRecorder returns a recorder for a folder that no other writes to.
func NewRecorder(stateDir string, log *slog.Logger) *Recorder {
	return &Recorder{dir: stateDir, log: log, limit: fileLimit, queue: make(chan *Arrival, backlog)}
}

// Add records a request that has ended. It never blocks.
func (r *Recorder) Add(a Arrival) {
	if r == nil {
		return
	}
	a.At = a.At.UTC().Truncate(time.Microsecond)
	select {
	case r.queue <- &a:
	default:
		r.dropped.Add(1)
	}
}

// Run writes the queued requests until ctx ends, and then flushes the rest. Serving does not depend on the record, so a
// failure is only logged, once until writing succeeds again.
func (r *Recorder) Run(ctx context.Context) {
	for failing := false; ctx.Err() == nil || len(r.queue) > 0; {
		select {
		case first := <-r.queue:
			err := r.write(r.batch(first))
			if n := r.dropped.Swap(0); n > 0 && err == nil {
				err = fmt.Errorf("the disk fell behind by %d requests", n)
			}
			if err != nil && !failing {
				r.log.Warn("requests are missing from the record that `drayman simulate` replays", "error", err)
			}
			failing = err != nil
			sleep.For(ctx, rest)
		case <-ctx.Done():
		}
	}
}

func (r *Recorder) batch(first *Arrival) []byte {
	var lines bytes.Buffer
	out := json.NewEncoder(&lines)
	_ = out.Encode(line{version, *first}) // strings, numbers and a present time always encode
	for range len(r.queue) {
		_ = out.Encode(line{version, *<-r.queue})
	}
	return lines.Bytes()
}

// write opens the file each time, so that the record may be deleted under a running server.
func (r *Recorder) write(lines []byte) error {
	path := filepath.Join(r.dir, currentFile)
	if info, err := os.Stat(path); err == nil && info.Size()+int64(len(lines)) > r.limit {
		if err := os.Rename(path, filepath.Join(r.dir, previousFile)); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	err = dropTornLine(f)
	if err == nil {
		_, err = f.Write(lines)
	}
	return errors.Join(err, f.Close())
}

// dropTornLine removes what a crash or a full disk left of a line.
func dropTornLine(f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return err
	}
	var last [1]byte
	if _, err := f.ReadAt(last[:], info.Size()-1); err != nil || last[0] == '\n' {
		return err
	}
	start := max(info.Size()-longestLine, 0)
	tail := make([]byte, info.Size()-start)
	if _, err := f.ReadAt(tail, start); err != nil {
		return err
	}
	return f.Truncate(start + int64(bytes.LastIndexByte(tail, '\n')+1))
}

// addRecorded reads one line of the record.
func (r *reader) addRecorded(number int, text []byte) error {
	var l line
	err := json.Unmarshal(text, &l)
	switch {
	case l.Version > version:
		return fmt.Errorf("line %d is of version %d, and this drayman reads version %d; use a newer one", number, l.Version, version)
	case err != nil && !bytes.HasSuffix(text, []byte("\n")):
		return nil // it is being written, or its writer was killed
	case err != nil || l.Version != version || !l.sound():
		return fmt.Errorf("line %d, %.60q, is not a line of drayman's record of arrivals; correct or delete it", number, bytes.TrimSpace(text))
	case !r.window.reaches(readings{l.At}):
		return nil
	}
	return r.window.add(&row{Arrival: l.Arrival, times: readings{l.At}})
}

func (a Arrival) sound() bool {
	return !a.At.IsZero() && a.DeadlineMs >= 0 && min(a.Rough, a.Prompt, a.Cached, a.Output) >= 0 &&
		max(a.Rough, a.Prompt, a.Cached, a.Output) <= MaxTokens
}
