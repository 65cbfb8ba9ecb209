package worker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/sys/cgroup"
	"drayman/internal/text/size"
)

// pipeTimeout bounds the wait for output that a process outside the tree keeps open.
const pipeTimeout = time.Second

// ErrCannotFreeze is Freeze's answer for a worker that signals do not reach.
var ErrCannotFreeze = errors.New("a `url` model or a container cannot be frozen")

// Process is one run of a worker.
type Process struct {
	launch   launch.Launch
	log      *Log
	endpoint launch.Endpoint
	started  time.Time
	loadTime atomic.Int64 // a time.Duration; zero until it is ready

	asleepMark asleepMark
	// newCommand fills in the placeholders of a command that runs beside the worker. Start sets it.
	newCommand func(args []string) *command

	// These are set before Start returns, and stay empty for a server that runs elsewhere.
	cmd         *exec.Cmd
	tree        *tree
	output      *output
	stopCommand *command
	port        int
	record      recordFile
	slot        ledgerSlot
	countKills  func() int64
	oomKills    int64        // the result of countKills when the worker started
	cgroup      cgroup.Group // zero if the worker is uncontained

	signals  sync.Mutex // keeps a Freeze from landing after the thaw that begins a stop
	frozen   bool       // guarded by signals
	stopping context.Context
	stop     context.CancelFunc
	killing  context.Context
	kill     context.CancelFunc
	grace    chan time.Duration // the grace period of the first call of Stop
	ready    context.Context
	setReady context.CancelFunc
	done     chan struct{}
	exit     Exit // written before done is closed
}

func newProcess(l *launch.Launch, log *Log) *Process {
	p := &Process{launch: *l, log: log, started: time.Now(), grace: make(chan time.Duration, 1), done: make(chan struct{})}
	p.endpoint = launch.Endpoint{URL: strings.TrimSuffix(strings.TrimRight(l.URL, "/"), "/v1"), Token: l.Token}
	p.killing, p.kill = context.WithCancel(context.Background())
	p.stopping, p.stop = context.WithCancel(p.killing)
	p.ready, p.setReady = context.WithCancel(context.Background())
	return p
}

// exec starts the command.
func (p *Process) exec(c *command) error {
	cmd := c.build(context.Background())
	cmd.Env = append(cmd.Env, markVar+"="+p.tree.Mark)
	out := newOutput(p, cmd.Env)
	stdout, stderr, err := out.open()
	if err != nil {
		return fmt.Errorf("cannot start %s: %w", c.Args[0], err)
	}
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	p.countKills = p.killCounter()
	p.oomKills = p.countKills()
	if err := p.start(cmd); err != nil {
		go out.close() // ends once the deferred calls have run
		return startError(c, err)
	}
	p.cmd, p.output = cmd, out
	p.tree.Leader, p.tree.Pipe = identify(cmd.Process.Pid).Leader, pipeName(stderr)
	p.log.Note("started %s, pid %d", filepath.Base(c.Args[0]), cmd.Process.Pid)
	out.read()
	return nil
}

func startError(c *command, err error) error {
	name := c.Args[0]
	if _, dirErr := os.Stat(c.Dir); c.Dir != "" && dirErr != nil {
		return fmt.Errorf("cannot start %s in its working folder: %w", name, dirErr)
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("cannot start %s: it is not on PATH; install it, or give its full path", name)
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot start %s: the file, or the interpreter that it names, does not exist; check the path", name)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot start %s: permission denied; make it executable with chmod +x", name)
	case errors.Is(err, syscall.ENOEXEC):
		return fmt.Errorf("cannot start %s: it is built for another machine, or is a script without a #! line", name)
	}
	return fmt.Errorf("cannot start %s: %w", name, err)
}

// PID returns the pid of the command that was started, or zero for a server that runs elsewhere.
func (p *Process) PID() int {
	if p.cmd == nil {
		return 0
	}
	return p.cmd.Process.Pid
}

// PIDs returns the worker's live processes.
func (p *Process) PIDs() []int {
	if p.cmd == nil {
		return nil
	}
	var pids []int
	for _, member := range p.tree.scan() {
		pids = append(pids, member.PID)
	}
	return pids
}

// Endpoint returns where the worker listens.
func (p *Process) Endpoint() launch.Endpoint { return p.endpoint }

// Done is closed when the whole tree is gone and the stop command has run, so that the memory is free.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exit says how the worker ended. It is zero until Done is closed.
func (p *Process) Exit() Exit {
	select {
	case <-p.done:
		return p.exit
	default:
		return Exit{}
	}
}

// Stop thaws the worker, runs its stop command, sends SIGTERM, and sends SIGKILL to what is left after
// grace. It returns when Done is closed. Close connections to the worker first: llama-server waits for them.
func (p *Process) Stop(grace time.Duration) {
	select {
	case p.grace <- grace:
	default:
	}
	p.stop()
	<-p.done
}

// Kill sends SIGKILL to the tree, even in the middle of a Stop, and still runs the stop command.
// It does not wait for Done.
func (p *Process) Kill() { p.kill() }

