package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	ollama "github.com/ollama/ollama/api"
	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
)

// ollamaSource is a model on the hub of offerToOllama, as Ollama's users write it.
const ollamaSource = "hf.co/acme/Tiny-GGUF:F32"

// offerToOllama starts a hub that has ollamaSource.
func (s *server) offerToOllama() *hubtest.Hub {
	h := hubtest.Start(s)
	h.Commit("acme/Tiny-GGUF", hubtest.Files{"tiny-F32.gguf": s.weights(gguftest.Spec{Layers: 1, Width: 32, Heads: 1, Context: 1024, LetterPairs: true, Script: gguftest.Script{Plain: summary}})})
	s.env = append(s.env, "HF_HUB_OFFLINE=0", "HF_ENDPOINT="+h.URL)
	return h
}

// serveWhatOllamaPulls starts a server that has an engine and no models.
func (s *server) serveWhatOllamaPulls() {
	s.offerToOllama()
	s.withEngineOnPath()
	s.serve(object{}, nil)
}

func (s *server) ollamaPulls(model string) (lines []ollama.ProgressResponse, err error) {
	err = s.ollama().Pull(s.Context(), &ollama.PullRequest{Model: model}, func(line ollama.ProgressResponse) error {
		lines = append(lines, line)
		return nil
	})
	return lines, err
}

func (s *server) ollamaLists() string {
	return fmt.Sprint(gjson.Get(s.get("/api/tags", nil).body, "models.#.name").Array())
}

func TestOllamaPullsCopiesAndDeletes(t *testing.T) {
	s := newServer(t)
	hub := s.offerToOllama()
	s.serve(s.models(script{}, nil, "a"), object{"pulled_models": "listed"})
	c := s.ollama()
	remove := func(model string) error { return c.Delete(t.Context(), &ollama.DeleteRequest{Model: model}) }
	copyAs := func(from, to string) error {
		_, err := c.Copy(t.Context(), &ollama.CopyRequest{Source: from, Destination: to})
		return err
	}

	lines, err := s.ollamaPulls(ollamaSource + "@batch")
	s.must(err)
	s.equal("first and last", lines[0].Status+", "+lines[len(lines)-1].Status, "pulling manifest, success")
	var download ollama.ProgressResponse
	for _, line := range lines {
		if line.Status == "pulling tiny-F32.gguf" {
			download = line
		}
	}
	if download.Total == 0 || download.Completed != download.Total || !strings.HasPrefix(download.Digest, "sha256:") {
		t.Errorf("no download came to its end: %+v", lines)
	}
	name := strings.TrimPrefix(lines[len(lines)-2].Status, "served as ")
	s.equal("listed", s.ollamaLists(), "[a:latest "+name+"]")
	s.equal("its size, with no engine installed", gjson.Get(s.get("/api/tags", nil).body, "models.1.size").Int(), download.Total)
	hub.Commit("acme/embed", hubtest.Files{"embed-F32.gguf": s.weights(gguftest.Spec{Kind: "embedding"})})
	_, err = s.ollamaPulls("acme/embed")
	s.must(err)
	s.contains(s.postOllama("show", `{"model":"embed"}`, nil).body, `"capabilities":["embedding"]`)
	s.must(remove("embed"))
	for _, spelling := range []string{name, strings.ToUpper(name), ollamaSource} {
		_, err := c.Show(t.Context(), &ollama.ShowRequest{Model: spelling})
		s.must(err)
		s.equal(spelling+" on OpenAI's routes", s.get("/v1/models/"+spelling, nil).status, http.StatusOK)
	}

	_, err = s.ollamaPulls("llama3.2")
	s.ollamaRefused(err, http.StatusNotFound, "llama3.2")
	for _, path := range []string{s.path("drayman.yaml"), "./drayman.yaml", ""} {
		_, err = s.ollamaPulls(path)
		s.ollamaRefused(err, http.StatusBadRequest)
	}
	hub.Close()
	for _, served := range []string{"A:latest", name, ollamaSource} {
		s.equal("without the hub, "+served, s.postOllama("pull", fmt.Sprintf(`{"name":%q,"stream":false}`, served), nil).body, `{"status":"success"}`+"\n")
	}

	s.must(copyAs(name, "Me/mine:v1"))
	s.must(copyAs("me/MINE:v1", "third:latest"))
	s.ollamaRefused(copyAs(name, "a"), http.StatusConflict)
	s.ollamaRefused(copyAs("absent", "b"), http.StatusNotFound, "model 'absent' not found")
	s.ollamaRefused(remove("a"), http.StatusConflict, "drayman.yaml")
	s.must(remove(strings.ToUpper(name)))
	s.equal("listed", s.ollamaLists(), "[Me/mine:v1 a:latest third:latest]")
	s.must(remove("me/mine:v1"))
	s.must(remove("third"))
	s.equal("listed", s.ollamaLists(), "[a:latest]")
	s.ollamaRefused(remove(name), http.StatusNotFound, "not found")
}

