package install

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"drayman/internal/engine/kit"
)

const goodServer = "#!/bin/sh\necho 'version: 100 (abc)'\n"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

// machine has nothing on its PATH, and a stand-in for GitHub whose latest release points at b100.
type machine struct {
	*testing.T
	bin, data string
	requests  atomic.Int32
	files     map[string][]byte
	digest    func(data []byte) string
}

func assetName(variant string) string {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos"}[runtime.GOOS]
	return fmt.Sprintf("llama-b100-bin-%s%s-%s.tar.gz", system, variant, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
}

func newMachine(t *testing.T) *machine {
	m := &machine{T: t, bin: t.TempDir(), data: t.TempDir()}
	m.digest = func(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
	m.files = map[string][]byte{
		assetName(""):                       tarOf(t, "llama-b100/llama-server", goodServer),
		assetName("-cuda-12.8"):             tarOf(t, "llama-b100/llama-server", goodServer+`test -e "${0%/*}/libcudart.so"`),
		"cudart-" + assetName("-cuda-12.8"): tarOf(t, "cudart/libcudart.so.12", "x", "cudart/libcudart.so", "->libcudart.so.12"),
		assetName("-cuda-13.4"):             nil,
		assetName("-vulkan"):                tarOf(t, "llama-server", "#!/bin/sh\necho libvulkan is missing >&2; exit 127"),
	}
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token left the API")
		}
		if r.URL.Path == "/pointer" {
			fmt.Fprintln(w, "b100")
		}
		_, _ = w.Write(m.files[r.URL.Path[1:]])
	}))
	t.Cleanup(files.Close)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if r.Header.Get("Authorization") != "Bearer t" {
			t.Error("the API got no token")
		}
		build := release{Tag: "b100"}
		for name, data := range m.files {
			build.Assets = append(build.Assets, asset{name, files.URL + "/" + name, int64(len(data)), m.digest(data)})
		}
		reply, ok := map[string]any{
			"":           []release{{Tag: "b101"}, build},
			"/latest":    release{"v1.0.0", []asset{{Name: "nightly-tag.txt", URL: files.URL + "/pointer"}}},
			"/tags/b100": build,
		}[strings.TrimPrefix(r.URL.Path, "/repos/ggml-org/llama.cpp/releases")]
		if !ok {
			w.WriteHeader(http.StatusNotFound)
		}
		_ = json.NewEncoder(w).Encode(reply)
	}))
	t.Cleanup(api.Close)
	for name, value := range map[string]string{"PATH": m.bin, "MAMBA_EXE": "", "CONDA_EXE": "", "DRAYMAN_GITHUB_API": api.URL, "GITHUB_TOKEN": "t"} {
		t.Setenv(name, value)
	}
	return m
}

func (m *machine) script(name, body string) {
	check(m.T, os.WriteFile(filepath.Join(m.bin, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$*\" >>\"$0.calls\"\n"+body), 0o755))
}

func (m *machine) calls(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.bin, name+".calls"))
	return string(text)
}

func (m *machine) install(o Options) (Build, error) {
	o.DataDir = m.data
	return Install(m.Context(), o)
}

func (m *machine) mustInstall(o Options, want string) {
	m.Helper()
	b, err := m.install(o)
	check(m.T, err)
	found, err := Find(m.data, "")
	if got := strings.TrimSpace(b.Origin + " " + b.Version + " " + b.Variant); got != want || found.Path != b.Path {
		m.Errorf("installed %s at %s, want %s; found %s, %v", got, b.Path, want, found.Path, err)
	}
}

const fakeConda = `mkdir -p "$5/bin" "$5/conda-meta"; touch "$5/conda-meta/llama.cpp-9222-cpu_mkl_h1_0.json"
printf '#!/bin/sh\n' >"$5/bin/llama-server"; chmod +x "$5/bin/llama-server"
`

func TestCondaInstallsOnce(t *testing.T) {
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		m := newMachine(t)
		m.script(tool, fakeConda)
		var all sync.WaitGroup
		for range 3 {
			all.Go(func() {
				if _, err := m.install(Options{}); err != nil {
					t.Error(err)
				}
			})
		}
		all.Wait()
		m.mustInstall(Options{}, "conda-forge b9222 cpu")
		m.mustInstall(Options{From: FromConda, Version: "9222"}, "conda-forge b9222 cpu")
		if calls := m.calls(tool); strings.Count(calls, "\n") != 1 || !strings.HasSuffix(calls, "--override-channels --channel conda-forge llama.cpp\n") {
			t.Errorf("%s was called with:\n%s", tool, calls)
		}
	}
}

