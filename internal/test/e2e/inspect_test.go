package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/core/receipt"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
)

// receipt saves what `drayman inspect --json` prints, and reads it back.
func (s *server) receipt(file string, args ...string) *receipt.Receipt {
	s.Helper()
	text, err := s.command(append([]string{"inspect", "--json"}, args...)...).Output()
	s.must(err)
	s.write(file, string(text))
	r, err := receipt.Read(s.path(file))
	s.must(err)
	return r
}

// drifts requires that a comparison names exactly these, one to a line, and fails if there are any.
func (s *server) drifts(what string, args []string, want ...string) {
	s.Helper()
	status, output := s.run(append([]string{"inspect"}, args...)...)
	_, listed, _ := strings.Cut(output, "DRIFT from")
	var drift []string
	for line := range strings.Lines(listed) {
		if strings.HasPrefix(line, "  ") && !strings.Contains(line, "not compared") {
			drift = append(drift, line)
		}
	}
	if status != min(len(want), 1)*3 || len(drift) != len(want) {
		s.Errorf("%s: want %q, and got status %d with:\n%s", what, want, status, output)
	}
	s.contains(strings.Join(drift, ""), want...)
}

func (s *server) reload(model string) {
	s.Helper()
	for _, verb := range []string{"unload", "load"} {
		if status, output := s.run(verb, model); status != 0 {
			s.Fatal(output)
		}
	}
}

// flip changes a file's last byte in place, and puts its modification time back.
func (s *server) flip(path string) {
	s.Helper()
	info, err := os.Stat(path)
	s.must(err)
	data, err := os.ReadFile(path)
	s.must(err)
	data[len(data)-1] ^= 1
	s.must(os.WriteFile(path, data, 0o600))
	s.must(os.Chtimes(path, time.Time{}, info.ModTime()))
}

// ownLibrary copies the small library of the engine that ran, and returns the copy. The installation stays as it is.
func (s *server) ownLibrary(r *receipt.Receipt, pid int) string {
	s.Helper()
	library, found := r.Artifact("lib/libggml.so")
	if !found {
		mapped, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		s.must(err)
		if bytes.Contains(mapped, []byte("/libggml.so")) {
			s.Fatal("the worker has loaded libggml.so, and its receipt does not list it")
		}
		s.Skip("this build of llama-server has ggml linked in")
	}
	data, err := os.ReadFile(library.Path)
	s.must(err)
	name := filepath.Join("lib", filepath.Base(library.Path))
	s.write(name, string(append(bytes.Clone(data), 0))) // the loader does not mind a byte at the end
	return s.path(name)
}

func TestInspectNamesWhatChangedInLlama(t *testing.T) {
	s := newServer(t)
	weights, against := gguftest.Chat(t), func(model string) []string { return []string{model, "--against", "good.json"} }
	s.write("chat.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")
	model := func(more string, env object) object {
		return s.llama(weights, object{"args": "--threads 1 --chat-template-file " + s.path("chat.jinja") + more, "env": env})
	}
	s.serve(object{"chat": model("", nil), "flag": model(" --temp 0.3", nil)}, nil)

	planned := s.receipt("planned.json", "chat")
	s.equal("state", planned.Identity.State, receipt.NotLoaded)
	s.equal("loads", strings.Count(s.log(), "loading"), 0)
	s.generate("chat")
	good := s.receipt("good.json", "chat")
	s.equal("health", good.Identity.Health.String(), "healthy")
	s.equal("vector instructions are known", good.Identity.Vector.Reason(), "")
	s.drifts("what ran against what would", []string{"--from", "good.json", "--against", "planned.json"})
	s.reload("chat")
	s.drifts("an unchanged restart", against("chat"))
	byPID := s.receipt("pid.json", "--pid", fmt.Sprint(s.pid("chat")), "--against", "good.json")
	s.equal("what it answers by its pid", fmt.Sprint(byPID.Identity.Health, " ", byPID.Resources.Running), "healthy 0")

	s.flip(weights)
	s.reload("chat")
	s.drifts("a weight", against("chat"), "weights/"+filepath.Base(weights)+" changed")
	s.flip(weights)

	s.write("chat.jinja", "{% for m in messages %}{{ m.content }} {% endfor %}")
	s.reload("chat")
	s.drifts("the template", against("chat"), "chat template changed")
	s.write("chat.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}")

	s.reload("flag")
	s.drifts("a flag", against("flag"), "flag --temp was added: 0.3")

	// The engine's own run path comes before LD_LIBRARY_PATH, and a preloaded library before both.
	s.configure(object{"library": model("", object{"LD_PRELOAD": s.ownLibrary(good, s.pid("flag"))})}, nil)
	s.until("the model is known", func() bool { return strings.Contains(s.log(), "configuration reloaded") })
	s.drifts("a library, before it runs", against("library"), "library libggml.so changed", "LD_PRELOAD was added")
	if _, scripted := good.Artifact(receipt.Launcher); scripted {
		return // the script's shell could not preload the library
	}
	s.reload("library")
	s.drifts("a library", against("library"), "library libggml.so changed", "LD_PRELOAD was added")
}

