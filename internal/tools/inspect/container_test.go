package inspect

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"drayman/internal/core/receipt"
	"drayman/internal/tools/inspect/docker"
)

type object = map[string]any

var containerID = strings.Repeat("c0", 32)

// engine stands in for GET /containers/{id}/json, as the Engine API's specification has it.
type engine struct {
	*site
	api    docker.Client
	socket string
	mu     sync.Mutex
	record object
}

func (s *site) engine(state object) *engine {
	e := &engine{site: s, record: object{
		"Id": containerID, "Name": "/vllm", "Image": "sha256:" + strings.Repeat("a", 64), "State": state,
		"HostConfig": object{"Memory": 1 << 30, "MemorySwap": 1<<30 + 1},
		"Config": object{
			"Entrypoint": []string{"python3"}, "Cmd": []string{"vllm", "serve", "é", "--reasoning-parser", "glm45"}, "Env": []string{"HF_TOKEN=secret-token"},
			"Labels": object{"io.anvil-serving.patch.source-sha256": fmt.Sprintf("%x", sha256.Sum256([]byte("patched")))},
		},
		"Mounts": json.RawMessage(`[{"Type":"bind","Source":"/b","RW":false},{"Type":"bind","Source":"/a","RW":true}]`),
	}}
	dir, err := os.MkdirTemp("", "engine") // a socket's path has to be short
	s.must(err)
	s.Cleanup(func() { os.RemoveAll(dir) })
	listener, err := net.Listen("unix", filepath.Join(dir, "api.sock"))
	s.must(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: e}}
	server.Start()
	s.Cleanup(server.Close)
	e.socket = "unix://" + listener.Addr().String()
	e.api, err = docker.Connect(e.socket)
	s.must(err)
	return e
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.Method != http.MethodGet {
		e.Errorf("%s %s is not read-only", r.Method, r.URL)
	}
	if r.URL.Path == "/containers/json" {
		_ = json.NewEncoder(w).Encode([]object{{"Id": "other", "Ports": []object{{"PrivatePort": 80, "Type": "tcp"}}}, e.record})
		return
	}
	if r.URL.Path != "/containers/vllm/json" && r.URL.Path != "/containers/"+containerID+"/json" {
		http.Error(w, `{"message": "No such container"}`, http.StatusNotFound)
		return
	}
	_ = json.NewEncoder(w).Encode(e.record)
}

func (e *engine) set(key string, value any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record[key] = value
}

func (e *engine) inspect() *receipt.Receipt {
	e.Helper()
	found, err := e.in.Container(e.Context(), e.api, "vllm")
	e.must(err)
	return found.Receipt
}

func TestARunningContainer(t *testing.T) {
	s := newSite(t)
	if os.Geteuid() != 0 {
		t.Skip("only root can give a process a root of its own")
	}
	// The link leads to another file outside the root than within it.
	s.must(os.Symlink("/etc/passwd", s.path("template.jinja")))
	s.write("etc/passwd", "the container's own")
	s.env = []string{childVar + "=" + s.dir, "INSPECT_TEST_JAIL=1", "HOME=/home"}
	s.start("/venv/bin/vllm", "serve", "org/model", "--chat-template", "/template.jinja")
	state := func(started string) object {
		return object{"Status": "running", "Running": true, "Pid": s.cmd.Process.Pid, "StartedAt": started, "Health": object{"Status": "starting"}}
	}
	e := s.engine(state("2026-01-02T03:04:05.678Z"))
	if r := e.inspect(); len(r.Artifacts) != 1 || !strings.Contains(r.Artifacts[0].Unknown, "cannot be seen") {
		t.Errorf("a process that merely has the pid was taken for the container: %.200v", r.Artifacts)
	}

	e.set("Path", "python3")
	e.set("Args", s.cmd.Args[1:])
	r := e.inspect()
	s.holds(r, receipt.TemplateName, "the container's own")
	s.holds(r, "weights/model.safetensors", "weights")
	s.holds(r, "lib/libkernels.so", "kernels")
	s.equal("identity", []any{r.Subject.Name, r.Identity.Version, r.Identity.Health, r.Resources.Waiting, r.Unstable}, "[vllm 0.9.1 starting 5 ]")
	// The limit was asked for, and no cgroup holds it.
	if found := codes(r); found[0] != "not_contained" || !slices.Contains(found, "patch_applied") {
		t.Errorf("got %v", receipt.Findings(r))
	}

	e.set("Mounts", json.RawMessage(`[{"Type":"bind","Source":"/a","RW":true},{"Type":"bind","Source":"/b","RW":false}]`))
	s.equal("drift of reordered mounts", named(receipt.Diff(r, e.inspect())), "[]")
	e.set("Mounts", []object{})
	e.set("Image", strings.Repeat("b", 64))
	s.equal("drift", named(receipt.Diff(r, e.inspect())), "[mounts' hash image]")

	s.write("etc/passwd", "to be hashed")
	s.in.Hashing.Progress = during(func() { e.set("State", state("2026-01-02T04:00:00Z")) })
	s.equal("restart", e.inspect().Unstable, "the container stopped or restarted during the capture")
}

func TestAContainerThatWasKilled(t *testing.T) {
	s := newSite(t)
	e := s.engine(object{"Status": "exited", "OOMKilled": true, "ExitCode": 137, "StartedAt": "2026-01-02T03:04:05Z"})
	r := e.inspect()
	s.equal("findings", codes(r)[:2], "[oom_killed not_running]")
	s.equal("limits", []any{r.Containment.Requested, r.Containment.Limit, r.Launch.ReasoningParser}, "[1073741824 unknown (the container is not running) glm45]")
	// These texts are what Python's json.dumps writes.
	for text, got := range map[string]receipt.Fact[string]{
		`["python3"]`: r.Launch.Entrypoint,
		`["vllm", "serve", "\u00e9", "--reasoning-parser", "glm45"]`:                                    r.Launch.Command,
		`[{"RW": false, "Source": "/b", "Type": "bind"}, {"RW": true, "Source": "/a", "Type": "bind"}]`: r.Launch.Mounts,
	} {
		s.equal(text, got, fmt.Sprintf("%x", sha256.Sum256([]byte(text))))
	}
	if text, _ := json.Marshal(r); strings.Contains(string(text), "secret-token") {
		t.Error("the receipt has a secret")
	}
	for name, want := range map[string]string{"other": `no container "other"`, "../images": "not a container's name"} {
		if _, err := s.in.Container(t.Context(), e.api, name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}