func TestOllamaPullEndsWithItsError(t *testing.T) {
	s := newServer(t)
	s.offerToOllama().Commit("acme/broken", hubtest.Files{"broken-F32.gguf": "GGUF, but no model"})
	s.serve(object{}, nil)
	lines, err := s.ollamaPulls("acme/broken")
	if err == nil || len(lines) == 0 {
		t.Fatalf("want progress and then an error, got %+v and %v", lines, err)
	}
	s.contains(err.Error(), "hf:acme/broken cannot be served")
	s.equal("listed", s.ollamaLists(), "[]")
}

func TestOllamaChangesTheDiskOnlyForAnAdmin(t *testing.T) {
	s := newServer(t)
	hub := s.offerToOllama()
	s.env, s.key = append(s.env, "BOSS=boss-secret"), "boss-secret"
	s.serve(s.models(script{}, nil, "a"), object{"keys": object{"boss": object{"env": "BOSS", "scope": "admin"}}, "trusted_networks": []string{"127.0.0.0/8"}})
	trusted := s.ollama() // it sends no key

	_, err := s.ollamaPulls(ollamaSource)
	s.ollamaRefused(err, http.StatusForbidden, "admin")
	_, err = s.ollamaPulls("a")
	s.must(err)
	requests, _ := hub.Traffic()
	s.equal("requests to the hub", requests, 0)

	s.contains(s.postOllama("pull", `{"model":"`+ollamaSource+`"}`, nil).body, "`pulled_models: listed`", `"success"`)
	s.equal("listed", s.ollamaLists(), "[a:latest]")
	_, err = trusted.Copy(t.Context(), &ollama.CopyRequest{Source: ollamaSource, Destination: "b"})
	s.ollamaRefused(err, http.StatusForbidden)
	s.ollamaRefused(trusted.Delete(t.Context(), &ollama.DeleteRequest{Model: ollamaSource}), http.StatusForbidden)
	s.equal("an admin's delete", s.request(http.MethodDelete, s.url+"/api/delete", []byte(`{"model":"`+ollamaSource+`"}`), nil).wait().status, http.StatusOK)
}

// ollamaProgram returns a function that runs the program that a variable names against the server, and requires it to succeed.
func (s *server) ollamaProgram(variable string) func(args ...string) string {
	program := os.Getenv(variable)
	if program == "" {
		s.Skipf("%s is not set; `make test-ollama` installs Ollama's clients", variable)
	}
	return func(args ...string) string {
		s.Helper()
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env = []string{"HOME=" + s.path("client"), "OLLAMA_HOST=" + s.url}
		var progress strings.Builder // kept apart, since it would come between the words of a reply
		cmd.Stderr = &progress
		out, err := cmd.Output()
		if err != nil {
			s.Fatalf("%v: %v\n%s%s", args, err, out, &progress)
		}
		return string(out) + progress.String()
	}
}

func TestOllamaClientCommandLine(t *testing.T) {
	s := newServer(t)
	cli := s.ollamaProgram("DRAYMAN_TEST_OLLAMA")
	s.serveWhatOllamaPulls()
	run := func(model string, more ...string) {
		s.Helper()
		s.contains(cli(append([]string{"run", model, "Hello"}, more...)...), summary)
	}

	s.contains(cli("pull", ollamaSource), "100%", "success")
	name := strings.Trim(s.ollamaLists(), "[]")
	s.contains(cli("list"), name)
	s.contains(cli("show", name), "llama", "F32", "completion")
	run(name, "--keepalive", "3h")
	s.contains(cli("ps"), name, "hours from now")
	cli("stop", name)
	s.equal("lines of ps", strings.Count(cli("ps"), "\n"), 1)
	cli("cp", name, "mine")
	s.contains(cli("rm", name, "mine"), "deleted '"+name+"'", "deleted 'mine'")
	s.equal("listed", s.ollamaLists(), "[]")

	run(ollamaSource) // which it has to pull first
	s.contains(cli("rm", ollamaSource), "deleted")
	s.equal("listed", s.ollamaLists(), "[]")
}

func TestOllamaClientPython(t *testing.T) {
	s := newServer(t)
	python := s.ollamaProgram("DRAYMAN_TEST_OLLAMA_PYTHON")
	s.serveWhatOllamaPulls()
	python("testdata/ollama_client.py", ollamaSource)
}
