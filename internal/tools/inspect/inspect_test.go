package inspect

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/receipt"
	"drayman/internal/text/progress"
)

var vllm = []string{
	"venv/bin/vllm", "serve", "org/model", "--reasoning_parser=glm45", "--chat-template", "chat.jinja", "--max-model-len", "4096",
	"--speculative-config", `{"method": "mtp", "num_speculative_tokens": 3}`, "--api-key", "secret-one", "secret-two",
}

func TestAPythonEngine(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	r := s.inspect()
	id, l := r.Identity, r.Launch
	s.equal("identity", []any{id.Engine, id.Version, id.Revision, id.State, id.Health}, "[vllm 0.9.1 "+revision+" running healthy]")
	s.equal("settings", []any{l.ReasoningParser, l.SpeculativeMethod, l.SpeculativeTokens}, "[glm45 mtp 3]")
	s.equal("entrypoint", l.Entrypoint, fmt.Sprintf("%x", sha256.Sum256([]byte(`["python3"]`))))
	s.equal("markers", []any{r.Markers.Value().Start, r.Markers.Value().End}, "[[7] [8]]")
	s.equal("requests", []any{r.Resources.Running, r.Resources.Waiting}, "[3 5]")
	s.equal("asked", s.read("asked"), "GET /health\nGET /metrics\n")
	for name, text := range map[string]string{
		"vllm/v1/sampler.py": "patched", "weights/model.safetensors": "weights", "config/config.json": "{}",
		"lib/libkernels.so": "kernels", "launcher/vllm": "#!python3", receipt.TemplateName: "{{ messages }}</think>",
	} {
		s.holds(r, name, text)
	}
	text, err := json.Marshal([]any{r, r.Anvil(), receipt.Findings(r)})
	s.must(err)
	for _, unwanted := range []string{"secret-", "value-of-a-variable", ".pyc", "README"} {
		if strings.Contains(string(text), unwanted) {
			t.Errorf("%q is in the receipt", unwanted)
		}
	}

	s.start(append(vllm[:len(vllm)-2:len(vllm)-2], "another-key")...)
	s.equal("drift of a restart on another port, with another key", named(receipt.Diff(r, s.inspect())), "[]")
	s.write(packaged+"vllm/v1/sampler.py", "PATCHED")
	s.env = append(s.env, "VLLM_USE_V2=other")
	s.start(append(slices.Clone(vllm), "--enforce-eager")...)
	s.equal("drift", named(receipt.Diff(r, s.inspect())), "[vllm/v1/sampler.py --enforce-eager VLLM_USE_V2]")
}

