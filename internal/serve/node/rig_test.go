package node

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/engine/worker"
	"drayman/internal/serve/sched"
	"drayman/internal/store"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

const (
	loadTakes  = 2 * time.Second
	sleepTakes = 300 * time.Millisecond
	wakeTakes  = 500 * time.Millisecond
	drainLimit = 20 * time.Second
	// Each answer that the rig teaches has this many tokens, one in each tokenTakes.
	replyTokens = 10
	tokenTakes  = 100 * time.Millisecond
)

// rig is a node on a virtual clock, with 10 GiB, a real database, and workers that only pretend. It must be made
// inside a synctest bubble.
type rig struct {
	*testing.T
	*Node
	dir      string
	card     func() host.Pool // reads gpu0; nil without one
	shutDown context.CancelFunc
	stop     func() // shuts down, and waits

	mu        sync.Mutex
	story     []string // what was done to the workers
	processes map[string]*process
	failLoads bool
	failures  map[string]error // of "sleep" and "wake"
	uses      int64            // the memory that each worker is measured to use
	mapped    int64            // the part of that which is its files
}

func bubble(t *testing.T, test func(*rig)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, dir)) })
}

func newRig(t *testing.T, dir string) *rig {
	db, err := store.Open(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t, dir: dir, processes: map[string]*process{}}
	r.Node = New(Options{
		Start: r.startProcess, Host: r, DB: db, Log: slog.New(slog.DiscardHandler),
		Attach: func(_ context.Context, p *Plan, _ launch.Endpoint, _ *bool) ticket.Session {
			return session{r, p.Fingerprint}
		},
		DrainLimit: func() time.Duration { return drainLimit },
	})
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- r.Node.Run(ctx) }()
	r.shutDown = cancel
	r.stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-ended)
		r.must(db.Close())
	})
	t.Cleanup(r.stop)
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if got != want {
		r.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) because(why *reason.Error, code reason.Code, words string) {
	r.Helper()
	if why == nil || why.Code != code || !strings.Contains(why.Message, words) {
		r.Errorf("got %#v, want %s with %q", why, code, words)
	}
}

func spec(name string, gib int64) sched.Spec {
	return sched.Spec{Name: name, Version: "1", Size: size.Pools{size.RAM: gib * size.GiB}, Slots: 1, Replicas: 1, Freezable: true, Resumable: true}
}

func source(s sched.Spec) Source {
	plan := &Plan{Launch: &launch.Launch{Kind: launch.Chat, Command: []string{s.Name}, Memory: s.Size}, Fingerprint: s.Name, Provisional: s.Name}
	return Source{Plan: plan, Prepare: func(context.Context) (*Plan, error) { return plan, nil }, Loaded: func(context.Context) {}}
}

func settings(specs ...sched.Spec) sched.Configure {
	return sched.Configure{Budget: size.Pools{size.RAM: 10 * size.GiB}, Models: specs, Classes: map[string]sched.Class{
		"interactive": {Priority: 96, MaxWait: 10 * time.Second},
		"batch":       {Priority: 55, MaxWait: 2 * time.Minute, Preemptible: true},
	}}
}

func (r *rig) configure(specs ...sched.Spec) {
	sources := map[string]Source{}
	for _, s := range specs {
		sources[s.Name] = source(s)
	}
	r.must(r.Configure(r.Context(), settings(specs...), sources))
}

func chatAsk(model string) ticket.Ask {
	return ticket.Ask{Model: model, Class: "interactive", Kind: launch.Chat, PromptTokens: 10, MaxTokens: replyTokens}
}

func batchAsk(model string, tokens int) ticket.Ask {
	return ticket.Ask{Model: model, Class: "batch", Kind: launch.Chat, PromptTokens: 10, MaxTokens: tokens, Resumable: true}
}

func (r *rig) enter(ask ticket.Ask) ticket.Ticket {
	r.Helper()
	t, err := r.Admit(ask)
	r.must(err)
	return t
}

func (r *rig) refusal(ask ticket.Ask) *reason.Error {
	r.Helper()
	_, err := r.Admit(ask)
	if err == nil {
		r.Fatalf("%+v was admitted", ask)
	}
	return reason.Of(err, reason.Internal)
}

// slot waits for a ticket's next turn, which must be a slot.
func (r *rig) slot(t ticket.Ticket) ticket.Turn {
	r.Helper()
	turn := <-t.Turns()
	if turn.Err != nil {
		r.Fatal(turn.Err)
	}
	return turn
}