func TestFailedCondaFallsToTheRelease(t *testing.T) {
	m := newMachine(t)
	m.script("conda", fakeConda+"echo no solution; exit 1")
	_, err := m.install(Options{From: FromConda})
	wantError(t, err, "no solution")
	m.mustInstall(Options{}, "release b100 cpu")
}

func TestRemainsOfAKilledInstall(t *testing.T) {
	m := newMachine(t)
	remains := homeIn(m.data).Join("builds", "conda-forge-x", "bin")
	check(t, os.MkdirAll(remains, 0o755))
	check(t, os.WriteFile(filepath.Join(remains, program), []byte(goodServer), 0o755))
	if b, err := Find(m.data, ""); !errors.Is(err, ErrNotInstalled) {
		t.Errorf("found %v, %v", b, err)
	}
	m.mustInstall(Options{}, "release b100 cpu")
	if kit.Runnable(filepath.Join(remains, program)) {
		t.Error("the remains are still there")
	}
}

func TestOrderOfBuilds(t *testing.T) {
	m := newMachine(t)
	m.mustInstall(Options{}, "release b100 cpu")
	m.script(program, "")
	m.mustInstall(Options{}, "path")
	m.mustInstall(Options{Variant: "cuda"}, "release b100 cuda-12.8")
	m.mustInstall(Options{Version: latest}, "release b100 cpu")
	before := m.requests.Load()
	m.mustInstall(Options{Variant: "cuda-12"}, "release b100 cuda-12.8")
	m.mustInstall(Options{}, "release b100 cuda-12.8")
	if m.requests.Load() != before || len(List(m.data)) != 3 || m.calls(program) != "" {
		t.Errorf("%d more requests, builds %v, calls %q", m.requests.Load()-before, List(m.data), m.calls(program))
	}
	if b, err := Find(m.data, m.bin); err != nil || b.Origin != OriginConfigured || b.Path != filepath.Join(m.bin, program) {
		t.Errorf("found %v, %v", b, err)
	}
	_, err := Find(m.data, m.data)
	wantError(t, err, "engine_path")
}

func TestRefusedInstalls(t *testing.T) {
	for _, c := range []struct {
		options      Options
		digest, want string
	}{
		{Options{}, "none", "no SHA-256 digest"},
		{Options{}, "sha256:" + strings.Repeat("0", 64), "discarded"},
		{Options{Variant: "vulkan"}, "", "libvulkan is missing"},
		{Options{Variant: "rocm"}, "", "cpu, cuda-12.8, cuda-13.4, vulkan"},
		{Options{Version: "7"}, "", `no release "b7"`},
		{Options{Version: "../x"}, "", "written like"},
		{Options{From: "relase"}, "", `did you mean "release"`},
		{Options{From: FromConda}, "", "none of micromamba"},
	} {
		m := newMachine(t)
		if c.digest != "" {
			m.digest = func([]byte) string { return c.digest }
		}
		_, err := m.install(c.options)
		wantError(t, err, c.want)
		if left, _ := os.ReadDir(homeIn(m.data).Join("builds")); len(left) > 0 {
			t.Errorf("%s left %v", c.want, left)
		}
	}
}

func TestPick(t *testing.T) {
	r := release{Tag: "b1", Assets: []asset{
		{Name: "llama-b1-bin-android-arm64.tar.gz"}, {Name: "llama-b1-bin-ubuntu-vulkan-arm64.tar.gz"},
		{Name: "llama-b1-bin-ubuntu-arm64.tar.gz"}, {Name: "llama-b1-bin-macos-arm64.tar.gz"}, {Name: "llama-b1-bin-ubuntu-x64.zip"},
	}}
	for p, want := range map[platform]int{{"linux", "arm64"}: 2, {"darwin", "arm64"}: 3, {"linux", "amd64"}: 4} {
		if o, err := r.pick(p, ""); err != nil || o.archives[0] != r.Assets[want] {
			t.Errorf("%v: %v, %v", p, o, err)
		}
	}
	_, err := r.pick(platform{"linux", "riscv64"}, "")
	wantError(t, err, "build it from source")
}
