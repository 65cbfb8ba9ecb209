package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

const (
	traceHeader = "X-Drayman-Trace-Id"
	sentTrace   = "4bf92f3577b34da6a3ce929d0e0e4736"
	sentSpan    = "00f067aa0ba902b7"
)

func traced(a ask) ask {
	a.header = header{"Traceparent": "00-" + sentTrace + "-" + sentSpan + "-01"}
	return a
}

// hasTrace requires the caller's trace, in a span of drayman's.
func (s *server) hasTrace(e scripted.Event) {
	s.Helper()
	if !strings.HasPrefix(e.Trace, "00-"+sentTrace+"-") || strings.Contains(e.Trace, sentSpan) {
		s.Errorf("the worker got the traceparent %q", e.Trace)
	}
}

func TestOneTraceIDFromRequestToWorker(t *testing.T) {
	s := newServer(t)
	s.key = "a-secret-key"
	s.env = append(s.env, "KEY="+s.key)
	s.serve(s.models(script{}, nil, "a"), object{"log": object{"format": "JSON"}, "keys": object{"me": object{"env": "KEY", "scope": "admin"}}})
	held := s.send(traced(ask{model: "a", user: scripted.Held, stream: true}))
	s.hasTrace(s.await(scripted.Begin, "a", 1)[0])
	s.equal("in the status", s.status("requests.0.trace_id").Str, sentTrace)
	s.release()
	s.equal("in the reply", held.wait().header.Get(traceHeader), sentTrace)

	fresh := s.do(ask{model: "a", header: header{"Traceparent": "not one"}}).header.Get(traceHeader)
	s.equal("a new one reaches the worker", s.await(scripted.Begin, "a", 2)[1].Trace[3:35], fresh)
	s.do(traced(ask{model: "a", path: "/api/chat", fields: object{"messages": []object{{"role": "user", "content": "Hello"}}}}))
	s.hasTrace(s.await(scripted.Begin, "a", 3)[2])
	unknown := s.do(ask{model: "none"}).header.Get(traceHeader)
	s.stop(syscall.SIGTERM)

	lines := map[string][]string{}
	for line := range strings.Lines(s.log()) {
		if !gjson.Valid(line) || strings.Contains(line, "Hello") || strings.Contains(line, s.key) {
			t.Errorf("the log has %s", line)
		}
		id := gjson.Get(line, "trace_id").Str
		lines[id] = append(lines[id], gjson.Get(line, "msg").Str)
	}
	s.equal("lines of an answer", strings.Join(lines[fresh], ", "), "request admitted, request started, request")
	s.equal("lines of an unknown model", strings.Join(lines[unknown], ", "), "request failed")
}

func TestStoredWorkHasItsRequestsTrace(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a", "llm-summary"), nil)
	sent := traced(ask{}).header
	f, err := s.sdk().Files.New(t.Context(), openai.FileNewParams{File: strings.NewReader(batchLine(1, "") + batchLine(2, "")), Purpose: openai.FilePurposeBatch})
	s.must(err)
	made := s.post("/v1/batches", object{"input_file_id": f.ID, "endpoint": "/v1/chat/completions"}, sent)
	lines := s.await(scripted.Begin, "a", 2)
	s.equal("the batch shows it", strings.Contains(made.body+s.get("/v1/batches", nil).body, sentTrace), false)
	s.equal("the edge makes a job", s.post("/kb/tasks/doc.summarize", object{"text": "A text."}, sent).status, http.StatusAccepted)
	for _, e := range append(s.await(scripted.Begin, "llm-summary", 1), lines...) {
		s.hasTrace(e)
	}
}

func TestEdgeTaskHasItsRequestsTrace(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "llm-chat"), nil)
	s.answered(s.do(ask{model: "llm-chat"}), "llm-chat")
	s.equal("answered at once", s.post("/kb/tasks/kb.chat.complete", object{"prompt": "Hi"}, traced(ask{}).header).status, http.StatusOK)
	s.hasTrace(s.await(scripted.Begin, "llm-chat", 2)[1])
}

