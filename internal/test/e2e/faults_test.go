package e2e

import (
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

// wrapped runs a worker as the child of a shell, after the shell's own commands.
func (s *server) wrapped(first string, sc script) []string {
	return append([]string{"sh", "-c", first + `; "$@"; exit`, "sh"}, s.workerCommand(sc)...)
}

func TestOrphans(t *testing.T) {
	s := newServer(t)
	// The same program, but not drayman's.
	bystander := exec.CommandContext(t.Context(), self, asWorker)
	s.must(bystander.Start())
	t.Cleanup(func() { _ = bystander.Wait() })

	s.serve(object{"a": object{"memory": "6GiB", "cmd": s.wrapped("true", script{Name: "a", IgnoreSIGTERM: true})}}, nil)
	s.chat("a")
	shell, child := s.pid("a"), s.await(scripted.Start, "a", 1)[0].PID
	s.equal("the worker is a grandchild", shell != child, true)
	s.stop(syscall.SIGKILL)
	s.until("the worker's tree has gone", func() bool { return !alive(shell) && !alive(child) })
	s.start()
	s.chat("a")
	s.equal("the bystander lives", alive(bystander.Process.Pid), true)
	s.stop(syscall.SIGKILL)
	second := s.await(scripted.Start, "a", 2)[1].PID
	s.until("the second worker has gone", func() bool { return !alive(second) })
}

func TestHealthyButStuck(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{HangFirstRun: true, IgnoreSIGTERM: true}, object{"stall_timeout": "2s"}, "a"), nil)
	s.refused(s.do(ask{model: "a"}), http.StatusGatewayTimeout, reason.WorkerStalled, "stall_timeout")
	s.chat("a")
	s.equal("the stuck worker lives", alive(s.await(scripted.Start, "a", 2)[0].PID), false)
}

func TestCrashLoop(t *testing.T) {
	s := newServer(t)
	const cause = "error: libcuda.so.1 is missing"
	s.serve(object{"a": s.model(script{Name: "a", ExitMessage: cause}, object{"memory": "1GiB"}), "b": s.model(script{Name: "b"}, nil)}, nil)
	s.refused(s.do(ask{model: "a"}), http.StatusBadGateway, reason.LoadFailed, cause)
	const polls = 12
	backedOff := false
	for range polls {
		r := s.do(ask{model: "a"})
		s.contains(r.message, cause)
		backedOff = backedOff || r.status == http.StatusServiceUnavailable && r.header.Get("Retry-After") != ""
		s.chat("b")
	}
	s.equal("told to come back later", backedOff, true)
	if loads := len(s.events().Of(scripted.Start, "a")); loads > polls/2 {
		t.Errorf("%d loads for %d requests", loads, polls)
	}
	s.equal("loads of b", len(s.events().Of(scripted.Start, "b")), 1)
}

func TestSlowLoadFailsForGood(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{FirstLoadDelay: time.Hour}, object{"load_timeout": "4s"}, "a"), nil)
	s.refused(s.do(ask{model: "a"}), http.StatusGatewayTimeout, reason.LoadTimeout, "load_timeout")
	s.chat("a")
}

func TestWorkerDiesMidStream(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{DieAfter: 6}, nil, "a"), nil)
	r := s.do(ask{model: "a", stream: true, fields: object{"max_tokens": 9}})
	s.brokeOff(r, "scripted crash")
	s.equal("text before the error", r.text, scripted.Text("a", 6))
	s.chat("a")
}

func TestURLModel(t *testing.T) {
	s := newServer(t)
	worker := scripted.New(script{Name: "far", Journal: s.journal})
	remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer far-secret" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		worker.ServeHTTP(w, r)
	}))
	t.Cleanup(remote.Close)
	s.env = append(s.env, "FAR=far-secret")
	s.serve(object{"far": object{"url": remote.URL + "/v1", "api_key_env": "FAR", "upstream_name": "theirs"}}, nil)
	first, second := s.hold("far"), s.send(ask{model: "far"})
	s.awaitRequests(2)
	s.release()
	s.answered(first.wait(), "far")
	s.answered(second.wait(), "far")
	s.equal("most at once", s.mostAtOnce(), 1)
	s.equal("name sent", s.await(scripted.Begin, "far", 1)[0].Model, "theirs")

	remote.Close()
	r := s.do(ask{model: "far"})
	s.equal("status without the server", r.status, http.StatusBadGateway)
	s.contains(r.message, "check that its server at "+strings.TrimPrefix(remote.URL, "http://"))
}

func TestStopCommand(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, object{"stop": []string{"sh", "-c", "echo stopped >> stops"}}, "a", "b"), nil)
	s.chat("a", "b")
	s.equal("after an eviction", s.read("stops"), "stopped\n")
	s.stop(syscall.SIGKILL)
	s.until("the guardian has run it", func() bool { return s.read("stops") == "stopped\nstopped\n" })
}
