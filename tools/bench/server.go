package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

// The servers' names.
const (
	drayman   = "drayman"
	llamaSwap = "llama-swap"
	ollama    = "ollama"
	router    = "router"
	tuned     = "tuned" // llama-swap, with flags chosen by hand for the workload
	bare      = "bare"  // one llama-server with nothing in front of it
)

var (
	serverNames = []string{drayman, llamaSwap, ollama, router, tuned, bare}
	// peers are the other servers as users get them. Targets are set against these.
	peers = []string{llamaSwap, ollama, router}
)

const stopLimit = 5 * time.Second

var errLimit = errors.New("time limit")

// skip is why a server cannot take part in a case.
type skip string

func (s skip) Error() string { return string(s) }

// server is a running server, on loopback and with a folder of its own.
type server struct {
	result
	endpoint launch.Endpoint
	dir, log string
	limit    time.Duration
	loadLine *regexp.Regexp // what its log says once for each load

	// wrapper is a command that runs the server's own, to confine it.
	wrapper   []string
	readyPath string
	startup   float64 // milliseconds from starting the process until it was ready

	cmd    *exec.Cmd
	exited chan struct{}
}

// newServer gives a server its folder and address. The caller must stop it.
func (h *harness) newServer(name string) (*server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "bench")
	return &server{
		result: result{Server: name}, dir: dir, log: h.path("logs", strings.Join(strings.Fields(h.current+" "+h.part+" "+name), "-")+".log"), limit: h.limit,
		endpoint: launch.Endpoint{URL: fmt.Sprintf("http://127.0.0.1:%d", port)},
	}, err
}

// start runs the named server with a planned setup.
func (h *harness) start(ctx context.Context, name string, set setup) (*server, error) {
	s, err := h.newServer(name)
	if err != nil {
		return nil, err
	}
	starters := map[string]func(context.Context, *server, setup) error{
		drayman: h.startDrayman, llamaSwap: h.startLlamaSwap, ollama: h.startOllama, router: h.startRouter,
		tuned: h.startLlamaSwap, bare: h.startBare,
	}
	s.wrapper = set.wrapper
	if err := starters[name](ctx, s, set); err != nil {
		s.stop()
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return s, nil
}

// startAll starts those of the named servers that were asked for and can take part.
func (h *harness) startAll(ctx context.Context, set setup, names ...string) (servers []*server, err error) {
	for _, name := range names {
		if !slices.Contains(h.servers, name) {
			continue
		}
		s, err := h.start(ctx, name, set)
		if why, ok := errors.AsType[skip](err); ok {
			err = h.keepSkip(name, why)
		} else if err == nil {
			servers = append(servers, s)
		}
		if err != nil {
			stopAll(servers)
			return nil, err
		}
	}
	return servers, nil
}

// inTurn returns the servers in an order that moves on with each round, so that none always goes first.
func inTurn(servers []*server, round int) []*server {
	first := round % max(len(servers), 1)
	return slices.Concat(servers[first:], servers[:first])
}

func stopAll(servers []*server) {
	for _, s := range servers {
		s.stop()
	}
}

func freePort() (int, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer l.Close()
	return l.Addr().(*net.TCPAddr).Port, nil
}

func (s *server) address() string { return strings.TrimPrefix(s.endpoint.URL, "http://") }

// command keeps a program away from the user's own folders and settings.
func (s *server) command(words []string, env ...string) *exec.Cmd {
	words = slices.Concat(s.wrapper, words)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return slices.ContainsFunc([]string{"OLLAMA_", "LLAMA_", "XDG_", "HF_", "DRAYMAN_DATA_DIR=", "GOGC=", "GOMEMLIMIT="}, func(start string) bool {
			return strings.HasPrefix(v, start)
		})
	})
	cmd.Env = append(append(cmd.Env, "HOME="+s.dir), env...)
	return cmd
}

