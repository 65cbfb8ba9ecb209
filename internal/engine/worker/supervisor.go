// Package worker supervises worker processes: it starts them, waits until they are ready, freezes and stops them, and
// keeps their output.
//
// A worker is a tree of processes, and has ended only when all of them have. No worker outlives drayman. Each is
// recorded before it starts, and a helper process, the guardian, kills the recorded workers if drayman is killed. If
// the guardian was killed too, the next Supervisor does so from the records in the state folder. A process is
// signalled only on evidence that it belongs to a tree, never by its pid alone.
//
// A program that makes a Supervisor must call MaybeGuard first in main or TestMain. Everything here is safe for
// concurrent use.
package worker

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
)

// Supervisor owns the workers of one state folder.
type Supervisor struct {
	stateDir    string
	runDir      string // holds this run's records
	boot        string
	stopTimeout time.Duration
	guardian    *guardian
	ledger      *ledger
	spares      spares

	mu       sync.Mutex
	closed   bool
	serial   int
	ports    map[int]bool
	withheld []string
	running  map[*Process]bool
	starting sync.WaitGroup
}

// NewSupervisor ends what an earlier run left behind, and starts the guardian.
// The caller must hold the state folder's lock.
func NewSupervisor(stateDir string) (*Supervisor, error) {
	stateDir, err := filepath.Abs(stateDir)
	if err != nil {
		return nil, err
	}
	runs := filepath.Join(stateDir, "workers")
	earlier, _ := os.ReadDir(runs)
	for _, run := range earlier {
		if run.IsDir() {
			reclaim(filepath.Join(runs, run.Name()), nil)
		}
	}
	s := &Supervisor{
		stateDir: stateDir, runDir: filepath.Join(runs, rand.Text()), boot: bootID(), stopTimeout: stopTimeout,
		ports: map[int]bool{}, running: map[*Process]bool{}, ledger: newLedger(),
	}
	if err := os.MkdirAll(s.runDir, 0o700); err != nil && s.ledger.file == nil {
		return nil, fmt.Errorf("cannot keep track of workers: %w; check `state_dir`", err)
	}
	s.guardian, err = startGuardian(s.runDir, s.ledger.file)
	if err != nil {
		s.ledger.file.Close()
		return nil, fmt.Errorf("cannot start the process that guards against orphaned workers: %w", err)
	}
	s.spares = newSpares(s.runDir)
	return s, nil
}

// Withhold names the variables of drayman's own environment that later workers must not inherit.
// It replaces the earlier list.
func (s *Supervisor) Withhold(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.withheld = slices.Clone(names)
}

// Start starts a worker and returns without waiting for it to be ready. Its output goes to log, which may
// be nil. An error is a *reason.Error.
func (s *Supervisor) Start(l *launch.Launch, log *Log) (*Process, error) {
	if log == nil {
		log = NewLog()
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return nil, reason.New(reason.ShuttingDown, "drayman is shutting down")
	}
	s.starting.Add(1)
	defer s.starting.Done()
	s.serial++
	serial, withheld := s.serial, s.withheld
	s.mu.Unlock()

	p := newProcess(l, log)
	p.newCommand = func(args []string) *command {
		fill := strings.NewReplacer(launch.PortVar, strconv.Itoa(p.port), launch.SocketVar, p.endpoint.Socket, launch.KeyVar, p.endpoint.Token)
		return newCommand(&p.launch, args, fill, withheld)
	}
	if l.URL != "" {
		p.asleepMark = asleepMarkOf(s.stateDir, p.endpoint.URL)
	} else if err := s.spawn(p, serial); err != nil {
		s.release(p)
		log.Note("%v", err)
		return nil, reason.Of(err, reason.LoadFailed)
	}
	s.mu.Lock()
	s.running[p] = true
	s.mu.Unlock()
	go func() {
		p.supervise(s.stopTimeout)
		s.release(p)
		close(p.done)
	}()
	return p, nil
}

