package library

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"drayman/internal/model/convert"
	"drayman/internal/model/hub"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/text/progress"
)

const llama = `{"architectures":["LlamaForCausalLM"],"model_type":"llama","hidden_size":64,"intermediate_size":64,
"num_attention_heads":2,"num_hidden_layers":1,"max_position_embeddings":64,"vocab_size":8,"rms_norm_eps":1e-5}`

// expect checks the contents of the files that a call such as Get returns.
func expect(t *testing.T, call func(context.Context, string) (Model, error), source, want string) Model {
	t.Helper()
	m, err := call(t.Context(), source)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, f := range m.Files {
		data, _ := os.ReadFile(f.Path)
		got = append(got, string(data))
	}
	if strings.Join(got, " ") != want {
		t.Fatalf("%s holds %q, want %q", source, got, want)
	}
	return m
}

func downloaded(t *testing.T, h *hubtest.Hub, want string) {
	t.Helper()
	if _, got := h.Traffic(); strings.Join(got, " ") != want {
		t.Errorf("downloaded %q, want %q", got, want)
	}
}

func put(t *testing.T, dir string, files hubtest.Files) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func converting(dir string, count *atomic.Int32) *Library {
	l := New(dir, nil)
	l.convert = func(_ context.Context, src, dst string, o convert.Options) error {
		count.Add(1)
		weights, err := os.ReadFile(filepath.Join(src, "model.safetensors"))
		return errors.Join(err, os.WriteFile(dst, append(weights, o.Type...), 0o644))
	}
	return l
}

func TestSplitModelWithProjectorFromBothHubs(t *testing.T) {
	h := hubtest.New(t)
	commit := h.Commit("o/r", hubtest.Files{
		"Q8_0/a #-00001-of-00002.gguf": "1", "Q8_0/a #-00002-of-00002.gguf": "2", "a #-F16.gguf": "big", "mmproj-F16.gguf": "eye", "mmproj-F32.gguf": "EYE",
	})
	for _, repo := range []string{"hf:o/r", "modelscope:o/r"} {
		l := New(t.TempDir(), nil)
		if _, ok, err := l.Lookup(repo); ok || err != nil {
			t.Errorf("before the pull: %v, %v", ok, err)
		}
		m := expect(t, l.Get, repo+":q8_0", "1 2 eye")
		if m.Revision != commit || m.Path != m.Files[0].Path || m.Projector != m.Files[2].Path || m.Files[0].SHA256 != hubtest.SHA256("1") {
			t.Errorf("got %+v", m)
		}
		h.Traffic()
		expect(t, l.Get, repo+":Q8_0", "1 2 eye")
		if n, _ := h.Traffic(); n != 0 {
			t.Errorf("a pulled model cost %d requests", n)
		}
		if path, err := l.GetProjector(t.Context(), repo+":F32"); err != nil || filepath.Base(path) != "mmproj-F32.gguf" {
			t.Errorf("projector: %s, %v", path, err)
		}
	}
}