func TestInspectWithoutAServer(t *testing.T) {
	s := newServer(t)
	weights := gguftest.File(t, gguftest.Spec{Meta: gguf.Metadata{"tokenizer.chat_template": "{{ messages }}"}})
	s.write("inspect.yaml", "engines: {any: {markers: [[a, b]]}}")
	s.configure(object{"chat": s.llama(weights, nil)}, nil)
	r := s.receipt("good.json", "chat")
	if m := r.Markers.Value(); len(m.Start) != 1 || m.End[0] != m.Start[0]+1 {
		t.Errorf("the tokens of a and b are %v", r.Markers)
	}
	s.must(gguftest.Write(weights, gguftest.Spec{Meta: gguf.Metadata{"tokenizer.chat_template": "{{ messages }} "}}))
	s.drifts("the template in the weights", []string{"chat", "--against", "good.json"}, "chat template changed", "weights/")

	for line, want := range map[string]int{
		"": 2, "chat --pid 1": 2, "--pid 0": 2, "chat --against=": 2, "--from good.json --format xml": 2, "--from good.json --probe": 2,
		"chta": 1, "--from missing.json": 1, "--from drayman.yaml": 1, "--container c --socket " + s.path("none.sock"): 1,
		"--from good.json --format anvil": 0, "--from good.json --source good.json": 0, "chat --source good.json": 3,
	} {
		if status, output := s.run(append([]string{"inspect"}, strings.Fields(line)...)...); status != want {
			t.Errorf("inspect %s: got status %d, want %d: %s", line, status, want, output)
		}
	}
}

// thinker is a generated model that has the markers as tokens, and never stops thinking by itself.
func (s *server) thinker() (weights string, start int) {
	spec := gguftest.Spec{Vocabulary: 1000}
	plain, err := gguf.Open(gguftest.File(s, spec))
	s.must(err)
	var tokens []string
	var kinds []int32
	for i, token := range plain.Meta["tokenizer.ggml.tokens"].(gguf.List).Values {
		tokens, kinds = append(tokens, token.(string)), append(kinds, int32(plain.Meta["tokenizer.ggml.token_type"].(gguf.List).Values[i].(int64)))
	}
	const userDefined = 4
	start = len(tokens) - 2
	tokens[start], tokens[start+1], kinds[start], kinds[start+1] = "<think>", "</think>", userDefined, userDefined
	spec.Meta = gguf.Metadata{"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds, "tokenizer.chat_template": `{%- for m in messages -%}` +
		`{{ '<|im_start|>' + m.role + '\n' }}{%- if m.reasoning_content -%}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{%- endif -%}` +
		`{{ m.content + '<|im_end|>\n' }}{%- endfor -%}{%- if add_generation_prompt -%}{{ '<|im_start|>assistant\n<think>\n' }}{%- endif -%}`}
	return gguftest.File(s, spec), start
}

func TestInspectProbesLlama(t *testing.T) {
	s := newServer(t)
	weights, start := s.thinker()
	s.serve(object{"thinker": s.llama(weights, nil)}, nil)
	r := s.receipt("probed.json", "thinker", "--probe")
	s.equal("markers", fmt.Sprint(r.Markers.Value().Start, r.Markers.Value().End), fmt.Sprint([]int{start}, []int{start + 1}))
	s.equal("requests", r.InferenceRequests, 1)
	s.contains(s.read("probed.json"), `"verdict": "boundary_consistent_not_forced_provenance"`, `"thinking_tokens": 64`)
	status, output := s.run("inspect", "--pid", fmt.Sprint(s.pid("thinker")), "--probe")
	s.equal("status by its pid", status, 0)
	s.contains(output, "boundary_consistent_not_forced_provenance")
}

func TestInspectAsksLlamaForLongMarkers(t *testing.T) {
	s := newServer(t)
	s.write("inspect.yaml", "engines: {any: {markers: [[aa, bb]]}}")
	s.write("chat.jinja", "{% for m in messages %}{{ m.content }}{% endfor %}aa")
	s.serve(object{"chat": s.llama(gguftest.Chat(t), object{"args": "--chat-template-file " + s.path("chat.jinja")})}, nil)
	s.reload("chat")
	if m := s.receipt("r.json", "chat").Markers; len(m.Value().Start) < 2 || slices.Equal(m.Value().Start, m.Value().End) {
		t.Errorf("the tokens of aa and bb are %v", m)
	}
}

func TestReceiptsAreForAdmins(t *testing.T) {
	s := newServer(t)
	s.env = append(s.env, "USER_KEY=key-of-a-user", "ADMIN_KEY=key-of-an-admin")
	s.serve(s.models(script{}, nil, "a"), object{"keys": object{"user": object{"env": "USER_KEY"}, "admin": object{"env": "ADMIN_KEY", "scope": "admin"}}})
	for key, want := range map[string]int{"key-of-a-user": http.StatusForbidden, "key-of-an-admin": http.StatusOK} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+"/drayman/v1/models/a/receipt", nil)
		s.must(err)
		req.Header.Set("Authorization", "Bearer "+key)
		resp, err := http.DefaultClient.Do(req)
		s.must(err)
		resp.Body.Close()
		s.equal(key, resp.StatusCode, want)
	}
	s.equal("workers", s.lives(), "nothing")
}
