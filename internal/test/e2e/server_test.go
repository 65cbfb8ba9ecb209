package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/cli"
	"drayman/internal/engine/worker"
	"drayman/internal/sys/host"
	"drayman/internal/test/testkit/browser"
	"drayman/internal/test/testkit/scripted"
)

// First arguments that make the test binary another program.
const (
	asDrayman = "as-drayman"
	asWorker  = "as-worker"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 40 * time.Second

var self string

func TestMain(m *testing.M) {
	worker.MaybeGuard()
	switch {
	case len(os.Args) > 1 && os.Args[1] == asDrayman:
		go endWithParent()
		os.Exit(cli.Main(os.Args[2:], os.Stdout, os.Stderr))
	case len(os.Args) > 1 && os.Args[1] == "engine": // as drayman starts its own workers
		os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
	case len(os.Args) > 1 && os.Args[1] == "serve": // as `drayman run` starts a background server
		go endWithTests()
		os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr))
	case len(os.Args) > 1 && os.Args[1] == asWorker:
		scripted.Main(os.Args[2:])
	}
	var err error
	self, err = os.Executable()
	if err != nil {
		panic(err)
	}
	// The tests mostly wait, so more can run at once than there are cores. -parallel still overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
	browser.Quit()
}

// endWithParent leaves no server behind a test binary that timed out or was killed.
func endWithParent() {
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

// testsVar has the process id of the test binary.
const testsVar = "E2E_TESTS_PID"

// endWithTests is endWithParent for a background server, which outlives its parent.
func endWithTests() {
	tests, _ := strconv.Atoi(os.Getenv(testsVar)) // nothing is alive with id 0
	for alive(tests) {
		time.Sleep(time.Second)
	}
	os.Exit(1)
}

type (
	object = map[string]any
	script = scripted.Script
)

// server is a drayman with folders of its own, on a machine that seems to have 64 GiB free and no GPU.
type server struct {
	*testing.T
	dir, journal string
	env          []string
	// key is sent with requests that have none of their own.
	key string
	// launcher is a command that prepares the process, and then becomes drayman.
	launcher []string

	url    string
	cmd    *exec.Cmd
	exited chan struct{}
	runs   int
}

func newServer(t *testing.T) *server {
	t.Parallel()
	s := &server{T: t, dir: t.TempDir()}
	s.journal = s.path("journal")
	s.write("host/proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 67108864 kB\n")
	s.env = []string{
		"PATH=" + s.path("bin") + ":" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH"), "HOME=" + s.path("home"),
		host.RootVar + "=" + s.path("host"), "CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1", "DRAYMAN_GITHUB_API=http://127.0.0.1:0", "GORACE=atexit_sleep_ms=0",
		fmt.Sprint(testsVar, "=", os.Getpid()),
	}
	if runtime.GOOS != "linux" {
		t.Skip("the machine's memory can be staged only on Linux")
	}
	return s
}

func (s *server) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *server) path(name string) string { return filepath.Join(s.dir, name) }

// write replaces a file in one step. It is executable, so that it can be a program.
func (s *server) write(name, text string) {
	s.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	s.must(os.WriteFile(s.path(name+".new"), []byte(text), 0o700))
	s.must(os.Rename(s.path(name+".new"), s.path(name)))
}

// read is empty for a file that does not exist yet.
func (s *server) read(name string) string {
	data, _ := os.ReadFile(s.path(name))
	return string(data)
}

func (s *server) workerCommand(sc script) []string {
	sc.Journal = s.journal
	return append([]string{self, asWorker, "--port=${PORT}"}, sc.Args()...)
}

// model configures a scripted worker of 6 GiB, unless more says otherwise. Under the usual budget of
// 10 GiB, only one such fits at a time.
func (s *server) model(sc script, more object) object {
	m := object{"cmd": s.workerCommand(sc), "memory": "6GiB"}
	maps.Copy(m, more)
	return m
}

// models configures a worker of each name from one script.
func (s *server) models(sc script, more object, names ...string) object {
	models := object{}
	for _, sc.Name = range names {
		models[sc.Name] = s.model(sc, more)
	}
	return models
}