func TestOnlyPullMovesThePin(t *testing.T) {
	h := hubtest.New(t)
	var said strings.Builder
	p, stop := progress.New(&said)
	l := New(t.TempDir(), p)
	first := h.Commit("o/r", hubtest.Files{"m-Q8_0.gguf": "one"})
	expect(t, l.Get, "hf:o/r", "one")
	h.Commit("o/r", hubtest.Files{"m-Q8_0.gguf": "one", "README.md": "words"})
	expect(t, l.Pull, "hf:o/r", "one")
	downloaded(t, h, "m-Q8_0.gguf")

	h.Commit("o/r", hubtest.Files{"m-Q8_0.gguf": "two"})
	expect(t, l.Get, "hf:o/r", "one")
	m := expect(t, l.Pull, "hf:o/r", "two")
	put(t, "", hubtest.Files{m.Path: "t"})
	expect(t, l.Get, "hf:o/r", "two")

	h.Close()
	expect(t, l.Pull, "hf:o/r", "two")
	expect(t, l.Get, "hf:o/r@"+first+":Q8_0", "one")
	if _, err := l.Get(t.Context(), "hf:o/r:F16"); !errors.Is(err, hub.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
	if stop(); !strings.Contains(said.String(), "hub is away") {
		t.Errorf("said %q", &said)
	}
}

func TestManifestDamagedOrNewer(t *testing.T) {
	h, l := hubtest.New(t), New(t.TempDir(), nil)
	h.Commit("o/r", hubtest.Files{"m.gguf": "one"})
	expect(t, l.Get, "hf:o/r", "one")
	found, _ := filepath.Glob(l.root + "/hf/o/r/model-*.json")
	put(t, "", hubtest.Files{found[0]: `{"vers`})
	expect(t, l.Get, "hf:o/r", "one")
	downloaded(t, h, "m.gguf")
	put(t, "", hubtest.Files{found[0]: `{"version":2}`})
	if _, err := l.Pull(t.Context(), "hf:o/r"); !strings.Contains(fmt.Sprint(err), "newer drayman") {
		t.Errorf("got %v", err)
	}
}

func TestHuggingFaceCache(t *testing.T) {
	h := hubtest.New(t)
	commit := h.Commit("o/r", hubtest.Files{"m.gguf": "good"})
	repo, blob := filepath.Join(h.Cache, "models--o--r"), "blobs/"+hubtest.SHA256("good")
	put(t, repo, hubtest.Files{blob: "evil", "refs/main": commit, "snapshots/" + commit + "/README.md": ""})
	if err := os.Symlink("../../"+blob, filepath.Join(repo, "snapshots", commit, "m.gguf")); err != nil {
		t.Fatal(err)
	}
	expect(t, New(t.TempDir(), nil).Get, "hf:o/r", "good")
	downloaded(t, h, "m.gguf")
	put(t, repo, hubtest.Files{blob: "good"})
	expect(t, New(t.TempDir(), nil).Get, "hf:o/r", "good")
	downloaded(t, h, "")
	h.Close()
	expect(t, New(t.TempDir(), nil).Get, "hf:o/r", "good")
	put(t, repo, hubtest.Files{blob: "evil"})
	if _, err := New(t.TempDir(), nil).Get(t.Context(), "hf:o/r"); !errors.Is(err, hub.ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestConvertsOnceAndKeepsNoSafetensors(t *testing.T) {
	h, dir := hubtest.New(t), t.TempDir()
	h.Commit("o/r", hubtest.Files{"config.json": llama, "model.safetensors": "w", "onnx/model.onnx": "no"})
	var count atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if m, err := converting(dir, &count).Get(t.Context(), "hf:o/r:q8_0"); err != nil || !m.Converted {
				t.Errorf("got %+v, %v", m, err)
			}
		})
	}
	wg.Wait()
	m := expect(t, converting(dir, &count).Pull, "hf:o/r:Q8_0", "wQ8_0")
	downloaded(t, h, "config.json model.safetensors")
	if left, _ := os.ReadDir(filepath.Dir(m.Path)); count.Load() != 1 || len(left) != 1 {
		t.Errorf("%d conversions left %v", count.Load(), left)
	}
}

func TestRefusesAnArchitectureBeforeItsWeights(t *testing.T) {
	h := hubtest.New(t)
	h.Commit("o/r", hubtest.Files{"config.json": `{"architectures":["WhisperModel"],"model_type":"whisper"}`, "model.safetensors": "w"})
	if _, err := New(t.TempDir(), nil).Get(t.Context(), "hf:o/r"); !strings.Contains(strings.ToLower(fmt.Sprint(err)), "whisper") {
		t.Errorf("got %v", err)
	}
	downloaded(t, h, "config.json")
}