func TestMarkersOfSeveralTokens(t *testing.T) {
	s := newSite(t)
	s.write(model+"snapshots/"+revision+"/tokenizer_config.json", `{"chat_template": "{{ x }}[THINK]"}`)
	s.start("venv/bin/vllm", "serve", "org/model")
	r := s.inspect()
	s.holds(r, receipt.TemplateName, "{{ x }}[THINK]")
	s.equal("the pair that the template uses", []any{r.Markers.Value().Start, r.Markers.Value().End}, [][]rune{[]rune("[THINK]"), []rune("[/THINK]")})

	s.must(s.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(s.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	s.must(err)
	frozen := s.inspect()
	s.equal("while it is frozen", []any{frozen.Markers.Reason() != "", named(receipt.Diff(r, frozen))}, "[true []]")
}

func TestAHelperOfAnEngineIsNoPass(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	c := s.in.begin(receipt.Subject{})
	c.noteParent(process{parent: s.cmd.Process.Pid})
	if f := c.first(receipt.Weights); f == nil || !strings.Contains(f.Unknown, fmt.Sprint("--pid ", s.cmd.Process.Pid)) {
		t.Errorf("got %+v", f)
	}
}

func TestNamesThatAreNoFiles(t *testing.T) {
	s := newSite(t)
	s.start("venv/bin/vllm", "serve", "org/absent", "--chat-template", "https://me:hunter2@host/t.jinja", "--lora-modules", "https://host/a?token=hunter2")
	r := s.inspect()
	if text, _ := json.Marshal(r); strings.Contains(string(text), "hunter2") || slices.Contains(codes(r), "file_deleted") {
		t.Errorf("got %v in %s", codes(r), text)
	}
}

func TestSGLangIsNotAskedForItsHealth(t *testing.T) {
	s := newSite(t)
	s.start("-m", "sglang.launch_server", "--model", "org/model", "--reasoning-parser", "qwen3", "--speculative-algorithm", "EAGLE", "--speculative-num-draft-tokens=4")
	r := s.inspect()
	s.equal("settings", []any{r.Identity.Engine, r.Launch.ReasoningParser, r.Launch.SpeculativeMethod, r.Launch.SpeculativeTokens, r.Resources.Running}, "[sglang qwen3 EAGLE 4 4]")
	s.equal("asked", s.read("asked"), "GET /metrics\n")
	s.holds(r, "weights/model.safetensors", "weights")
}

func TestAStoppedProcessIsAskedNothing(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	s.must(s.cmd.Process.Signal(syscall.SIGSTOP))
	_, err := syscall.Wait4(s.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	s.must(err)
	r := s.inspect()
	s.equal("state", []any{r.Identity.State, r.Identity.Health.Reason()}, "[frozen it is frozen]")
	s.holds(r, "weights/model.safetensors", "weights")
}

func TestALlamaThatSleepsIsNotWoken(t *testing.T) {
	var asked []string
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked = append(asked, r.URL.Path)
		fmt.Fprint(w, `{"chat_template": "{{ x }}", "is_sleeping": true, "build_info": "b1-abc"}`)
	}))
	r := Inspector{Hasher: &hasher}.Planned(t.Context(), "far", &launch.Launch{URL: engine.URL + "/v1"})
	engine.Close()
	if got := fmt.Sprint(asked, r.Identity.Version, r.Resources.Running); got != "[/props /health /props] b1-abc unknown (it sleeps, and asking would wake it)" {
		t.Error(got)
	}
	if !slices.Contains(named(receipt.Diff(r, r)), receipt.AllFiles) {
		t.Error("a server whose files cannot be read passes a comparison")
	}
}

func TestFilesThatChangeAfterTheStart(t *testing.T) {
	s := newSite(t)
	s.must(os.Symlink("chat.jinja", s.path("current.yaml")))
	s.start(append(slices.Clone(vllm), "--config", "current.yaml")...)
	time.Sleep(5 * tick) // the start is known only so well
	s.must(os.Remove(s.path("current.yaml")))
	s.must(os.Symlink("venv/bin/vllm", s.path("current.yaml")))
	s.write("chat.jinja", "another")
	s.write(packaged+"vllm/v1/sampler.py", "PATCHED")
	s.must(os.Chtimes(s.path(packaged+"vllm/v1/sampler.py"), time.Time{}, time.Now().Add(-time.Hour)))
	s.must(os.Remove(s.path("lib/libkernels.so.1")))
	s.write("lib/libkernels.so.1", "upgraded")
	r := s.inspect()
	for name, want := range map[string]string{
		receipt.TemplateName: receipt.Modified, "vllm/v1/sampler.py": receipt.Touched, "lib/libkernels.so": receipt.Deleted, "tokenizer.json": "",
		"config/current.yaml": receipt.Modified,
	} {
		a, _ := r.Artifact(name)
		s.equal(name, a.SinceStart, want)
	}
	// It is the library in memory, or else unknown: never the new one.
	if a, _ := r.Artifact("lib/libkernels.so"); a.Unknown == "" {
		s.holds(r, a.Name, "kernels")
	}
}

// during calls a function once hashing has begun.
type during func()

func (d during) Start(name string, done, total int64) progress.Task {
	d()
	return progress.Discard.Start(name, done, total)
}

func TestARestartDuringTheCapture(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	s.in.Hashing.Progress = during(func() { s.start(vllm...) })
	r := s.inspect()
	if codes(r)[0] != "restarted" || len(named(receipt.Diff(r, r))) == 0 {
		t.Errorf("got %q, and findings %v", r.Unstable, codes(r))
	}
}