// spawn starts the process, and returns within a millisecond of its answering on the ready path.
func (s *server) spawn(ctx context.Context, cmd *exec.Cmd, ready string) error {
	log, err := os.Create(s.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.readyPath, s.exited = cmd, ready, make(chan struct{})
	go func() {
		defer close(s.exited)
		_ = cmd.Wait() // its log says why
	}()
	ctx, cancel := context.WithTimeout(ctx, s.limit)
	defer cancel()
	for {
		if _, err = s.send(ctx, http.MethodGet, ready, nil); err == nil {
			s.startup = bench.Ms(time.Since(began))
			return nil
		}
		select {
		case <-s.exited:
			return fmt.Errorf("it exited; see %s", s.log)
		case <-ctx.Done():
			return fmt.Errorf("it did not become ready (%w); see %s", err, s.log)
		case <-time.After(time.Millisecond):
		}
	}
}

// stop ends the server, and removes its folder.
func (s *server) stop() {
	s.halt()
	_ = os.RemoveAll(s.dir) // it is a temporary folder
}

// restart ends the server, and starts it again on the same folder.
func (s *server) restart(ctx context.Context) error {
	s.halt()
	if s.endpoint.Socket != "" {
		_ = os.Remove(s.endpoint.Socket) // if it stays, the server says that it cannot listen
	}
	cmd := exec.Command(s.cmd.Path, s.cmd.Args[1:]...)
	cmd.Env = s.cmd.Env
	return s.spawn(ctx, cmd, s.readyPath)
}

// halt ends the process.
func (s *server) halt() {
	client.For(s.endpoint).Close()
	if s.cmd == nil {
		return
	}
	_ = s.cmd.Process.Signal(syscall.SIGTERM) // it may have gone already
	select {
	case <-s.exited:
	case <-time.After(stopLimit):
		_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL)
		<-s.exited
	}
}

// send makes an untimed request.
func (s *server) send(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, errLimit)
	defer cancel()
	c := client.For(s.endpoint)
	req, err := c.NewRequest(ctx, method, path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s with %s: %s", s.Server, path, resp.Status, reply)
	}
	return reply, err
}

func (s *server) call(ctx context.Context, r bench.Request) bench.Sample {
	ctx, cancel := context.WithTimeoutCause(ctx, s.limit, errLimit)
	defer cancel()
	return bench.Call(ctx, s.endpoint, r)
}

// require fails if one of the calls did, for calls without which a case means nothing.
func (s *server) require(what string, samples ...bench.Sample) error {
	for _, got := range samples {
		if got.Error != "" {
			return fmt.Errorf("%s failed on %s: %s; see %s", what, s.Server, got.Error, s.log)
		}
	}
	return nil
}

// in names a model in a lower class. The peers have no classes.
func (s *server) in(class, model string) string {
	if s.Server == drayman {
		return model + "@" + class
	}
	return model
}

// loads counts the models that the server has loaded so far.
func (s *server) loads() (int, error) {
	if s.loadLine == nil {
		return 0, nil
	}
	log, err := os.ReadFile(s.log)
	return len(s.loadLine.FindAllIndex(log, -1)), err
}

// cpu returns the milliseconds of CPU time that the server and all its descendants have used, those that
// have ended included. It is zero on a system without /proc.
func (s *server) cpu() float64 {
	const tick = 10 // milliseconds
	processes, _ := procfs.AllProcs()
	children := map[int][]int{}
	used := map[int]float64{}
	for _, p := range processes {
		if stat, err := p.Stat(); err == nil { // it may have ended meanwhile
			children[stat.PPID] = append(children[stat.PPID], p.PID)
			used[p.PID] = tick * float64(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime)
		}
	}
	total := 0.0
	for tree := []int{s.cmd.Process.Pid}; len(tree) > 0; {
		total += used[tree[0]]
		tree = append(tree[1:], children[tree[0]]...)
	}
	return total
}

// version picks the version out of what a program says of itself.
func version(cmd *exec.Cmd) string {
	out, _ := cmd.CombinedOutput() // a program that cannot run fails when it is started
	found := regexp.MustCompile(`(?m)(?:^drayman|version:|version is) +(\S+(?: \(\w+\))?)`).FindSubmatch(out)
	if found == nil {
		return "unknown"
	}
	return string(found[1])
}
