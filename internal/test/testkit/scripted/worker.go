package scripted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// OOMMessage is what a worker prints as it runs out of memory.
const OOMMessage = "CUDA error: out of memory"

// Worker plays a script. Where a program would exit, a Worker in a test's process breaks every connection from then on.
type Worker struct {
	script  Script
	program bool
	sleeper sleeper
	ready   atomic.Bool
	dead    atomic.Bool

	mu      sync.Mutex
	running int
}

// New returns a worker that has begun to load. It panics on a script that contradicts itself.
func New(s Script) *Worker {
	w, err := newWorker(s, false)
	if err != nil {
		panic(err)
	}
	w.start()
	return w
}

func newWorker(s Script, program bool) (*Worker, error) {
	s.Name, s.Tokens = cmp.Or(s.Name, "scripted"), cmp.Or(s.Tokens, 5)
	if s.OOMIfUp != "" && s.Journal == "" {
		return nil, errors.New("--oom-if-up needs the --journal that the neighbour writes")
	}
	if s.FirstLoadDelay > 0 || s.HangFirstRun {
		if s.Marker == "" && s.Journal == "" {
			return nil, errors.New("telling the first run needs --marker or --journal")
		}
		file, err := os.OpenFile(cmp.Or(s.Marker, s.Journal+"."+s.Name+".ran"), os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			file.Close()
			s.LoadDelay, s.Hang = cmp.Or(s.FirstLoadDelay, s.LoadDelay), s.Hang || s.HangFirstRun
		} else if !os.IsExist(err) {
			return nil, err
		}
	}
	w := &Worker{script: s, program: program}
	w.sleeper.running, w.sleeper.abort = context.WithCancel(context.Background())
	return w, nil
}

// Main runs the program with the given flags, and exits.
func Main(args []string) {
	err := serve(args)
	fmt.Fprintln(os.Stderr, "scripted:", err)
	os.Exit(2)
}

func serve(args []string) error {
	s, err := parse(args, os.Stderr)
	if err != nil {
		return err
	}
	w, err := newWorker(s, true)
	if err != nil {
		return err
	}
	// Without this, a write after the parent's death would end the worker, and hide an orphan from a test.
	signal.Ignore(syscall.SIGPIPE)
	if s.IgnoreSIGTERM {
		signal.Ignore(syscall.SIGTERM)
	} else {
		terminated := make(chan os.Signal, 1)
		signal.Notify(terminated, syscall.SIGTERM)
		go func() {
			<-terminated
			w.record(Event{Kind: Exit, Message: "SIGTERM"}, 0)
			os.Exit(0)
		}()
	}
	network, address := "tcp", "127.0.0.1:"+strconv.Itoa(s.Port)
	if s.Socket != "" {
		network, address = "unix", s.Socket
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return err
	}
	w.say(fmt.Sprintf("%s is loading, on %s", w.script.Name, listener.Addr()))
	w.start()
	return http.Serve(listener, w)
}

func (w *Worker) start() {
	w.record(Event{Kind: Start}, 0)
	if w.script.LoadDelay > 0 || w.script.HoldLoad {
		time.AfterFunc(w.script.LoadDelay, w.load)
	} else {
		w.load()
	}
}

func (w *Worker) load() {
	if w.script.HoldLoad {
		w.hold(context.Background())
	}
	allocate(w.script.AsleepMB)
	w.sleeper.memory = allocate(w.script.AllocMB - w.script.AsleepMB)
	if w.script.MapFile != "" {
		if err := w.mapWeights(); err != nil {
			w.die(err.Error())
			return
		}
	}
	switch {
	case w.script.ExitMessage != "":
		w.die(w.script.ExitMessage)
	case !w.script.OOMAtRequest && w.crowded():
		w.die(OOMMessage)
	default:
		w.record(Event{Kind: Ready}, 0)
		w.ready.Store(true)
		w.say(w.script.Name + " is ready")
	}
}

// crowded reports whether the neighbour that this worker cannot live with is up.
func (w *Worker) crowded() bool {
	if w.script.OOMIfUp == "" {
		return false
	}
	events, _ := ReadJournal(w.script.Journal)
	return events.Up(w.script.OOMIfUp)
}

func (w *Worker) die(message string) {
	w.record(Event{Kind: Exit, Message: message}, 0)
	w.say(message)
	if w.program {
		os.Exit(1)
	}
	w.dead.Store(true)
}

func (w *Worker) say(line string) {
	if w.program {
		fmt.Fprintln(os.Stderr, line)
	}
}

// record changes the number of running requests and journals the event, as one step.
func (w *Worker) record(e Event, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running += change
	if w.script.Journal == "" {
		return
	}
	e.Time, e.Name, e.PID, e.Running = time.Now(), w.script.Name, os.Getpid(), w.running
	if err := appendEvent(w.script.Journal, e); err != nil {
		w.say("cannot write the journal: " + err.Error())
	}
}
