package scripted

import (
	"context"
	"net/http"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// The routes of sleep, which are vLLM's. Without mode=keep, running requests are aborted.
const (
	SleepPath     = "/sleep"
	SleepKeepPath = "/sleep?mode=keep"
	WakePath      = "/wake_up"
)

// The faults of sleeping and of waking.
const (
	Fail        = "fail"         // answer 500
	Hang        = "hang"         // never answer
	Die         = "die"          // exit
	FreeNothing = "free-nothing" // fall asleep, but keep the memory
)

// sleeper is a worker's state of sleep, and the memory that depends on it.
type sleeper struct {
	changing sync.Mutex // held for a whole change of state
	memory   []byte     // what sleep gives back

	mu    sync.Mutex
	woken chan struct{} // nil while awake
	// running is the context of the running requests, and abort ends it.
	running context.Context
	abort   context.CancelFunc
}

// touched maps memory, or a file, and makes all of it resident.
func touched(fd, bytes, protection, flags int) []byte {
	if bytes <= 0 {
		return nil
	}
	memory, err := syscall.Mmap(fd, 0, bytes, protection, flags)
	if err != nil {
		panic(err)
	}
	var sum byte
	for i := 0; i < len(memory); i += 4096 {
		if protection&syscall.PROT_WRITE != 0 {
			memory[i] = 1
		}
		sum += memory[i]
	}
	runtime.KeepAlive(sum) // or the compiler would drop the reads
	return memory
}

func allocate(mb int) []byte {
	return touched(-1, mb<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
}

// mapWeights maps the script's file for the life of the process, as an engine maps its weights.
func (w *Worker) mapWeights() error {
	file, err := os.Open(w.script.MapFile)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	touched(int(file.Fd()), int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	return nil
}

// faulty plays a fault, and reports whether that was the answer.
func (w *Worker) faulty(out http.ResponseWriter, r *http.Request, fault string) bool {
	switch fault {
	case Fail:
		fail(out, http.StatusInternalServerError, "scripted failure")
	case Hang:
		<-r.Context().Done()
	case Die:
		w.die("fatal error: scripted crash")
		panic(http.ErrAbortHandler)
	default:
		return false
	}
	return true
}

func (w *Worker) fallAsleep(out http.ResponseWriter, r *http.Request) {
	if w.faulty(out, r, w.script.SleepFault) {
		return
	}
	s := &w.sleeper
	s.changing.Lock()
	defer s.changing.Unlock()
	done := time.After(w.script.SleepDelay)
	s.mu.Lock()
	if s.woken == nil {
		s.woken = make(chan struct{})
	}
	if r.URL.Query().Get("mode") != "keep" {
		s.abort()
		s.running, s.abort = context.WithCancel(context.Background())
	}
	s.mu.Unlock()
	if s.memory != nil && w.script.SleepFault != FreeNothing {
		_ = syscall.Munmap(s.memory)
		s.memory = nil
	}
	<-done
	w.record(Event{Kind: Asleep}, 0)
}

func (w *Worker) wake(out http.ResponseWriter, r *http.Request) {
	if w.faulty(out, r, w.script.WakeFault) {
		return
	}
	s := &w.sleeper
	s.changing.Lock()
	defer s.changing.Unlock()
	if s.woken == nil {
		return
	}
	w.record(Event{Kind: Waking}, 0)
	done := time.After(w.script.WakeDelay)
	if s.memory == nil {
		s.memory = allocate(w.script.AllocMB - w.script.AsleepMB)
	}
	<-done
	w.record(Event{Kind: Awake}, 0)
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.woken)
	s.woken = nil
}

// abortable returns a request's context, which also ends if the worker aborts its requests to sleep.
func (s *sleeper) abortable(ctx context.Context) (context.Context, func() bool) {
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	return ctx, context.AfterFunc(s.running, cancel)
}

// awaitWaking returns once the worker is awake, or ctx has ended.
func (s *sleeper) awaitWaking(ctx context.Context) {
	s.mu.Lock()
	woken := s.woken
	s.mu.Unlock()
	if woken != nil {
		select {
		case <-woken:
		case <-ctx.Done():
		}
	}
}
