package worker

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
)

func health(p *Process, timeout time.Duration) int {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	c := client.For(p.Endpoint())
	defer c.Close()
	return probe(ctx, c, "/health").status
}

func TestServesAndStops(t *testing.T) {
	t.Parallel()
	for _, address := range [][]string{{"--port", launch.PortVar}, {"--socket", launch.SocketVar}} {
		s, journal := supervisor(t), filepath.Join(t.TempDir(), "journal")
		script := scripted.Script{LoadDelay: 30 * time.Millisecond, Journal: journal}
		p := startReady(t, s, &launch.Launch{Command: slices.Concat([]string{self, "scripted"}, address, script.Args())})
		if got := health(p, testTimeout); got != 200 || !slices.Equal(p.PIDs(), []int{p.PID()}) {
			t.Errorf("%v: health %d, pids %v", address, got, p.PIDs())
		}
		p.Stop(testTimeout)
		p.Stop(0)
		p.Kill()
		events, _ := scripted.ReadJournal(journal)
		if e := p.Exit(); !e.Stopped || e.Code != 0 || len(events.Of(scripted.Exit, "")) != 1 || len(p.PIDs()) > 0 {
			t.Errorf("%v: no graceful end: %+v, %v", address, e, events)
		}
		s.Close()
		if left, _ := filepath.Glob(filepath.Join(s.stateDir, "*", "*")); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
		_, err := s.Start(scriptedLaunch(script), nil)
		wantReason(t, err, reason.ShuttingDown)
	}
}