func TestParity(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	r := s.inspect()
	sum := func(text string) []byte { return new(sha256.Sum256([]byte(text)))[:] }
	s.write("checkout/vllm/__init__.py", "")
	s.write("checkout/vllm/v1/sampler.py", "upstream")
	s.write("checkout/setup.py", "")
	s.write("sums", fmt.Sprintf("\ufeff# pinned\r\n%X *vllm/__init__.py\r\n\r\n%x  ./v1/sampler.py\r\n", sum(""), sum("upstream")))
	s.write("RECORD", fmt.Sprintf("vllm/__init__.py,sha256=%s,0\nvllm/v1/sampler.py,sha256=%s,8\nvllm/a.pyc,,\nvllm-1.dist-info/RECORD,,\n",
		base64.RawURLEncoding.EncodeToString(sum("")), base64.RawURLEncoding.EncodeToString(sum("upstream"))))
	for _, source := range []string{"checkout", "checkout/vllm", "sums", "RECORD"} {
		r.Patch = nil
		p, err := s.in.Parity(t.Context(), r, s.path(source))
		s.must(err)
		s.equal(source, []any{p.Matched, p.Differ, p.Missing, p.Holds()}, "[1 [vllm/v1/sampler.py] [] false]")
		r.Patch = &receipt.Patch{SHA256: fmt.Sprintf("%x", sum("patched"))}
		p, err = s.in.Parity(t.Context(), r, s.path(source))
		s.must(err)
		s.equal(source+" with the patch", []any{p.Patched, p.Holds()}, "[[vllm/v1/sampler.py] true]")
	}
	for source, want := range map[string]string{"chat.jinja": "chat.jinja:1", "home": "none of the engine's files"} {
		if _, err := s.in.Parity(t.Context(), r, s.path(source)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

func TestAProfileOfOnesOwn(t *testing.T) {
	s := newSite(t)
	s.write("server.py", "code")
	s.write("extra/rules.txt", "rules")
	s.write("inspect.yaml", fmt.Sprintf(`
engines:
  mine:
    match: server.py
    files: {source: [extra], config: [missing.toml]}
    flags: {weights: [--ckpt]}
    secrets: [--licence]
    patch: {file: source/extra/rules.txt, source_sha256: %x}
`, sha256.Sum256([]byte("other rules"))))
	var err error
	s.in.Profiles, err = ReadProfiles(s.path("inspect.yaml"))
	s.must(err)
	s.start("server.py", "--ckpt", "org/model", "--licence", "1234")
	r := s.inspect()
	s.holds(r, "source/extra/rules.txt", "rules")
	s.holds(r, "weights/model.safetensors", "weights")
	s.equal("flags", r.Launch.Flags, "[{(arguments) <launcher>} {--ckpt <weights>} {--licence <secret>}]")
	if found := codes(r); found[0] != "patch_not_applied" || !slices.Contains(found, "file_unknown") {
		t.Errorf("got %v", found)
	}

	for text, want := range map[string]string{
		"engines: {a: {file: [x]}}":                    `did you mean "files"`,
		"engines: {a: {files: {wheights: [x]}}}":       `did you mean "weights"`,
		"engines: {a: {match: ['[']}}":                 "not a pattern",
		"engines: {a: {markers: [[x]]}}":               "pair",
		"engines: {a: {patch: {source_sha256: abc}}}":  "64",
		"engines: {a: {health: 'http://example/any'}}": "not a path",
		"version: 2": "newer",
	} {
		s.write("bad.yaml", text)
		if _, err := ReadProfiles(s.path("bad.yaml")); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "bad.yaml:1") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestNoSecretIsWritten(t *testing.T) {
	for _, engine := range []string{"", "llama.cpp", "vllm"} {
		p := Profiles{}.named(engine)
		for _, words := range [][]string{
			{"--api-key", "hunter2"}, {"--api_key=hunter2"}, {"--api-key", "--hunter2"}, {"--api-key", "a", "hunter2"}, {"--hf-token", "hunter2"},
			{"-phunter2"}, {"--upstream", "https://me:hunter2@host/"}, {"--header", "Authorization: Bearer hunter2"}, {"--x", "sk-hunter2"},
			{"-c", "server --api-key hunter2"}, {"TOKEN=hunter2"}, {"--system-prompt", "hunter2"}, {"--kwargs", `{"key": "hunter2"}`},
			{"--loader.password", "hunter2"}, {"-apikey", "hunter2"},
		} {
			if got := fmt.Sprint(p.settings(parseFlags(words, p), nil)); strings.Contains(got, "hunter2") {
				t.Errorf("%q of %q is written as %s", words, engine, got)
			}
		}
	}
	p := Profiles{}.named("llama.cpp")
	// No hash depends on a secret either, or a short one could be guessed from it.
	for _, word := range []string{"--api-key=%s", "https://me:%s@host/", "HF_TOKEN=%s", "server --api-key %s -c 1", "https://host/?a=1&token=%s", "Authorization: Bearer %s"} {
		written := func(secret string) string {
			words := []string{"--api-key", secret, "--x", fmt.Sprintf(word, secret)}
			return fmt.Sprint(p.masked(words), p.settings(parseFlags(words, p), nil))
		}
		if written("one") != written("two") {
			t.Errorf("%s: %s differs from %s", word, written("one"), written("two"))
		}
	}
	if hashed("https://me:x@one/") == hashed("https://me:x@two/") {
		t.Error("what is beside a secret does not count")
	}
	got := fmt.Sprint(p.settings(parseFlags(strings.Fields("--hf-token --top-k 5 -hft x -c=512 --port 1 -ctk q8_0 -n -1 --mlock --image-max-tokens 9"), p), nil))
	if want := "[{--hf-token } {--top-k 5} {--hf-token <secret>} {--ctx-size 512} {--cache-type-k q8_0} {-n -1} {--mlock } {--image-max-tokens 9}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCheckFollowsTheHubToANewRevision(t *testing.T) {
	s := newSite(t)
	s.start(vllm...)
	l := &launch.Launch{Engine: launch.Generic, Command: vllm, Dir: s.dir, Env: map[string]string{"HOME": s.path("home")}}
	expected := s.in.Worker(t.Context(), "m", Worker{Launch: l, PID: s.cmd.Process.Pid, State: receipt.Loading})
	s.equal("drift", named(s.in.Check(t.Context(), expected, l)), "[]")
	other := *l
	other.Command = append(slices.Clone(vllm), "--dtype", "half")
	s.equal("a flag, in plain words", receipt.Drift(s.in.Check(t.Context(), expected, &other)), "[flag --dtype was added: half]")
	s.write(model+"refs/main", "newer")
	s.write(model+"snapshots/newer/model.safetensors", "retrained")
	s.equal("drift", named(s.in.Check(t.Context(), expected, l)), "[weights/model.safetensors]")
}

// A script chooses the engine's flags, so what can be checked before it runs is the script, its own command and the files.
func TestCheckBehindAWrapper(t *testing.T) {
	s := newSite(t)
	s.write("run.sh", "#!/bin/sh\nexec vllm")
	s.start(vllm...)
	l := &launch.Launch{Engine: launch.Generic, Command: []string{"./run.sh", "--threads", "2", launch.PortVar}, Dir: s.dir}
	expected := s.in.Worker(t.Context(), "m", Worker{Launch: l, PID: s.cmd.Process.Pid, State: receipt.Running, Endpoint: launch.Endpoint{URL: "http://127.0.0.1:" + s.port}})
	s.equal("drift from the plan", named(receipt.Diff(s.in.Planned(t.Context(), "m", l), expected)), "[]")
	s.equal("drift from a receipt that has no wrapper", slices.Contains(named(s.in.Check(t.Context(), s.inspect(), l)), "flags"), true)
	s.stop()
	s.equal("drift", named(s.in.Check(t.Context(), expected, l)), "[]")

	s.write("run.sh", "#!/bin/sh\nexec vllm --more")
	s.write(model+"snapshots/"+revision+"/model.safetensors", "WEIGHTS")
	s.write("lib/libkernels.so.1", "upgraded")
	l.Command[2], l.MemoryLimit = "4", 1<<30
	s.equal("drift", named(s.in.Check(t.Context(), expected, l)), "[launcher weights/model.safetensors lib/libkernels.so --threads requested memory limit]")
}
