package launch

import (
	"path"
	"strings"
	"time"

	"drayman/internal/text/size"
)

// Sleep says how a worker gives back memory while it keeps its process. It is no part of the fingerprint.
type Sleep struct {
	// Steps put the worker to sleep, and Wake wakes it. A worker without steps sleeps by being frozen,
	// which leaves the files that it has mapped to the kernel.
	Steps, Wake []Step
	// KeepsRequests says that running requests pause, and go on after waking. Otherwise the worker may
	// sleep only while it runs none.
	KeepsRequests bool
	// Memory is what the worker is expected to hold asleep. It may be more than awake in a pool, as when
	// weights move from a card to RAM. Nil means that only a measurement can tell.
	Memory size.Pools
	// Timeout limits falling asleep, and waking. Zero is 30 s, or the time of the load if that was longer.
	Timeout time.Duration
}

// Freezing returns the way to sleep of a worker whose weights are mapped from a file.
func Freezing(expected size.Pools) *Sleep { return &Sleep{KeepsRequests: true, Memory: expected} }

// Freezes reports whether the worker sleeps by being frozen. It is false for a nil Sleep.
func (s *Sleep) Freezes() bool { return s != nil && len(s.Steps) == 0 }

// Step is a request to the worker, which must get a 2xx answer, or else a command, which must exit with status 0.
type Step struct {
	Method string
	Path   string // with its query
	Body   string // JSON, or empty

	Command []string // may use the placeholders of a stop command
}

// Post returns the step of a POST request.
func Post(path, body string) Step { return Step{Method: "POST", Path: path, Body: body} }

// String names the step in messages. It leaves out a command's arguments, which may hold secrets.
func (s Step) String() string {
	if len(s.Command) > 0 {
		return "the command " + path.Base(s.Command[0])
	}
	route, _, _ := strings.Cut(s.Path, "?")
	return s.Method + " " + route
}