func (s *server) configure(models, top object) {
	s.Helper()
	file := object{"listen": "127.0.0.1:0", "memory": "10GiB", "models": models}
	maps.Copy(file, top)
	text, err := json.MarshalIndent(file, "", " ")
	s.must(err)
	s.write("drayman.yaml", string(text))
}

func (s *server) serve(models, top object) {
	s.Helper()
	s.configure(models, top)
	s.start()
}

func (s *server) command(args ...string) *exec.Cmd {
	words := slices.Concat(s.launcher, []string{self, asDrayman}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// run runs a command of drayman to its end.
func (s *server) run(args ...string) (status int, output string) {
	s.Helper()
	var out bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &out
	s.must(cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // the status tells
	return cmd.ProcessState.ExitCode(), out.String()
}

// start runs `drayman serve` until the test ends.
func (s *server) start() {
	s.Helper()
	s.startWith("serve", "-v")
}

func (s *server) startWith(args ...string) {
	s.Helper()
	s.runs++
	logName := fmt.Sprint("log", s.runs)
	log, err := os.Create(s.path(logName))
	s.must(err)
	defer log.Close()
	cmd, exited := s.command(args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	s.must(cmd.Start())
	go func() { _ = cmd.Wait(); close(exited) }()
	s.cmd, s.exited = cmd, exited
	s.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have exited
		select {
		case <-exited:
		case <-time.After(patience):
			s.Error("drayman did not stop")
			_ = cmd.Process.Kill()
			<-exited
		}
		text := s.read(logName)
		if _, race, found := strings.Cut(text, "DATA RACE"); found {
			s.Errorf("drayman has a data race:%.4000s", race)
		} else if cmd.ProcessState.ExitCode() > 0 {
			s.Errorf("drayman ended with %v", cmd.ProcessState)
		}
		if s.Failed() {
			s.Log(text[max(0, len(text)-4000):])
		}
	})
	listening := regexp.MustCompile(`listening on (https?://[\d.:]+)`)
	s.until("drayman listens", func() bool {
		if !s.running() {
			s.Fatal("drayman exited at its start")
		}
		return listening.MatchString(s.log())
	})
	s.url = listening.FindStringSubmatch(s.log())[1]
}

func (s *server) log() string { return s.read(fmt.Sprint("log", s.runs)) }

func (s *server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

// stop signals drayman and waits for its end.
func (s *server) stop(signal syscall.Signal) {
	s.Helper()
	s.must(s.cmd.Process.Signal(signal))
	s.until("drayman has exited", func() bool { return !s.running() })
}

func (s *server) until(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (s *server) events() scripted.Events {
	s.Helper()
	events, err := scripted.ReadJournal(s.journal)
	s.must(err)
	return events
}

// await returns the events of a kind and a worker, once there are n.
func (s *server) await(kind, name string, n int) scripted.Events {
	s.Helper()
	events, err := scripted.Await(s.journal, kind, name, n, patience)
	s.must(err)
	return events.Of(kind, name)
}

func (s *server) release() {
	s.Helper()
	s.must(scripted.Release(s.journal))
}

// story is the journal's events of some kinds, as in "start a, exit a".
func (s *server) story(kinds ...string) string {
	var lines []string
	for _, e := range s.events() {
		if slices.Contains(kinds, e.Kind) {
			lines = append(lines, e.Kind+" "+e.Name)
		}
	}
	return cmp.Or(strings.Join(lines, ", "), "nothing")
}

// lives is the story of the workers' starts and exits.
func (s *server) lives() string { return s.story(scripted.Start, scripted.Exit) }

// turn is how many requests began before the first of this user.
func (s *server) turn(user string) int {
	return slices.IndexFunc(s.events().Of(scripted.Begin, ""), func(e scripted.Event) bool { return e.User == user })
}

func (s *server) equal(what string, got, want any) {
	s.Helper()
	if got != want {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (s *server) contains(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is missing from: %s", part, text)
		}
	}
}

// alive is false for a zombie too, which a container without an init keeps for ever.
func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !bytes.Contains(stat, []byte(") Z "))
}
