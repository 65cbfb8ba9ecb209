package scripted

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"
)

// The kinds of event. Each Begin is followed by an End or a Cancelled, unless the worker dies.
const (
	Start     = "start"
	Ready     = "ready"
	Begin     = "begin"
	End       = "end"
	Cancelled = "cancelled"
	Asleep    = "asleep" // it has given its memory back
	Waking    = "waking" // it is about to take it again
	Awake     = "awake"
	Exit      = "exit" // missing if the worker was killed
)

// Event is one line of a journal.
type Event struct {
	Time time.Time `json:"time"`
	Kind string    `json:"event"`
	Name string    `json:"name"`
	PID  int       `json:"pid"`

	Path    string `json:"path,omitempty"`
	User    string `json:"user,omitempty"`    // the request's `user` field
	Model   string `json:"model,omitempty"`   // the request's `model` field
	Trace   string `json:"trace,omitempty"`   // the request's traceparent
	Running int    `json:"running,omitempty"` // requests in this worker after the event
	Message string `json:"message,omitempty"` // why it exits
}

// Events is a journal, oldest first.
type Events []Event

// Of returns the events of one kind and one worker. An empty kind or name matches all.
func (events Events) Of(kind, name string) Events {
	var out Events
	for _, e := range events {
		if (kind == "" || e.Kind == kind) && (name == "" || e.Name == name) {
			out = append(out, e)
		}
	}
	return out
}

// Up reports whether a process of the named worker is running.
func (events Events) Up(name string) bool {
	started := map[int]bool{}
	for _, e := range events.Of("", name) {
		if e.Kind == Start || e.Kind == Exit {
			started[e.PID] = e.Kind == Start
		}
	}
	for pid, up := range started {
		if up && syscall.Kill(pid, 0) == nil {
			return true
		}
	}
	return false
}

// ReadJournal returns the events so far. A journal that does not exist yet has none.
func ReadJournal(path string) (Events, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var events Events
	// A last line without its end is still being written.
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		var e Event
		if err := json.Unmarshal(line, &e); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		events = append(events, e)
	}
	return events, nil
}

// Await returns the journal once it has n events of the kind and the worker, or an error when the time is up.
func Await(path, kind, name string, n int, timeout time.Duration) (Events, error) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(2 * time.Millisecond) {
		events, err := ReadJournal(path)
		got := len(events.Of(kind, name))
		if err != nil || got >= n {
			return events, err
		}
		if time.Now().After(deadline) {
			return events, fmt.Errorf("after %v the journal has %d %q events of %q, not %d", timeout, got, kind, name, n)
		}
	}
}

// appendEvent writes the line in one call, so that workers can share a journal.
func appendEvent(path string, e Event) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(e), file.Close())
}
