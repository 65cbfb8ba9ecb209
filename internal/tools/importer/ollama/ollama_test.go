package ollama

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/config"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/schemas"
	"drayman/internal/tools/importer/ollama/storetest"
)

func weights(t *testing.T, meta gguf.Metadata) string {
	t.Helper()
	data, err := os.ReadFile(gguftest.File(t, gguftest.Spec{Meta: meta}))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// imported returns the configuration as the server reads it, and the notes, one on each line.
func imported(t *testing.T, s storetest.Store, environ ...string) (*config.Config, string) {
	t.Helper()
	result, err := Import([]string{filepath.Join(s.Dir, "absent"), s.Dir}, environ)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := result.Check(filepath.Join(t.TempDir(), "drayman.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	if err := schemas.Config(t, result.Text()); err != nil {
		t.Error(err)
	}
	var notes strings.Builder
	for _, n := range result.Notes {
		fmt.Fprintln(&notes, n.Kind, n)
	}
	return cfg, notes.String()
}

func noted(t *testing.T, notes, start, part string) {
	t.Helper()
	for line := range strings.Lines(notes) {
		if strings.HasPrefix(line, start) && strings.Contains(line, part) {
			return
		}
	}
	t.Errorf("no note %q with %q in:\n%s", start, part, notes)
}

func TestTagsOfOneBlobShareAModel(t *testing.T) {
	s, chat := storetest.Store{T: t, Dir: t.TempDir()}, weights(t, nil)
	const prompt = "Say \"${HOME}\": # now\n\tplease\n"
	s.Add("library/base/latest", "model", chat, "params", `{"top_k":9,"seed":1}`, "license", "MIT")
	s.Add("library/base/1b", "model", chat, "params", `{"top_k":9,"seed":1}`)
	s.Add("library/Ann/latest", "model", chat, "system", prompt, "params", `{"top_k":9,"num_ctx":2048,"stop":["<e>"],"num_gpu":0}`)
	s.Add("library/eye/latest", "model", chat, "projector", weights(t, gguf.Metadata{"general.architecture": "clip"}),
		"adapter", weights(t, gguf.Metadata{"general.type": "adapter"}))
	s.Write("manifests/hf.co/org/repo/Q4_K_M", "\uFEFF"+s.Manifest("model", chat, "params", `{"top_k":9}`)+"\r\n")
	s.Write("manifests/registry.ollama.ai/library/base/.DS_Store", "junk")
	cfg, notes := imported(t, s)

	if names := slices.Sorted(maps.Keys(cfg.Models)); !slices.Equal(names, []string{"base", "eye"}) {
		t.Fatalf("models: %v", names)
	}
	for name, want := range map[string]string{
		"base": "top_k=9 seed=1 ", "base:latest": "top_k=9 seed=1 ", "base:1b": "top_k=9 seed=1 ", "hf.co/org/repo:Q4_K_M": "top_k=9 ",
		"Ann": `top_k=9 stop=["\u003ce\u003e"] ` + prompt, "Ann:latest": `top_k=9 stop=["\u003ce\u003e"] ` + prompt,
	} {
		m, _, _ := cfg.Resolve(name)
		p, got := cfg.ParamsFor(&m, name), ""
		for _, d := range p.Defaults {
			got += d.Key + "=" + d.Value + " "
		}
		got += p.System
		if m.Name != "base" || got != want {
			t.Errorf("%s is %s with %q, want %q", name, m.Name, got, want)
		}
	}
	base, eye := cfg.Models["base"], cfg.Models["eye"]
	if base.Context != leastContext || eye.Context != 0 || eye.Source != base.Source || eye.Projector == "" || len(eye.Args) != 2 {
		t.Errorf("base: %+v\neye: %+v", base, eye)
	}
	noted(t, notes, "dropped Ann:latest", "num_gpu")
	noted(t, notes, "changed base:latest", "num_ctx")
}

func TestWhatCannotBeServedIsListed(t *testing.T) {
	s, chat := storetest.Store{T: t, Dir: t.TempDir()}, weights(t, nil)
	const library = "manifests/registry.ollama.ai/library/"
	s.Add("library/bare/latest", "model", weights(t, gguf.Metadata{"tokenizer.chat_template": nil}), "template", "[INST] {{ .Prompt }}", "messages", "[]")
	s.Add("library/cloud/latest", "config", `{"remote_host":"https://example.com"}`)
	s.Add("library/mlx/latest", "tensor", "x")
	s.Add("library/own/latest", "model", weights(t, gguf.Metadata{"general.architecture": "gptoss"}))
	s.Add("library/cut/latest", "model", chat[:len(chat)-100])
	s.Add("library/split/latest", "model", chat, "model", chat)
	s.Add("library/odd/latest", "model", chat, "params", `{"top_k":"many"}`)
	s.Add("library/a*/latest", "model", chat)
	s.Add("library/swapped/latest", "model", chat, "system", "Hi")
	s.Write("blobs/"+strings.Replace(s.Blob("Hi"), ":", "-", 1), "another text")
	s.Write("outside", chat)
	pointsAt := func(digest string) string {
		return strings.Replace(s.Manifest("model", chat), s.Blob(chat), digest, 1)
	}
	s.Write(library+"path/latest", pointsAt("sha256:/../../outside"))
	s.Write(library+"gone/latest", pointsAt("sha256:"+strings.Repeat("0", 64)))
	s.Write(library+"broken/latest", `{"layers":[`)
	s.Write(library+"huge/latest", strings.Repeat(" ", maxText+1))
	cfg, notes := imported(t, s)

	if len(cfg.Models) != 1 {
		t.Errorf("models: %v", cfg.Models)
	}
	noted(t, notes, "to_do bare:latest", "--chat-template-file")
	for name, why := range map[string]string{
		"bare": "MESSAGE", "cloud": "cloud", "mlx": "not GGUF", "own": "only Ollama", "cut": "sha256-", "split": "several parts", "odd": "top_k",
		"a*": "no name", "swapped": "does not match", "path": "for a digest", "gone": "is missing", "broken": "truncated", "huge": "larger than",
	} {
		noted(t, notes, "dropped "+name+":latest", why)
	}
}

func TestNewerManifestsWin(t *testing.T) {
	s, chat := storetest.Store{T: t, Dir: t.TempDir()}, weights(t, nil)
	s.Add("library/a/latest", "model", chat, "system", "old")
	s.Write("manifests-v2/ollama.com/library/a/latest", fmt.Sprintf(`{"manifests":[{"runner":"mlx","digest":%q},{"runner":"ggml","digest":%q}]}`,
		s.Blob(s.Manifest("tensor", "x")), s.Blob(s.Manifest("model", chat, "system", "new", "config", `{"generation_defaults":{"top_k":3}}`))))
	s.Write("manifests-v2/host%3A5000/me/b/latest", s.Manifest("model", weights(t, gguf.Metadata{"general.name": "b"})))
	cfg, _ := imported(t, s)
	if p := cfg.Models["a"].Params; p == nil || p.System != "new" || len(p.Defaults) != 1 || cfg.Models["host:5000/me/b"].Source == "" {
		t.Errorf("models: %+v", cfg.Models)
	}
}

func TestNothingToImport(t *testing.T) {
	s := storetest.Store{T: t, Dir: t.TempDir()}
	t.Setenv("OLLAMA_MODELS", s.Dir)
	fails := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	_, err := Import(Places(""), nil)
	fails(err, "no Ollama models in "+s.Dir)
	if made, _ := os.ReadDir(s.Dir); len(made) > 0 {
		t.Errorf("the store was written to: %v", made)
	}
	s.Add("library/mlx/latest", "tensor", "x")
	_, err = Import(Places(""), nil)
	fails(err, "mlx:latest: its weights are not GGUF")
	fails(explain(&fs.PathError{Op: "open", Path: s.Dir, Err: fs.ErrPermission}), "usermod")
}

func TestTheServersVariables(t *testing.T) {
	s := storetest.Store{T: t, Dir: t.TempDir()}
	s.Add("library/a/latest", "model", weights(t, gguf.Metadata{"llama.context_length": uint32(1 << 17)}))
	s.Add("library/b/latest", "model", weights(t, nil), "params", `{"num_ctx":256}`)
	for _, c := range []struct{ environ, want, note, part string }{
		{"", "127.0.0.1:11434 0 256 1 5m0s", "changed a:latest:", "32768"},
		{"OLLAMA_HOST=0.0.0.0 OLLAMA_KEEP_ALIVE=-1", "127.0.0.1:11434 0 256 1 0s", "to_do listen", `"0.0.0.0:11434"`},
		{"OLLAMA_HOST=http://[::1]:7/ OLLAMA_KEEP_ALIVE=0 OLLAMA_API_KEY=hush", "[::1]:7 0 256 1 1s", "dropped OLLAMA_API_KEY", "no such"},
		{`OLLAMA_CONTEXT_LENGTH="8192" OLLAMA_NUM_PARALLEL=3 OLLAMA_KEEP_ALIVE=1h30m OLLAMA_ORIGINS=*`, "127.0.0.1:11434 8192 256 3 1h30m0s", "dropped OLLAMA_ORIGINS", "allowed_origins"},
		{"OLLAMA_HOST=box.lan:1 OLLAMA_KEEP_ALIVE=soon OLLAMA_NUM_PARALLEL=-2", "127.0.0.1:11434 0 256 1 5m0s", "dropped OLLAMA_HOST", "`listen`"},
	} {
		cfg, notes := imported(t, s, strings.Fields(c.environ)...)
		a := cfg.Models["a"]
		if got := fmt.Sprint(cfg.Listen, " ", a.Context, cfg.Models["b"].Context, a.Slots, a.UnloadAfter); got != c.want || strings.Contains(notes, "hush") {
			t.Errorf("%s: got %s, and\n%s", c.environ, got, notes)
		}
		noted(t, notes, c.note, c.part)
	}
}