// finish lets a request that has its slot run for the usual time.
func (r *rig) finish(t ticket.Ticket) {
	const ran = replyTokens * tokenTakes
	time.Sleep(ran)
	t.Close(ticket.Result{Outcome: ticket.Answered, PromptTokens: 10, OutputTokens: replyTokens, Ran: ran, Decode: ran - tokenTakes})
	synctest.Wait()
}

// answer plays one whole chat, from which the model's speed is learned.
func (r *rig) answer(model string) {
	r.Helper()
	t := r.enter(chatAsk(model))
	r.slot(t)
	r.finish(t)
}

func (r *rig) note(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.story = append(r.story, what)
}

// happened requires what was done to the workers since the last call. A thaw of a running worker is left out.
func (r *rig) happened(want ...string) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.story, want) {
		r.Errorf("got %q, want %q", r.story, want)
	}
	r.story = nil
}

func (r *rig) RAM() (host.Pool, error) {
	return host.Pool{Total: 64 * size.GiB, Free: 64 * size.GiB}, nil
}

func (r *rig) UnusedRAM() int64 { return 0 }

func (r *rig) Memory(context.Context) (map[string]host.Pool, error) {
	if r.card == nil {
		return nil, nil
	}
	return map[string]host.Pool{size.RAM: {Free: 64 * size.GiB}, "gpu0": r.card()}, nil
}

func (r *rig) Usage(context.Context, []int) host.Usage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return host.Usage{Peak: size.Pools{size.RAM: r.uses}, Resident: r.uses, FileBacked: r.mapped, Reclaimable: r.mapped}
}

func (r *rig) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) startProcess(l *launch.Launch, _ *worker.Log) (Process, error) {
	p := &process{rig: r, name: l.Command[0], freezes: l.Sleep.Freezes(), done: make(chan struct{})}
	r.set(func() { r.processes[p.name], p.fails = p, r.failLoads })
	r.note("start " + p.name)
	return p, nil
}

func (r *rig) crash(model, lastWords string) {
	var p *process
	r.set(func() { p = r.processes[model] })
	p.end("crash", worker.Exit{Code: 1, Cause: lastWords})
}

type process struct {
	rig     *rig
	name    string
	fails   bool
	freezes bool // to sleep
	frozen  bool // guarded by the rig's lock
	asleep  bool // likewise
	once    sync.Once
	exit    worker.Exit
	done    chan struct{}
}

func (p *process) WaitReady(ctx context.Context) error {
	select {
	case <-time.After(loadTakes):
	case <-ctx.Done():
		return ctx.Err()
	}
	if p.fails {
		return reason.New(reason.LoadFailed, "the weights are bad")
	}
	return nil
}

func (p *process) end(how string, exit worker.Exit) {
	p.once.Do(func() {
		p.rig.note(how + " " + p.name)
		p.exit = exit
		close(p.done)
	})
}

func (p *process) suspend(how string, frozen bool) error {
	was := false
	p.rig.set(func() { was, p.frozen = p.frozen, frozen })
	if was != frozen {
		p.rig.note(how + " " + p.name)
	}
	return nil
}

// change plays a sleep or a wake.
func (p *process) change(how string, takes time.Duration, frozen bool) error {
	time.Sleep(takes)
	p.rig.note(how + " " + p.name)
	var err error
	p.rig.set(func() { p.frozen, p.asleep, err = frozen, how == "sleep", p.rig.failures[how] })
	return err
}

func (p *process) Sleep(context.Context) error { return p.change("sleep", sleepTakes, p.freezes) }
func (p *process) Wake(context.Context) error  { return p.change("wake", wakeTakes, false) }

func (p *process) PID() int                  { return 1 }
func (p *process) PIDs() []int               { return nil }
func (p *process) Endpoint() launch.Endpoint { return launch.Endpoint{URL: "http://127.0.0.1:1"} }
func (p *process) Freeze() error             { return p.suspend("freeze", true) }
func (p *process) Thaw() error               { return p.suspend("thaw", false) }
func (p *process) Stop(time.Duration)        { p.end("stop", worker.Exit{Stopped: true}) }
func (p *process) Kill()                     { p.end("kill", worker.Exit{Stopped: true}) }
func (p *process) Done() <-chan struct{}     { return p.done }
func (p *process) Exit() worker.Exit         { return p.exit }

type session struct {
	rig  *rig
	name string
}

func (s session) Flush(context.Context)         { s.rig.note("flush " + s.name) }
func (s session) Share(context.Context) func()  { return func() {} }
func (s session) Restores() (works, known bool) { return false, false }
