// Package scripted is an OpenAI-compatible worker that does what its script says, for timing and fault tests.
//
// It runs in the test's process as an http.Handler (New), or as a program (./cmd, or Main from a TestMain).
// It imports only the standard library, so that it starts in a few milliseconds. A reply's text is Text(name, n):
// the same whether streamed or not.
package scripted

import (
	"flag"
	"fmt"
	"io"
	"strings"
	"time"
)

// Script says how a worker behaves. Each field has the flag that `flags` gives it.
type Script struct {
	Port    int
	Socket  string
	Name    string
	Journal string // file to append events to; several workers may share one
	// Marker is a file that the first run creates, so that later runs know that they are not the first.
	Marker string

	LoadDelay      time.Duration
	FirstLoadDelay time.Duration
	HoldLoad       bool
	ExitMessage    string
	AllocMB        int
	OOMIfUp        string
	OOMAtRequest   bool
	IgnoreSIGTERM  bool

	MapFile    string
	AsleepMB   int
	SleepDelay time.Duration
	WakeDelay  time.Duration
	SleepFault string
	WakeFault  string

	Tokens       int
	Interval     time.Duration
	Delay        time.Duration
	Hang         bool
	HangFirstRun bool
	DieAfter     int
	Comments     bool
	Stamp        bool
	Finish       string

	Tool      string
	Arguments string
	Result    string
}

func (s *Script) flags() *flag.FlagSet {
	f := flag.NewFlagSet("scripted", flag.ContinueOnError)
	f.IntVar(&s.Port, "port", 0, "loopback port to listen on")
	f.StringVar(&s.Socket, "socket", "", "unix socket to listen on instead")
	f.StringVar(&s.Name, "name", "", "name in replies and in the journal (default scripted)")
	f.StringVar(&s.Journal, "journal", "", "file to append events to, as JSON lines")
	f.StringVar(&s.Marker, "marker", "", "file whose absence marks the first run (default: beside the journal)")
	f.DurationVar(&s.LoadDelay, "load-delay", 0, "answer 503 for this long")
	f.DurationVar(&s.FirstLoadDelay, "first-load-delay", 0, "the load delay of the first run")
	f.BoolVar(&s.HoldLoad, "hold-load", false, "go on loading until the journal is released")
	f.StringVar(&s.ExitMessage, "exit-message", "", "print this after the load delay, and exit with status 1")
	f.IntVar(&s.AllocMB, "alloc-mb", 0, "allocate and touch this many MiB while loading")
	f.StringVar(&s.OOMIfUp, "oom-if-up", "", "run out of memory if the worker of this name in the journal is up")
	f.BoolVar(&s.OOMAtRequest, "oom-at-request", false, "look for that neighbour at each request instead of at load")
	f.BoolVar(&s.IgnoreSIGTERM, "ignore-sigterm", false, "survive SIGTERM")
	f.StringVar(&s.MapFile, "map-file", "", "map and touch this file while loading, as weights")
	f.IntVar(&s.AsleepMB, "asleep-mb", 0, "the part of --alloc-mb that POST /sleep does not give back")
	f.DurationVar(&s.SleepDelay, "sleep-delay", 0, "time that POST /sleep takes")
	f.DurationVar(&s.WakeDelay, "wake-delay", 0, "time that POST /wake_up takes")
	f.StringVar(&s.SleepFault, "sleep-fault", "", "at POST /sleep: fail, hang, die or free-nothing")
	f.StringVar(&s.WakeFault, "wake-fault", "", "at POST /wake_up: fail, hang or die")
	f.IntVar(&s.Tokens, "tokens", 0, "tokens in a reply, unless the request has max_tokens (default 5)")
	f.DurationVar(&s.Interval, "interval", 0, "time for each token, and for each request that has none")
	f.DurationVar(&s.Delay, "delay", 0, "time before the first byte of a reply")
	f.BoolVar(&s.Hang, "hang", false, "pass health checks, but never answer inference")
	f.BoolVar(&s.HangFirstRun, "hang-first-run", false, "hang in the first run only")
	f.IntVar(&s.DieAfter, "die-after", 0, "exit with status 1 after this many tokens of a longer reply")
	f.BoolVar(&s.Comments, "comments", false, "send a comment frame before each event of a stream")
	f.BoolVar(&s.Stamp, "stamp", false, "put the request's user and the time in a completion's id, so that no two are alike")
	f.StringVar(&s.Finish, "finish", "", "the finish_reason of a reply (default stop)")
	f.StringVar(&s.Tool, "tool", "", "call this tool in a chat that offers it, until the chat has its result")
	f.StringVar(&s.Arguments, "arguments", "", "the arguments of that call, as JSON")
	f.StringVar(&s.Result, "result", "", "text that the tool's result must contain")
	return f
}

// Args returns the flags that make the program follow the script.
func (s Script) Args() []string {
	var bound Script
	f := bound.flags()
	bound = s
	var args []string
	f.VisitAll(func(f *flag.Flag) {
		if value := f.Value.String(); value != f.DefValue {
			args = append(args, "--"+f.Name+"="+value)
		}
	})
	return args
}

func parse(args []string, usage io.Writer) (Script, error) {
	var s Script
	f := s.flags()
	f.SetOutput(usage)
	if err := f.Parse(args); err != nil {
		return s, err
	}
	if f.NArg() > 0 {
		return s, fmt.Errorf("unexpected argument %q", f.Arg(0))
	}
	return s, nil
}

// Text is the reply of n tokens that the named worker gives: "a-0 a-1 a-2 ".
func Text(name string, n int) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(token(name, i))
	}
	return b.String()
}

func token(name string, i int) string { return fmt.Sprintf("%s-%d ", name, i) }