func TestOneLineForEachRequest(t *testing.T) {
	s := newServer(t)
	models := s.models(script{}, nil, "a")
	s.configure(models, object{"log": object{"requests": true}})
	s.startWith("serve")
	replies := []reply{s.do(ask{model: "a"}), s.do(ask{model: "none"}), s.get("/v1/nothing", nil)}
	s.configure(models, nil)
	s.until("the file is read again", regexpIn(s, "configuration reloaded"))
	quiet := s.do(ask{model: "a"})
	s.stop(syscall.SIGTERM)
	for _, r := range replies {
		s.equal("lines of "+r.String(), strings.Count(s.log(), r.header.Get(traceHeader)), 1)
	}
	s.equal("lines once it is off", strings.Count(s.log(), quiet.header.Get(traceHeader)), 0)
}

func TestDrainEndsAtItsLimitAndLeavesJobsResumable(t *testing.T) {
	s := newServer(t)
	models, top := s.models(script{}, object{"slots": 2}, "a"), object{"drain_limit": "off", "jobs": object{"attempts": 1}}
	s.serve(models, top)
	stream := s.hold("a")
	running := s.submit(traced(ask{model: "a@interactive", user: scripted.Held}))
	s.await(scripted.Begin, "a", 2)
	waiting := s.submit(ask{model: "a"})
	top["drain_limit"] = "300ms"
	s.configure(models, top)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("the file is read again", regexpIn(s, "configuration reloaded"))

	s.stop(syscall.SIGTERM)
	s.refused(stream.wait(), http.StatusOK, reason.ShuttingDown, "300ms", "drain_limit")
	s.equal("the stream ends cleanly", stream.wait().err, nil)
	s.equal("exit status", s.cmd.ProcessState.ExitCode(), 0)

	s.release()
	s.start()
	s.ended(running, "done") // with its one attempt
	s.ended(waiting, "done")
	begun := s.events().Of(scripted.Begin, "a")[2:]
	s.hasTrace(begun[slices.IndexFunc(begun, func(e scripted.Event) bool { return e.User == scripted.Held })])
}

func TestTheServiceManagerAndLoadBalancerAreTold(t *testing.T) {
	s := newServer(t)
	name := fmt.Sprint("@drayman-test-", os.Getpid())
	socket, err := net.ListenPacket("unixgram", name)
	s.must(err)
	defer socket.Close()
	var heard sync.Map
	go func() {
		for buf := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(buf)
			if err != nil {
				return
			}
			for line := range strings.Lines(string(buf[:n])) {
				heard.Store(strings.TrimSpace(line), true)
			}
		}
	}()
	told := func(lines ...string) {
		s.Helper()
		for _, line := range lines {
			s.until("the manager hears "+line, func() bool { _, ok := heard.LoadAndDelete(line); return ok })
		}
	}
	s.env = append(s.env, "NOTIFY_SOCKET="+name, "WATCHDOG_USEC=90000")
	s.serve(s.models(script{}, nil, "a"), object{"drain_limit": "10m"})
	told("READY=1", "STATUS=Serving 1 model at "+s.url, "WATCHDOG=1", "WATCHDOG=1")
	s.equal("readiness", s.get("/readyz", nil).status, http.StatusOK)
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	told("RELOADING=1", "READY=1")

	held := s.hold("a")
	environ, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", s.pid("a")))
	s.must(err)
	s.equal("the worker has the manager's variables", strings.Contains(string(environ), "NOTIFY_") || strings.Contains(string(environ), "WATCHDOG_"), false)

	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	told("STOPPING=1", "EXTEND_TIMEOUT_USEC=630000000")
	unready := s.get("/readyz", nil)
	s.equal("readiness", fmt.Sprint(unready.status, " ", gjson.Get(unready.body, "status")), "503 shutting_down")
	s.equal("liveness", s.get("/health", nil).status, http.StatusOK)
	s.counts("ready 0")
	s.release()
	s.answered(held.wait(), "a")
	s.until("drayman has exited", func() bool { return !s.running() })
}