func TestLocal(t *testing.T) {
	dir := t.TempDir()
	var count atomic.Int32
	l := converting(t.TempDir(), &count)
	put(t, dir, hubtest.Files{
		"a-00001-of-00002.gguf": "GGUF1", "a-00002-of-00002.gguf": "GGUF2", "mmproj-a.gguf": "GGUFp", "b-00001-of-00002.gguf": "GGUF",
		"text.gguf": "<html>", "st/config.json": llama, "st/model.safetensors": "GGUF",
	})
	expect(t, l.Pull, dir+"/a-00002-of-00002.gguf", "GGUF1 GGUF2 GGUFp")
	for name, want := range map[string]string{
		"b-00001-of-00002.gguf": "b-00002-of-00002.gguf is missing", "text.gguf": "not a GGUF",
		"txet.gguf": `did you mean "text.gguf"`, "st/model.safetensors": "name its folder",
		"Org/Repo:Q8_0": "write hf:Org/Repo:Q8_0", "huggingface:Org/Repo": "write hf:Org/Repo", "gone/m.gguf": "check the path",
	} {
		if _, err := l.Pull(t.Context(), dir+"/"+name); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
	if _, ok, err := l.Lookup(dir + "/st"); ok || err != nil {
		t.Errorf("before converting: %v, %v", ok, err)
	}
	expect(t, l.Get, dir+"/st", "GGUF")
	expect(t, l.Pull, dir+"/st", "GGUF")
	put(t, dir, hubtest.Files{"st/model.safetensors": "GGUFnew"})
	expect(t, l.Get, dir+"/st", "GGUFnew")
	if count.Load() != 2 {
		t.Errorf("%d conversions", count.Load())
	}
}

func TestLostFilesComeBackAtThePin(t *testing.T) {
	h, l := hubtest.New(t), New(t.TempDir(), nil)
	first := h.Commit("o/r", hubtest.Files{"m.gguf": "one"})
	m := expect(t, l.Get, "hf:o/r", "one")
	h.Commit("o/r", hubtest.Files{"m.gguf": "two"})
	put(t, "", hubtest.Files{m.Path: ""})
	m = expect(t, l.Get, "hf:o/r", "one")
	if m.Revision != first {
		t.Errorf("the pin moved to %s", m.Revision)
	}

	// A hub whose history was rewritten no longer has the commit.
	h = hubtest.New(t)
	h.Commit("o/other", nil)
	h.Commit("o/r", hubtest.Files{"m.gguf": "three"})
	put(t, "", hubtest.Files{m.Path: ""})
	expect(t, l.Get, "hf:o/r", "three")
}

func TestDiskTroubleWhileConvertingKeepsTheDownloads(t *testing.T) {
	for errno, want := range map[syscall.Errno]string{syscall.ENOSPC: "not enough disk space", syscall.EIO: "try again", syscall.EMFILE: "try again"} {
		h, dir := hubtest.New(t), t.TempDir()
		h.Commit("o/r", hubtest.Files{"config.json": llama, "model.safetensors": "w"})
		l := New(dir, nil)
		l.convert = func(_ context.Context, _, dst string, _ convert.Options) error {
			return &os.PathError{Op: "write", Path: dst, Err: errno}
		}
		if _, err := l.Get(t.Context(), "hf:o/r"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		expect(t, converting(dir, new(atomic.Int32)).Get, "hf:o/r", "w")
		downloaded(t, h, "config.json model.safetensors")
	}
}

func TestFullDiskIsNotBlamedOnAnAbsentHub(t *testing.T) {
	h, l := hubtest.New(t), New(t.TempDir(), nil)
	commit := h.Commit("o/r", nil)
	repo := filepath.Join(h.Cache, "models--o--r")
	put(t, repo, hubtest.Files{"refs/main": commit, "snapshots/" + commit + "/config.json": llama, "snapshots/" + commit + "/model.safetensors": "w"})
	h.Close()
	l.convert = func(context.Context, string, string, convert.Options) error { return syscall.ENOSPC }
	if _, err := l.Get(t.Context(), "hf:o/r"); !strings.Contains(fmt.Sprint(err), "not enough disk space") {
		t.Errorf("got %v", err)
	}
}

func TestVoicesAndWhisperFiles(t *testing.T) {
	h := hubtest.New(t)
	h.Commit("o/voices", hubtest.Files{"en/en_US-a.onnx": "a", "en/en_US-a.onnx.json": "{a}", "zh/zh_CN-b.onnx": "b", "zh/zh_CN-b.onnx.json": "{b}"})
	h.Commit("o/whisper", hubtest.Files{"ggml-base.bin": "base", "ggml-base.en.bin": "english"})
	l := New(t.TempDir(), nil)
	for source, want := range map[string]string{
		"hf:o/voices:en_US-a": "a {a}", "hf:o/voices/zh/zh_CN-b.onnx": "b {b}", "hf:o/whisper:base": "base", "hf:o/whisper:ggml-base.en.bin": "english",
	} {
		expect(t, l.Get, source, want)
	}
	for _, source := range []string{"hf:o/voices", "hf:o/voices:en_US-c"} {
		if _, err := l.Get(t.Context(), source); err == nil || !strings.Contains(err.Error(), "en_US-a, zh_CN-b") {
			t.Errorf("%s: got %v", source, err)
		}
	}
}