// spawn gives p an address and a record, and then starts its command.
func (s *Supervisor) spawn(p *Process, serial int) error {
	if len(p.launch.Command) == 0 {
		return fmt.Errorf("the model has neither a command nor a URL; set `cmd` or `url`")
	}
	if unset := launch.Unset(slices.AppendSeq(slices.Concat(p.launch.Command, p.launch.Stop), maps.Values(p.launch.Env))); unset != "" {
		return fmt.Errorf("${env.%s} is not set; export it before starting drayman", unset)
	}
	name := strconv.Itoa(serial)
	if err := s.address(p, name); err != nil {
		return err
	}
	if p.endpoint.Token == "" && uses(&p.launch, launch.KeyVar) {
		p.endpoint.Token = rand.Text()
	}
	p.tree = &tree{Mark: filepath.Base(s.runDir) + "." + name}
	start, stop := withContainerStop(p.launch.Command, p.launch.Stop, p.tree.Mark)
	run := p.newCommand(start)
	if len(stop) > 0 {
		p.stopCommand = p.newCommand(stop)
	}
	p.record.path = filepath.Join(s.runDir, name+".jsonl")
	p.planLimit()
	rec := record{
		Version: recordVersion, Boot: s.boot, Tree: p.tree, Socket: p.endpoint.Socket, Cgroup: p.cgroup.Dir, Stop: p.stopCommand.withoutSecrets(),
	}
	if p.stopCommand.needsPID() { // by the time that a record is read, the number may be another process's
		rec.Stop = nil
	}
	if err := s.record(p, rec); err != nil {
		return fmt.Errorf("cannot record the worker: %w; check the space and permissions of `state_dir`", err)
	}
	if err := p.exec(run); err != nil {
		return err
	}
	if err := s.record(p, rec); err != nil {
		// The first entry's mark is enough to find the worker, unless it clears its environment.
		p.log.Note("cannot record the worker's pid: %v", err)
	}
	return nil
}

// record keeps a worker's record for the guardian and on disk. Either copy is enough to start the worker.
func (s *Supervisor) record(p *Process, r record) error {
	whole := r
	if r.Stop != nil && s.ledger.inMemory {
		whole.Stop = p.stopCommand
	}
	inLedger := s.ledger.add(&p.slot, whole)
	if onDisk := p.record.add(r, s.spares); onDisk != nil && inLedger != nil {
		return onDisk
	}
	return nil
}

// address reserves the port and the socket that the launch asks for. Requests go to the socket if there is one.
func (s *Supervisor) address(p *Process, name string) (err error) {
	if p.launch.Address != "" && !strings.Contains(p.launch.Address, launch.PortVar) {
		p.endpoint.URL = p.launch.Address
		return checkAddressFree(p.launch.Address)
	}
	if uses(&p.launch, launch.PortVar) {
		p.port, err = s.reservePort()
		if err != nil {
			return fmt.Errorf("no free loopback port for the worker: %w", err)
		}
		base := cmp.Or(p.launch.Address, "http://127.0.0.1:"+launch.PortVar)
		p.endpoint.URL = strings.ReplaceAll(base, launch.PortVar, strconv.Itoa(p.port))
	}
	if uses(&p.launch, launch.SocketVar) {
		p.endpoint.Socket, err = NewSocketPath(s.stateDir, "worker-"+name)
		if err != nil {
			return err
		}
		_ = os.Remove(p.endpoint.Socket) // llama-server will not bind over a stale one
		p.endpoint.URL = "http://localhost"
		client.HoldSocket(p.endpoint.Socket)
	}
	if p.endpoint.URL == "" {
		return fmt.Errorf("nothing tells the worker where to listen; put %s or %s in `cmd` or `env`", launch.PortVar, launch.SocketVar)
	}
	return nil
}

// reservePort asks the kernel for a free port. One that a worker has yet to bind looks free too, so those are skipped.
func (s *Supervisor) reservePort() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var held []net.Listener // kept open so that the kernel offers another
	defer func() {
		for _, l := range held {
			l.Close()
		}
	}()
	for {
		l, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			return 0, err
		}
		held = append(held, l)
		if port := l.Addr().(*net.TCPAddr).Port; !s.ports[port] {
			s.ports[port] = true
			return port, nil
		}
	}
}

// release gives back what a worker that has ended, or never started, was given.
func (s *Supervisor) release(p *Process) {
	if !removeCgroup(p.cgroup.Dir) {
		p.log.Note("cannot remove the cgroup %s; the next start of drayman tries again", p.cgroup.Path)
	} else {
		p.record.discard(s.spares)
	}
	s.ledger.discard(p.slot)
	if p.endpoint.Socket != "" {
		client.ReleaseSocket(p.endpoint.Socket)
		_ = os.Remove(p.endpoint.Socket)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ports, p.port)
	delete(s.running, p)
}

// Close kills the workers that still run, and dismisses the guardian. It may be called again.
// A worker that cannot be killed keeps its record, for the next run.
func (s *Supervisor) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.starting.Wait()

	s.mu.Lock()
	var left []*Process
	for p := range s.running {
		p.Kill()
		left = append(left, p)
	}
	s.mu.Unlock()
	deadline := time.Now().Add(s.stopTimeout + killTimeout)
	for _, p := range left {
		select {
		case <-p.done:
		case <-time.After(time.Until(deadline)):
		}
	}
	s.guardian.dismiss()
	s.spares.remove()
	_ = os.Remove(s.runDir)
	s.ledger.file.Close()
	for _, folder := range socketFolders(s.stateDir) {
		if filepath.Base(folder) != "sockets" { // that one stays, since a full disk would have no room to make it again
			_ = os.Remove(folder) // fails while it holds a socket
		}
	}
}
