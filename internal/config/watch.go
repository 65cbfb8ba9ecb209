package config

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"drayman/internal/text/textfile"
)

const (
	pollEvery    = 500 * time.Millisecond
	settle       = 200 * time.Millisecond // new content must stay this long
	missingGrace = 3 * time.Second        // before a missing or empty file is reported
)

// Watch calls changed, one call at a time, whenever the file's content has changed and settled, and
// at once when reload receives a value. It blocks until ctx ends. Changes count from the moment of the call, so start it
// right after Load.
//
// changed gets either a Config or an error. A file that stays missing or empty is an error: it is more
// likely a failed save than a wish to unload everything.
func Watch(ctx context.Context, path string, reload <-chan struct{}, changed func(*Config, error)) {
	if path == "" {
		<-ctx.Done()
		return
	}
	reported := readSnapshot(path)
	last, since := reported, time.Now()
	timer := time.NewTimer(pollEvery)
	defer timer.Stop()
	for {
		forced := false
		select {
		case <-ctx.Done():
			return
		case _, forced = <-reload:
			if !forced {
				reload = nil
			}
		case <-timer.C:
		}
		now := readSnapshot(path)
		if !now.same(last) {
			last, since = now, time.Now()
		}
		wait := settle
		if now.err != nil {
			wait = missingGrace
		}
		if forced || (!now.same(reported) && time.Since(since) >= wait) {
			reported = now
			if now.err != nil {
				changed(nil, now.err)
			} else {
				changed(Parse(path, []byte(now.data)))
			}
		}
		if now.same(reported) {
			timer.Reset(pollEvery)
		} else {
			timer.Reset(settle)
		}
	}
}

// snapshot is the file's content at one moment. The file is small, and reading it by path each time detects changes
// that time stamps would miss, including renames and swapped links.
type snapshot struct {
	data string
	err  error
}

func (s snapshot) same(other snapshot) bool {
	return s.data == other.data && (s.err == nil) == (other.err == nil)
}

func readSnapshot(path string) snapshot {
	// Opening a pipe again could block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return snapshot{err: fmt.Errorf("%s is not a regular file, so it cannot be read again", path)}
	}
	data, err := readFile(path)
	if err != nil {
		return snapshot{err: err}
	}
	for line := range strings.Lines(string(textfile.Plain(data))) {
		if hasContent(line) {
			return snapshot{data: string(data)}
		}
	}
	return snapshot{err: fmt.Errorf("%s is empty: to remove every model, write `models: {}`", path)}
}
