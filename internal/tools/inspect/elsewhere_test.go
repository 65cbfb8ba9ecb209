package inspect

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
)

func TestAURLOfThisMachine(t *testing.T) {
	s := newSite(t)
	at := func(path string) *receipt.Receipt {
		return s.in.Planned(t.Context(), "m", &launch.Launch{URL: "http://127.0.0.1:" + s.port + path})
	}
	s.start(vllm...)
	r := at("/v1")
	s.equal("pid", r.Subject.PID, s.cmd.Process.Pid)
	s.holds(r, "weights/model.safetensors", "weights")
	s.equal("one model of a router", at("/upstream/a").Identity.State, receipt.Remote)
	s.start(vllm...)
	s.equal("drift of a restart", named(receipt.Diff(r, at(""))), "[]")
	s.start("proxy.py")
	s.equal("a listener that is no engine", at("").Identity.State, receipt.Remote)
}

func TestAURLOfAnotherMachine(t *testing.T) {
	far := func(version string, context int) *receipt.Receipt {
		engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			reply, ok := map[string]string{
				"/metrics": "vllm:num_requests_running 1\n", "/version": fmt.Sprintf(`{"version": %q}`, version),
				"/v1/models": fmt.Sprintf(`{"data": [{"root": "org/model", "max_model_len": %d}]}`, context),
			}[r.URL.Path]
			if !ok {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, reply)
		}))
		defer engine.Close()
		return Inspector{Hasher: &hasher}.Planned(t.Context(), "far", &launch.Launch{URL: engine.URL})
	}
	if got := fmt.Sprint(named(receipt.Diff(far("0.1", 512), far("0.2", 1024)))); got != "[context engine version files]" {
		t.Error(got)
	}
}

func TestAModelInAContainer(t *testing.T) {
	s := newSite(t)
	e := s.engine(nil)
	l := &launch.Launch{Engine: launch.Generic, Command: []string{"sudo", "docker", "run", "-p", launch.PortVar + ":80", "image"}, Env: map[string]string{"DOCKER_HOST": e.socket}}
	run := func() *receipt.Receipt { // as after `docker run -d`, the client has gone
		return s.in.Worker(t.Context(), "m", Worker{Launch: l, State: receipt.Running, Endpoint: launch.Endpoint{URL: "http://127.0.0.1:" + s.port}})
	}
	start := func(publish bool) {
		s.start(vllm...)
		e.set("State", object{"Status": "running", "Running": true, "Pid": s.cmd.Process.Pid})
		e.set("Path", "python3")
		e.set("Args", s.cmd.Args[1:])
		if port, _ := strconv.Atoi(s.port); publish {
			e.set("Ports", []object{{"PublicPort": port, "Type": "tcp"}})
		}
	}
	start(false)
	s.equal("with no way to find it", slices.Contains(named(receipt.Diff(run(), run())), receipt.AllFiles), true)
	start(true)
	r := run()
	s.holds(r, "weights/model.safetensors", "weights")
	s.equal("identity", []any{r.Subject.ContainerID, r.Identity.Health, r.Containment.Requested}, []any{containerID, "healthy", 1 << 30})
	start(true)
	s.equal("drift of a restart", named(receipt.Diff(r, run())), "[]")
	s.equal("before it runs", named(s.in.Check(t.Context(), r, l)), "[files]")
	e.set("Mounts", []object{})
	e.set("Ports", nil)
	l.Command = slices.Insert(l.Command, 3, "--name", "vllm")
	s.equal("drift, when found by its name", named(receipt.Diff(r, run())), "[--name mounts' hash]")
}