func TestStartErrorsNameTheNextStep(t *testing.T) {
	t.Parallel()
	s, dir := supervisor(t), t.TempDir()
	if err := os.WriteFile(dir+"/plain", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, l := range map[string]launch.Launch{
		"not on PATH":     {Command: []string{"no-such-server", launch.PortVar}},
		"does not exist":  {Command: []string{"./missing", launch.PortVar}, Dir: dir},
		"chmod +x":        {Command: []string{"./plain", launch.PortVar}, Dir: dir},
		"working folder":  {Command: []string{"sh", launch.PortVar}, Dir: dir + "/missing"},
		"put ${PORT} or ": {Command: []string{"sh"}},
		"`cmd` or `url`":  {},
	} {
		_, err := s.Start(&l, nil)
		wantReason(t, err, reason.LoadFailed, want)
	}
	if records, _ := filepath.Glob(s.runDir + "/*.jsonl"); len(records)+len(s.ports) > 0 {
		t.Errorf("failed starts keep records %v and ports %v", records, s.ports)
	}
}

func TestLoadFailures(t *testing.T) {
	t.Parallel()
	s := supervisor(t)
	for _, c := range []struct {
		script string
		code   reason.Code
		want   string
	}{
		{`serve --exit-message "no such voice"`, reason.LoadFailed, "status 1: no such voice"},
		{`serve --load-delay 20ms --exit-message "CUDA error: out of memory"`, reason.OutOfMemory, "CUDA error"},
		{`printf 'no newline' >&2; echo later; exit 3`, reason.LoadFailed, "status 3: no newline"},
		{`kill -9 $$`, reason.LoadFailed, "killed by SIGKILL"},
		{`sleep 60 &`, reason.LoadFailed, "must stay in the foreground"},
	} {
		p := start(t, s, shellLaunch(t, c.script))
		wantReason(t, p.WaitReady(t.Context()), c.code, c.want)
	}

	slow := scriptedLaunch(scripted.Script{LoadDelay: time.Hour})
	slow.LoadTimeout = 50 * time.Millisecond
	wantReason(t, start(t, s, slow).WaitReady(t.Context()), reason.LoadTimeout, "`load_timeout`", "50ms")

	slow.LoadTimeout = 0
	p := start(t, s, slow)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := p.WaitReady(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
	p.Kill()
	wantReason(t, p.WaitReady(t.Context()), reason.LoadFailed, "stopped before")
}

func TestKernelKillIsOutOfMemory(t *testing.T) {
	t.Parallel()
	p := startReady(t, supervisor(t), scriptedLaunch(scripted.Script{}))
	p.oomKills-- // as if the kernel's count had risen since the start
	if err := p.cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if e := awaitDone(t, p); !e.OOM || e.Signal != "SIGKILL" || e.Stopped {
		t.Errorf("got %+v", e)
	}
}

func TestStopKillsWhatIgnoresSIGTERM(t *testing.T) {
	t.Parallel()
	s := supervisor(t)
	p := startReady(t, s, shellLaunch(t, `serve --ignore-sigterm; true`))
	members := p.tree.scan()
	p.Stop(50 * time.Millisecond)
	if len(members) != 2 || slices.ContainsFunc(members, identity.alive) || !strings.Contains(logText(p.log), "after SIGTERM") {
		t.Errorf("members %v\n%s", members, logText(p.log))
	}

	p = startReady(t, s, scriptedLaunch(scripted.Script{IgnoreSIGTERM: true}))
	go p.Stop(time.Hour)
	<-p.stopping.Done()
	p.Kill()
	if e := awaitDone(t, p); e.Signal != "SIGKILL" || e.OOM {
		t.Errorf("got %+v", e)
	}
}

func TestFreeze(t *testing.T) {
	t.Parallel()
	l := shellLaunch(t, `serve --journal journal; true`)
	p := startReady(t, supervisor(t), l)
	if err := p.Freeze(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the server behind the wrapper stops answering", func() bool { return health(p, 100*time.Millisecond) == 0 })
	if err := p.Thaw(); err != nil || health(p, testTimeout) != 200 {
		t.Fatalf("no answer after a thaw: %v", err)
	}
	if err := p.Freeze(); err != nil {
		t.Fatal(err)
	}
	p.Stop(testTimeout)
	if events, _ := scripted.ReadJournal(l.Dir + "/journal"); len(events.Of(scripted.Exit, "")) != 1 {
		t.Errorf("a frozen worker did not get to handle SIGTERM: %v", events)
	}
	if p.Freeze() == nil {
		t.Error("froze a worker that has ended")
	}
}

func TestStopCommand(t *testing.T) {
	t.Parallel()
	s := supervisor(t)
	for name, end := range map[string]func(*Process){
		"stop":  func(p *Process) { p.Stop(testTimeout) },
		"kill":  (*Process).Kill,
		"crash": func(p *Process) { _ = p.cmd.Process.Kill() },
	} {
		l := shellLaunch(t, `serve`)
		l.Stop = []string{"sh", "-c", `echo ${PORT} >>"$DIR/stopped"; echo bye`}
		p := startReady(t, s, l)
		if err := p.Freeze(); !errors.Is(err, ErrCannotFreeze) {
			t.Errorf("Freeze: %v", err)
		}
		end(p)
		awaitDone(t, p)
		if got := contents(l.Dir + "/stopped"); got != strconv.Itoa(p.port) || !strings.Contains(logText(p.log), "bye\n") {
			t.Errorf("%s: the stop command wrote %q\n%s", name, got, logText(p.log))
		}
	}
}

func TestHangingStopCommandIsBounded(t *testing.T) {
	t.Parallel()
	s, l := supervisor(t), scriptedLaunch(scripted.Script{})
	s.stopTimeout, l.Stop = 50*time.Millisecond, []string{"sh", "-c", "sleep 600; true"}
	p := startReady(t, s, l)
	go p.Stop(testTimeout)
	awaitDone(t, p)
	if !strings.Contains(logText(p.log), "the stop command failed: still running") {
		t.Error(logText(p.log))
	}
}

func TestDetachedCommand(t *testing.T) {
	t.Parallel()
	l := shellLaunch(t, `serve --load-delay 50ms --journal journal >/dev/null 2>&1 &`)
	l.Stop = []string{"touch", "stopped"}
	p := startReady(t, supervisor(t), l)
	eventually(t, "the command exits", func() bool { return !p.tree.Leader.alive() })
	if health(p, testTimeout) != 200 || p.stopping.Err() != nil {
		t.Fatal("a detached server was taken for a dead one")
	}
	p.tree.kill(time.Now().Add(testTimeout))
	if e := awaitDone(t, p); !strings.Contains(e.Cause, "no longer listens") {
		t.Errorf("got %+v", e)
	}
	if _, err := os.Stat(l.Dir + "/stopped"); err != nil {
		t.Error(err)
	}
}

func TestEnvironment(t *testing.T) {
	for _, name := range []string{"AGENTS", "LLAMA_ARG_CTX_SIZE", "LLAMA_API_KEY", "KEPT"} {
		t.Setenv(name, "inherited")
	}
	s := supervisor(t)
	s.Withhold([]string{"AGENTS"})
	for engine, want := range map[string]string{launch.LlamaCpp: ",,,inherited,4", launch.Generic: ",inherited,visible,inherited,4"} {
		l := shellLaunch(t, `echo "$AGENTS,$LLAMA_ARG_CTX_SIZE,${LLAMA_API_KEY:+visible},$KEPT,$LLAMA_ARG_THREADS" >env; echo "$HF_TOKEN t0ken" >&2; exit 1`)
		l.Engine, l.Token, l.Env["LLAMA_ARG_THREADS"], l.Env["HF_TOKEN"] = engine, "t0ken", "4", "very-secret"
		p := start(t, s, l)
		if e := awaitDone(t, p); e.Cause != "*** ***" || strings.Contains(logText(p.log), "very-secret") {
			t.Errorf("secrets show: %+v\n%s", e, logText(p.log))
		}
		if got := contents(l.Dir + "/env"); got != want {
			t.Errorf("%s inherits %q, want %q", engine, got, want)
		}
	}
}

func TestCommandIsFoundOnTheModelsPath(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := errors.Join(os.Mkdir(dir+"/bin", 0o700), os.Symlink(self, dir+"/bin/my-server")); err != nil {
		t.Fatal(err)
	}
	l := scriptedLaunch(scripted.Script{})
	l.Command[0], l.Dir, l.Env = "my-server", dir, map[string]string{"PATH": "bin"}
	if p := startReady(t, supervisor(t), l); health(p, testTimeout) != 200 {
		t.Error("not serving")
	}
}

func TestPortsAreHandedOutOnce(t *testing.T) {
	t.Parallel()
	s, seen := supervisor(t), map[int]bool{}
	for range 500 { // enough for the kernel to repeat itself
		port, err := s.reservePort()
		if err != nil || seen[port] {
			t.Fatalf("port %d again, or %v", port, err)
		}
		seen[port] = true
	}
}

func TestURL(t *testing.T) {
	t.Parallel()
	s := supervisor(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/models" {
			w.WriteHeader(http.StatusNotFound)
		} else if r.Header.Get("Authorization") != "Bearer key" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	p := startReady(t, s, &launch.Launch{URL: server.URL + "/v1/", Token: "key", Ready: "/health"})
	if p.Endpoint().URL != server.URL || p.PID() != 0 || p.PIDs() != nil || !errors.Is(p.Freeze(), ErrCannotFreeze) {
		t.Errorf("endpoint %v, pid %d", p.Endpoint(), p.PID())
	}
	p.Stop(0)
	wantReason(t, start(t, s, &launch.Launch{URL: server.URL}).WaitReady(t.Context()), reason.LoadFailed, "401", "`api_key_env`")

	wrongPath := start(t, s, &launch.Launch{URL: server.URL, Token: "key", Ready: "/up"})
	down := start(t, s, &launch.Launch{URL: server.URL})
	wantReason(t, wrongPath.WaitReady(t.Context()), reason.LoadFailed, "GET /up answers 404", "`ready`")
	server.Close()
	wantReason(t, down.WaitReady(t.Context()), reason.LoadFailed, server.URL, "nothing listens")
}

func TestSocketPath(t *testing.T) {
	t.Parallel()
	deep, link := filepath.Join(t.TempDir(), strings.Repeat("deep/", 40)), filepath.Join(t.TempDir(), "link")
	if err := errors.Join(os.MkdirAll(deep, 0o755), os.Symlink(deep, link)); err != nil {
		t.Fatal(err)
	}
	path, err := SocketPath(deep, "control")
	if err != nil {
		t.Fatal(err)
	}
	folder := filepath.Dir(path)
	defer os.Remove(folder)
	again, _ := SocketPath(link, "control.sock")
	if info, err := os.Stat(folder); err != nil || info.Mode().Perm() != 0o700 || len(path) > 103 || again != path {
		t.Errorf("%s, then %s: %v, %v", path, again, info, err)
	}
	comma, err := os.MkdirTemp("/tmp", "a,b") // short enough to hold its sockets
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(comma)
	apart, err := SocketPath(comma, "control")
	defer os.Remove(filepath.Dir(apart))
	if err != nil || strings.Contains(apart, ",") {
		t.Errorf("llama-server would split %s (%v)", apart, err)
	}
	if _, err := SocketPath(deep, "../up"); err == nil {
		t.Error("a name with a folder was accepted")
	}
	if err := errors.Join(os.Remove(folder), os.Symlink(t.TempDir(), folder)); err != nil {
		t.Fatal(err)
	}
	if _, err := SocketPath(deep, "control"); err == nil || !strings.Contains(err.Error(), folder) {
		t.Errorf("a link in the folder's place gives %v", err)
	}
}

func llamaLaunch(t testing.TB, model string) *launch.Launch {
	return &launch.Launch{
		Engine: launch.LlamaCpp, LoadTimeout: 2 * testTimeout,
		Command: []string{testkit.LlamaServer(t), "-m", model, "--host", launch.SocketVar, "-c", "256", "-np", "1"},
	}
}

func TestLlamaServer(t *testing.T) {
	t.Parallel()
	s, model := supervisor(t), gguftest.Chat(t)
	p := startReady(t, s, llamaLaunch(t, model))
	if got := health(p, testTimeout); got != 200 {
		t.Errorf("health is %d", got)
	}
	p.Stop(testTimeout)
	if e := p.Exit(); !strings.Contains(logText(p.log), "loading model") || e.Signal == "SIGKILL" {
		t.Errorf("%+v\n%s", e, logText(p.log))
	}

	data, err := os.ReadFile(model)
	truncated := filepath.Join(t.TempDir(), "truncated.gguf")
	if err := errors.Join(err, os.WriteFile(truncated, data[:len(data)*3/4], 0o600)); err != nil {
		t.Fatal(err)
	}
	// On a busy machine llama-server may exit before it has printed its error.
	const cause = "not within the file bounds"
	for range 20 {
		if err = start(t, s, llamaLaunch(t, truncated)).WaitReady(t.Context()); err == nil || strings.Contains(err.Error(), cause) {
			break
		}
	}
	wantReason(t, err, reason.LoadFailed, cause)

	l := llamaLaunch(t, model)
	l.Command = append(l.Command, "--no-such-flag")
	wantReason(t, start(t, s, l).WaitReady(t.Context()), reason.LoadFailed, "--no-such-flag")
}

// BenchmarkCold reports what Start takes, and how long after the worker became ready WaitReady returns.
func BenchmarkCold(b *testing.B) {
	s, journal := supervisor(b), filepath.Join(b.TempDir(), "journal")
	var starts, notices, freezes []time.Duration
	for b.Loop() {
		began := time.Now()
		p := start(b, s, scriptedLaunch(scripted.Script{LoadDelay: 200 * time.Millisecond, Journal: journal}))
		starts = append(starts, time.Since(began))
		err := p.WaitReady(b.Context())
		noticed := time.Now()
		err = errors.Join(err, p.Freeze())
		freezes = append(freezes, time.Since(noticed))
		events, readErr := scripted.ReadJournal(journal)
		if err := errors.Join(err, readErr); err != nil {
			b.Fatal(err)
		}
		notices = append(notices, noticed.Sub(events[len(events)-1].Time))
		p.Stop(testTimeout)
	}
	for unit, times := range map[string][]time.Duration{"start-ms": starts, "notice-ms": notices, "freeze-ms": freezes} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
	}
}
