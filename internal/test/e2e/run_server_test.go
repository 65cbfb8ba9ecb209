package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit"
	"drayman/internal/test/testkit/scripted"
)

// stopAtEnd ends the server that `drayman run` leaves running.
func (s *server) stopAtEnd() {
	s.Cleanup(func() {
		if s.Failed() {
			s.Log(s.read("home/.local/state/drayman/server.log"))
		}
		s.succeeds("stop")
	})
}

// background finds the running server, sends later requests to it, and returns its process id.
func (s *server) background() int {
	s.Helper()
	server := gjson.Get(s.succeeds("ps", "--json"), "server")
	s.url = server.Get("url").Str
	return int(server.Get("pid").Int())
}

func TestRunInAnEmptyHome(t *testing.T) {
	s := newServer(t)
	s.publish(s.releases(), "b1", testkit.LlamaServer(t))
	path := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{Plain: "Hello to you."}})
	weights, err := os.ReadFile(path)
	s.must(err)
	hub := hubtest.Start(t)
	hub.Commit("org/Tiny-GGUF", hubtest.Files{"tiny-Q8_0.gguf": string(weights)})
	s.env = append(s.env, "HF_ENDPOINT="+hub.URL, "HF_HUB_OFFLINE=")
	s.stopAtEnd()

	status, _, stderr := s.pipe("", "run", "hf:org/absent", "Hello", "--listen", "127.0.0.1:0")
	s.equal("status for a wrong name", status, 1)
	s.contains(stderr, "org/absent")
	s.contains(s.succeeds("stop"), "No server is running")

	// Two at once share one download, one engine and one server.
	var notes [2]string
	var runs sync.WaitGroup
	for i := range notes {
		runs.Go(func() {
			status, stdout, stderr := s.pipe("", "run", "hf:org/Tiny-GGUF", "Hello", "--listen", "127.0.0.1:0")
			s.equal("result, with "+stderr, fmt.Sprint(status, " ", stdout), "0 Hello to you.\n")
			notes[i] = stderr
		})
	}
	runs.Wait()
	s.equal("notices", strings.Count(notes[0]+notes[1], "Started a server"), 1)
	_, downloads := hub.Traffic()
	s.equal("downloads", len(downloads), 1)

	s.contains(s.succeeds("list"), "tiny ")
	s.background()
	s.equal("through the API", s.do(ask{model: "tiny"}).text, "Hello to you.")
	s.contains(s.succeeds("rm", "tiny"), "tiny")
	s.equal("after rm", s.do(ask{model: "tiny"}).status, http.StatusNotFound)

	// The running server takes a local file too, and a class.
	_, stdout, _ := s.pipe("Hello", "run", path+"@batch", "--json")
	s.equal("from a file", gjson.Get(stdout, "text").Str, "Hello to you.")
	s.contains(gjson.Get(stdout, "model").Str, "@batch")
}

func TestRunsShareOneBackgroundServer(t *testing.T) {
	s := newServer(t)
	s.configure(s.models(script{}, nil, "a"), object{"keys": object{"only": object{"env": "ONLY_KEY"}}})
	s.stopAtEnd()
	status, output := s.run("run", "a", "hello")
	s.equal("without the key's variable", status, 1)
	s.contains(output, "the server did not start", "ONLY_KEY")

	// Each run inherits a pipe, which the server must not keep open.
	s.env = append(s.env, "ONLY_KEY=a-long-enough-secret")
	inherited, holder, err := os.Pipe()
	s.must(err)
	defer inherited.Close()
	outputs := make([]string, 4)
	var runs sync.WaitGroup
	for i := range outputs {
		runs.Go(func() {
			cmd := s.command("run", "a", "hello")
			cmd.ExtraFiles = []*os.File{holder}
			output, err := cmd.CombinedOutput()
			outputs[i] = string(output)
			s.equal("error", err, nil)
			s.contains(outputs[i], "a-0 a-1")
		})
	}
	runs.Wait()
	holder.Close()
	_, err = io.ReadAll(inherited)
	s.must(err)
	all := strings.Join(outputs, "")
	s.equal("notices", strings.Count(all, "Started a server"), 1)
	s.contains(all, s.path("home/.local/state/drayman/server.log"), "`drayman stop`")

	log := s.read("home/.local/state/drayman/server.log")
	s.equal("the log tells of a pull", strings.Contains(log, "the pulled models have changed"), false)

	pid := s.background()
	s.equal("the port without a key", s.do(ask{model: "a"}).status, http.StatusUnauthorized)
	s.env = append(s.env, "DRAYMAN_API_KEY=a-long-enough-secret")
	s.contains(s.succeeds("run", "a", "hello", "--server", s.url), "a-0 a-1")

	s.succeeds("stop", "a")
	s.equal("lives", s.lives(), "start a, exit a")
	s.equal("the server after `stop a`", s.background(), pid)
	s.contains(s.succeeds("stop"), "Stopped the server at "+s.url)
	s.until("the server has exited", func() bool { return !alive(pid) })
	s.contains(s.succeeds("stop"), "No server is running")
}

func TestServeReplacesAnIdleBackgroundServer(t *testing.T) {
	s := newServer(t)
	s.configure(s.models(script{}, nil, "a"), nil)
	s.stopAtEnd()
	s.succeeds("run", "a", "hello")
	pid := s.background()
	s.equal("stopping through the port", s.request(http.MethodPost, s.url+"/drayman/v1/stop", nil, nil).wait().status, http.StatusNotFound)

	held := s.hold("a")
	s.await(scripted.Begin, "a", 2)
	status, output := s.run("serve")
	s.equal("beside a busy one", status, 1)
	s.contains(output, "has 1 request", "`drayman stop`")
	s.release()
	s.answered(held.wait(), "a")

	s.start()
	s.contains(s.log(), "Stopped the idle background server")
	s.until("the background server has exited", func() bool { return !alive(pid) })
	status, output = s.run("serve")
	s.equal("beside a foreground one", status, 1)
	s.contains(output, "another drayman is serving")
	s.chat("a")
}

func TestRunWithAChosenPortThatIsTaken(t *testing.T) {
	s := newServer(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	defer taken.Close()
	s.configure(s.models(script{}, nil, "a"), object{"listen": taken.Addr().String()})
	s.stopAtEnd()
	status, output := s.run("run", "a", "hello")
	s.equal("status", status, 1)
	s.contains(output, taken.Addr().String()+" is taken", "--listen")
	s.contains(s.succeeds("run", "a", "hello", "--listen", "127.0.0.1:0"), "a-0")
}
