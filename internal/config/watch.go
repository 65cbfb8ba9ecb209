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
	pollEvery = 500 * time.Millisecond
	settle    = 200 * time.Millisecond // new content must stay this long
	patience  = 3 * time.Second        // before a missing or empty file is reported
)

// Watch calls changed, one call at a time, whenever the file's content has changed and settled, and
// at once on a poke. It blocks until ctx ends. Changes count from the moment of the call, so start it
// right after Load.
//
// changed gets either a Config or an error. A file that stays missing or empty is an error: it is more
// likely a failed save than a wish to unload everything.
func Watch(ctx context.Context, path string, poke <-chan struct{}, changed func(*Config, error)) {
	if path == "" {
		<-ctx.Done()
		return
	}
	told := look(path)
	last, since := told, time.Now()
	timer := time.NewTimer(pollEvery)
	defer timer.Stop()
	for {
		poked := false
		select {
		case <-ctx.Done():
			return
		case _, poked = <-poke:
			if !poked {
				poke = nil
			}
		case <-timer.C:
		}
		now := look(path)
		if !now.same(last) {
			last, since = now, time.Now()
		}
		wait := settle
		if now.err != nil {
			wait = patience
		}
		if poked || (!now.same(told) && time.Since(since) >= wait) {
			told = now
			if now.err != nil {
				changed(nil, now.err)
			} else {
				changed(Parse(path, []byte(now.data)))
			}
		}
		if now.same(told) {
			timer.Reset(pollEvery)
		} else {
			timer.Reset(settle)
		}
	}
}

// sight is the file at one moment. Reading it by its path each time, a few kilobytes, sees through
// renames, swapped links and coarse time stamps alike.
type sight struct {
	data string
	err  error
}

func (s sight) same(other sight) bool {
	return s.data == other.data && (s.err == nil) == (other.err == nil)
}

func look(path string) sight {
	// Opening a pipe again could block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return sight{err: fmt.Errorf("%s is not a regular file, so it cannot be read again", path)}
	}
	data, err := readFile(path)
	if err != nil {
		return sight{err: err}
	}
	for line := range strings.Lines(string(textfile.Plain(data))) {
		if hasContent(line) {
			return sight{data: string(data)}
		}
	}
	return sight{err: fmt.Errorf("%s is empty: to remove every model, write `models: {}`", path)}
}
