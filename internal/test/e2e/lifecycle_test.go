package e2e

import (
	"net/http"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

func (s *server) awaitConfigError() string {
	s.Helper()
	s.until("the file is refused", func() bool { return s.status("server.config_error").Exists() })
	return s.status("server.config_error").Str
}

func TestConfigReload(t *testing.T) {
	s := newServer(t)
	version := func(b string) object {
		return object{"a": s.model(script{Name: "a"}, nil), "b": s.model(script{Name: b}, object{"memory": "1GiB", "hot": true})}
	}
	s.serve(version("b0"), nil)
	s.awaitState("b", "ready")
	a, pid := s.hold("a"), s.pid("a")
	for _, b := range []string{"b1", "b2", "b3", "b4", "b5"} {
		s.configure(version(b), nil)
		s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	}
	s.await(scripted.Ready, "b5", 1)
	s.write("drayman.yaml", "models:\n  a:\n    sorce: x.gguf\n")
	s.contains(s.awaitConfigError(), "drayman.yaml:3:5", `"source"`)

	s.answered(s.do(ask{model: "b"}), "b5")
	s.release()
	s.answered(a.wait(), "a")
	s.equal("pid of a", s.pid("a"), pid)
	s.until("only a and the last b are left", func() bool {
		var up []string
		for _, e := range s.events().Of(scripted.Start, "") {
			if alive(e.PID) {
				up = append(up, e.Name)
			}
		}
		return strings.Join(up, " ") == "a b5"
	})

	s.configure(object{"a": version("")["a"]}, nil)
	s.await(scripted.Exit, "b5", 1)
	s.until("the error is cleared", func() bool { return !s.status("server.config_error").Exists() })
	s.refused(s.do(ask{model: "b"}), http.StatusNotFound, reason.UnknownModel)
}

func TestReloadThatDropsTheKeysOfAWideAddress(t *testing.T) {
	s := newServer(t)
	s.key, s.env = "boss-secret", append(s.env, "BOSS=boss-secret")
	models := s.models(script{}, nil, "a")
	s.serve(models, object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}}})
	s.configure(models, object{"listen": "0.0.0.0:8090"}) // a reload never opens a port
	s.contains(s.awaitConfigError(), "keys")
	s.refused(s.do(ask{model: "a", header: bearer("wrong")}), http.StatusUnauthorized, reason.Unauthorized)
	s.chat("a")
}

func TestSIGHUPReloadsAnUnchangedFile(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	s.chat("a")
	before := strings.Count(s.log(), "configuration reloaded")
	s.must(s.cmd.Process.Signal(syscall.SIGHUP))
	s.until("it has reloaded", func() bool { return strings.Count(s.log(), "configuration reloaded") > before })
	s.chat("a")
	s.equal("lives", s.lives(), "start a")
}

func TestSIGTERMDrains(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	running, waiting := s.hold("a"), s.send(ask{model: "a"})
	s.awaitRequests(2)
	s.must(s.cmd.Process.Signal(syscall.SIGTERM))
	s.refused(waiting.wait(), http.StatusServiceUnavailable, reason.ShuttingDown)
	s.refused(s.do(ask{model: "a"}), http.StatusServiceUnavailable, reason.ShuttingDown)
	s.release()
	s.answered(running.wait(), "a")
	s.until("drayman has exited", func() bool { return !s.running() })
	s.equal("exit status", s.cmd.ProcessState.ExitCode(), 0)
	s.equal("story", s.story(scripted.End, scripted.Exit), "end a, exit a")
}

func TestASecondSignalStopsAtOnce(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	running, pid := s.hold("a"), s.pid("a")
	s.until("drayman has exited", func() bool {
		_ = s.cmd.Process.Signal(syscall.SIGTERM) // it may just have
		return !s.running()
	})
	s.equal("ended by the signal", s.cmd.ProcessState.ExitCode(), -1)
	s.equal("the stream shows that it broke", running.wait().err != nil, true)
	s.until("the worker has gone", func() bool { return !alive(pid) })
}

func TestSecondServerOnOneStateFolder(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	s.chat("a")
	status, output := s.run("serve")
	s.equal("exit status", status, 1)
	s.contains(output, "another drayman", "--state-dir")
	status, _ = s.run("ps")
	s.equal("the first still has its control socket", status, 0)
	s.chat("a")
	s.equal("lives", s.lives(), "start a")
}
