package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit"
)

const storedPath = "/drayman/v1/models"

// withHub gives the server a llama-server, and a hub on which each repository has one small chat model.
func (s *server) withHub(repos ...string) *hubtest.Hub {
	weights, err := os.ReadFile(gguftest.Chat(s.T))
	s.must(err)
	hub := hubtest.Start(s.T)
	for _, repo := range repos {
		hub.Commit(repo, hubtest.Files{"model-Q8_0.gguf": string(weights)})
	}
	s.withEngineOnPath()
	s.env = append(s.env, "HF_HUB_OFFLINE=", "HF_ENDPOINT="+hub.URL)
	return hub
}

// withEngineOnPath gives the tests' llama-server to the models that name no engine. It is recorded as the user's own
// choice, or drayman would download a faster one in place of an old build.
func (s *server) withEngineOnPath() {
	s.write("bin/llama-server", fmt.Sprintf("#!/bin/sh\nexec %q \"$@\"\n", testkit.LlamaServer(s.T)))
	s.write("home/.local/share/drayman/engines/llama.cpp/chosen.json", `{"format": 1, "folder": "PATH"}`)
}

// exits requires a command's status, and parts of its output.
func (s *server) exits(want int, command string, parts ...string) string {
	s.Helper()
	status, output := s.run(strings.Fields(command)...)
	if status != want {
		s.Fatalf("%s: status %d, want %d: %s", command, status, want, output)
	}
	s.contains(output, parts...)
	return output
}

func (s *server) sendJSON(method, path string, body object, h header) reply {
	text, err := json.Marshal(body)
	s.must(err)
	return s.request(method, s.url+path, text, h).wait()
}

func (s *server) listedModels() string {
	return gjson.Get(s.get("/v1/models", nil).body, "data.#.id").Raw
}

func (s *server) weightsOnDisk() int {
	files, _ := filepath.Glob(s.path("home/.local/share/drayman/models/hf/*/*/*/*.gguf"))
	return len(files)
}

func TestPulledModelsAreServedAtOnceAndRemoved(t *testing.T) {
	s := newServer(t)
	hub := s.withHub("Org/First-GGUF", "Org/Second-GGUF")
	s.startWith("serve", "--listen", "127.0.0.1:0")
	s.equal("models", s.listedModels(), `[]`)

	s.exits(0, "pull hf:Org/First-GGUF")
	s.equal("models after the command", s.listedModels(), `["first"]`)
	for _, name := range []string{"first", "FIRST:latest", "hf.co/org/first-gguf", "Org/First-GGUF@batch"} {
		s.generate(name)
	}
	s.exits(0, "list", "just now")

	lines := strings.Split(strings.TrimSpace(s.sendJSON(http.MethodPost, storedPath+"/pull", object{"model": "hf.co/Org/Second-GGUF"}, nil).body), "\n")
	s.contains(lines[0], `"progress"`, "model-Q8_0.gguf")
	s.equal("the pulled name", gjson.Get(lines[len(lines)-1], "model.name").Str, "second")
	hub.Traffic() // counts from here
	s.contains(s.sendJSON(http.MethodPost, storedPath+"/pull", object{"model": "Second"}, nil).body, `"name":"second"`)
	after, _ := hub.Traffic()
	s.equal("requests to the hub for a model that is there", after, 0)
	for _, path := range []string{gguftest.Chat(t), "./drayman.yaml", "../x/y", "~/x.gguf", "file:///x/y.gguf", "a/b/c"} {
		s.refused(s.sendJSON(http.MethodPost, storedPath+"/pull", object{"model": path}, nil), http.StatusBadRequest, reason.BadRequest)
	}

	s.sendJSON(http.MethodPost, storedPath+"/first/copy", object{"name": "team/Mine:v1"}, nil)
	s.equal("models after the copy", s.listedModels(), `["first","second","team/Mine:v1"]`)
	s.refused(s.sendJSON(http.MethodPost, storedPath+"/first/copy", object{"name": "SECOND"}, nil), http.StatusConflict, reason.Conflict)
	s.exits(0, "rm first", "stays under another name")
	s.generate("team/mine:V1")
	worker := s.pid("team/Mine:v1")
	s.exits(0, "rm team/mine:v1")
	s.equal("its worker lives", alive(worker), false)
	s.equal("models after the removal", s.listedModels(), `["second"]`)
	s.equal("weights", s.weightsOnDisk(), 1)
}

func TestAFileThatNamesModelsListsNoPulledOnes(t *testing.T) {
	s := newServer(t)
	s.withHub("org/extra", "org/a")
	s.exits(0, "pull hf:org/extra hf:org/a")
	own := s.models(script{}, nil, "a")
	s.serve(own, nil)
	s.equal("models", s.listedModels(), `["a"]`)
	s.equal("status", s.status("models.#.name").Raw, `["a"]`)
	for _, path := range []string{"/api/tags", "/metrics", "/models"} {
		s.equal(path+" names it", strings.Contains(s.get(path, nil).body, "extra"), false)
	}
	s.answered(s.do(ask{}), "a") // it is still the only model, and the pulled one has not taken its name
	s.generate("extra")
	s.equal("status of an edge call", s.sendJSON(http.MethodPost, "/infer/EXTRA", object{"inputs": object{"prompt": "Hi"}, "max_output_tokens": 2}, nil).status, http.StatusOK)

	s.configure(own, object{"pulled_models": "listed"})
	s.until("they are listed", func() bool { return s.listedModels() == `["a","a-2","extra"]` })
	s.configure(own, object{"pulled_models": "off"})
	s.until("they are gone", func() bool { return s.listedModels() == `["a"]` })
	s.refused(s.do(ask{model: "extra"}), http.StatusNotFound, reason.UnknownModel)
	s.exits(0, "rm extra a-2")
}

func TestRemovalSparesWhatAnotherServerNeeds(t *testing.T) {
	s := newServer(t)
	s.withHub("org/queued", "org/named", "org/idle")
	s.exits(0, "pull hf:org/queued hf:org/named hf:org/idle")
	models := s.models(script{}, object{"memory": "10GiB"}, "hog")
	models["theirs"] = object{"source": "hf:org/named"}
	s.configure(models, object{"state_dir": "other", "drain_limit": "100ms"})
	s.must(os.Rename(s.path("drayman.yaml"), s.path("other.yaml"))) // so that the commands below know nothing of this server
	s.startWith("serve", "-f", "other.yaml")
	held := s.hold("hog")
	s.submit(ask{model: "queued"})

	s.exits(1, "rm named", `"theirs"`, s.path("other"))
	s.exits(1, "rm queued", "1 unfinished job")
	s.exits(0, "rm idle")
	s.refused(s.do(ask{model: "idle"}), http.StatusNotFound, reason.UnknownModel)

	s.stop(syscall.SIGKILL)
	held.leave()
	s.exits(1, "rm queued", "1 unfinished job", "stopped server")
	s.equal("weights", s.weightsOnDisk(), 2)
	s.exits(0, "rm named")
}

func TestAnUnlistedPulledModelTakesNoOtherNodesName(t *testing.T) {
	nodes := newNodes(t, "front", "back")
	front, back := nodes[0], nodes[1]
	front.withHub("org/far")
	front.exits(0, "pull hf:org/far")
	front.join(front.models(script{}, nil, "near"), nil)
	back.join(back.hot("far"), nil)
	front.until("it lists the other node's model", func() bool { return front.listedModels() == `["far","near"]` })
	back.served(front.do(ask{model: "FAR"}), "far")
	front.exits(0, "show far-2", "hf:org/far")
}
