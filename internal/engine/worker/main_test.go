package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

// testTimeout is how long a test waits for what should take milliseconds.
const testTimeout = 30 * time.Second

// TestMain lets the test program play the other parts too.
func TestMain(m *testing.M) {
	MaybeGuard()
	switch role := append(os.Args, "")[1]; role {
	case "scripted":
		scripted.Main(os.Args[2:])
	case "setsid":
		_, _ = syscall.Setsid()
		panic(syscall.Exec(os.Args[2], os.Args[2:], os.Environ()))
	case "drayman":
		playDrayman(os.Args[2], os.Args[3], os.Args[4] == "frozen")
	}
	os.Exit(m.Run())
}

// playDrayman starts one worker, prints its pids and waits to be killed.
func playDrayman(stateDir, launchJSON string, freeze bool) {
	var l launch.Launch
	if err := json.Unmarshal([]byte(launchJSON), &l); err != nil {
		panic(err)
	}
	s, err := NewSupervisor(stateDir)
	if err != nil {
		panic(err)
	}
	p, err := s.Start(&l, nil)
	if err != nil {
		panic(err)
	}
	if err := p.WaitReady(p.stopping); err != nil {
		panic(err)
	}
	if freeze {
		if err := p.tree.signal(syscall.SIGSTOP); err != nil {
			panic(err)
		}
	}
	fmt.Println("up")
	time.Sleep(2 * testTimeout)
	os.Exit(1)
}

var self, _ = os.Executable()

func supervisor(t testing.TB) *Supervisor {
	t.Helper()
	s, err := NewSupervisor(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func scriptedLaunch(s scripted.Script) *launch.Launch {
	return &launch.Launch{Command: append([]string{self, "scripted", "--port", launch.PortVar}, s.Args()...), LoadTimeout: testTimeout}
}

// shellLaunch runs a script in which `serve` is a scripted worker, $SELF the test program and $DIR the working folder.
func shellLaunch(t testing.TB, script string) *launch.Launch {
	dir := t.TempDir()
	return &launch.Launch{
		Command: []string{"sh", "-c", `serve() { "$SELF" scripted --port "$P" "$@"; }; ` + script},
		Env:     map[string]string{"SELF": self, "P": launch.PortVar, "DIR": dir}, Dir: dir, LoadTimeout: testTimeout,
	}
}

func start(t testing.TB, s *Supervisor, l *launch.Launch) *Process {
	t.Helper()
	p, err := s.Start(l, NewLog())
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func startReady(t testing.TB, s *Supervisor, l *launch.Launch) *Process {
	t.Helper()
	p := start(t, s, l)
	if err := p.WaitReady(t.Context()); err != nil {
		t.Fatalf("%v\n%s", err, logText(p.log))
	}
	return p
}

func awaitDone(t testing.TB, p *Process) Exit {
	t.Helper()
	select {
	case <-p.Done():
	case <-time.After(testTimeout):
		t.Fatalf("the worker has not ended\n%s", logText(p.log))
	}
	return p.Exit()
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never happened: %s", what)
		}
	}
}

func wantReason(t testing.TB, err error, code reason.Code, parts ...string) {
	t.Helper()
	r, ok := errors.AsType[*reason.Error](err)
	if !ok || r.Code != code {
		t.Fatalf("got %#v, want the reason %s", err, code)
	}
	for _, part := range parts {
		if !strings.Contains(r.Message, part) {
			t.Errorf("%q lacks %q", r.Message, part)
		}
	}
}

func logText(l *Log) string {
	var b strings.Builder
	for _, line := range l.Tail(-1) {
		b.WriteString(line.Text + "\n")
	}
	return b.String()
}

func contents(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