// Freeze suspends the worker. It keeps its memory and its connections.
func (p *Process) Freeze() error {
	if p.cmd == nil || p.inContainer() {
		return ErrCannotFreeze
	}
	p.signals.Lock()
	defer p.signals.Unlock()
	if p.stopping.Err() != nil {
		return errors.New("cannot freeze a worker that is ending")
	}
	p.frozen = true
	return p.tree.signal(syscall.SIGSTOP)
}

// Thaw lets a frozen worker go on. It does nothing to any other.
func (p *Process) Thaw() error {
	if p.cmd == nil {
		return nil
	}
	p.signals.Lock()
	defer p.signals.Unlock()
	p.frozen = false
	return p.tree.signal(syscall.SIGCONT)
}

// undoFreeze is Thaw, but skips the scan of all processes if Freeze has not stopped the worker.
func (p *Process) undoFreeze() error {
	p.signals.Lock()
	frozen := p.frozen
	p.signals.Unlock()
	if !frozen {
		return nil
	}
	return p.Thaw()
}

// inContainer reports whether the real work may be done outside the tree.
func (p *Process) inContainer() bool {
	return !CanFreeze(p.launch.Command, p.launch.Stop)
}

// CanFreeze reports whether signals reach what a command starts. They do not reach into a container.
func CanFreeze(command, stop []string) bool {
	return len(command) > 0 && len(stop) == 0 && launch.ContainerClient(command) == ""
}

// supervise waits for the worker to exit or to be stopped, and then cleans up after it.
func (p *Process) supervise(stopTimeout time.Duration) {
	if p.cmd == nil {
		<-p.stopping.Done()
		p.exit = Exit{Stopped: true}
		return
	}
	reaped := make(chan struct{})
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		p.tree.leaderReaped()
		close(reaped)
	}()
	vanished := false
	select {
	case <-p.stopping.Done():
	case <-reaped:
		// Commands such as `docker run -d` exit successfully while the server keeps running.
		if len(p.launch.Stop) > 0 && p.cmd.ProcessState != nil && p.cmd.ProcessState.Success() {
			p.watchDetached()
			vanished = true
		}
	}
	asked, ended := p.stopping.Err() != nil, time.Now()
	if !asked {
		p.kill() // what is left of a crashed worker only holds memory
	}
	p.end(stopTimeout)
	<-reaped
	p.output.close()

	p.exit = exitOf(p.cmd.ProcessState)
	p.exit.Stopped = asked
	switch {
	case asked:
	case p.hitLimit():
		p.exit.AtLimit = true
		p.exit.Cause = fmt.Sprintf("it ran out of memory at its `memory_limit` of %s; raise the limit, or make the model smaller", size.Format(p.launch.MemoryLimit))
	case vanished:
		p.exit.Cause = "the server no longer listens"
	default:
		p.exit.Cause, p.exit.OOM = diagnose(p.output.recentLines(ended))
		if p.exit.killed() && p.countKills() > p.oomKills {
			p.exit.Cause, p.exit.OOM = "the kernel ran out of memory", true
		} else if p.exit.Signal == "SIGKILL" && !p.exit.OOM {
			p.exit.Cause = "" // it had no chance to say anything
		}
	}
	p.log.Note("pid %d %s", p.PID(), p.exit)
}

// end returns when the stop command has run and the tree is gone.
func (p *Process) end(stopTimeout time.Duration) {
	if p.killing.Err() == nil {
		_ = p.Thaw()
	}
	commanded := make(chan struct{})
	go func() {
		defer close(commanded)
		p.runStopCommand(stopTimeout)
	}()
	select {
	case <-p.killing.Done():
	case <-commanded:
	}
	if p.killing.Err() == nil {
		grace := <-p.grace
		ctx, cancel := context.WithTimeout(p.killing, grace)
		defer cancel()
		_ = p.tree.signal(syscall.SIGTERM)
		if p.tree.wait(ctx) {
			return
		}
		if p.killing.Err() == nil {
			p.log.Note("still running %v after SIGTERM; killing it", grace)
		}
	}
	for !p.tree.kill(time.Now().Add(killTimeout)) {
		p.log.Note("processes %v survive SIGKILL: they are stuck in a driver, or belong to another user", p.PIDs())
	}
	<-commanded
}

func (p *Process) runStopCommand(timeout time.Duration) {
	if p.stopCommand == nil {
		return
	}
	ctx, cancel := stopContext(timeout)
	defer cancel()
	if err := p.runBeside(ctx, *p.stopCommand); err != nil && !errors.Is(err, errNoProcess) {
		p.log.Note("the stop command failed: %v", err)
	}
}

var errNoProcess = errors.New("the worker has no process for " + launch.PIDVar)

// runBeside runs a command that acts on the worker, with its output in the worker's log.
func (p *Process) runBeside(ctx context.Context, c command) error {
	if c.needsPID() {
		if !slices.Contains(p.PIDs(), p.PID()) {
			return errNoProcess // the number may be another process's by now
		}
		c.Args = slices.Clone(c.Args)
		for i, arg := range c.Args {
			c.Args[i] = strings.ReplaceAll(arg, launch.PIDVar, strconv.Itoa(p.PID()))
		}
	}
	out := &lineWriter{mask: masker(c.environ(), p.launch.Token), emit: p.log.add}
	defer out.Close()
	return c.run(ctx, out)
}
