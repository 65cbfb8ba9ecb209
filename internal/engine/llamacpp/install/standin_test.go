package install

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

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

// server is a script that answers as a llama-server with these CPU features and this device, if any.
func server(build int, features, device string) string {
	text := fmt.Sprintf("#!/bin/sh\necho 'version: %d (abc)'\necho 'system_info: n_threads = 1 | CPU : %s = 1 |'\n", build, features)
	if device != "" {
		text += "echo '  " + device + ": Card (8192 MiB, 8000 MiB free)'\n"
	}
	return text
}

// rig is a machine with AVX2 and nothing on its PATH, and a stand-in for GitHub whose latest release points at a build.
type rig struct {
	*testing.T
	bin, data string
	cards     cards
	build     int
	requests  atomic.Int32
	files     map[string][]byte
	digest    func(data []byte) string
}

func (m *rig) assetName(variant string) string {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos"}[runtime.GOOS]
	return fmt.Sprintf("llama-b%d-bin-%s%s-%s.tar.gz", m.build, system, variant, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
}

// publish makes a build the latest release. Its CUDA variant runs only beside its libraries, and its Vulkan one never.
func (m *rig) publish(build int) {
	m.build = build
	m.files = map[string][]byte{
		m.assetName(""):                       tarOf(m.T, "llama/llama-server", server(build, "AVX2", "")),
		m.assetName("-cuda-12.8"):             tarOf(m.T, "llama/llama-server", server(build, "AVX2", "CUDA0")+`test -e "${0%/*}/libcudart.so"`),
		"cudart-" + m.assetName("-cuda-12.8"): tarOf(m.T, "cudart/libcudart.so.12", "x", "cudart/libcudart.so", "->libcudart.so.12"),
		m.assetName("-cuda-13.4"):             nil,
		m.assetName("-vulkan"):                tarOf(m.T, "llama-server", "#!/bin/sh\necho libvulkan is missing >&2; exit 127"),
	}
}

// offer replaces one variant of the latest release.
func (m *rig) offer(variant, device string) {
	m.files[m.assetName(variant)] = tarOf(m.T, "llama-server", server(m.build, "AVX2", device))
}

func newRig(t *testing.T) *rig {
	m := &rig{T: t, bin: t.TempDir(), data: t.TempDir()}
	m.digest = func(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
	m.publish(100)
	actual := thisMachine
	thisMachine = func() machine { return machine{[]string{"avx2"}, m.cards} }
	t.Cleanup(func() { thisMachine = actual })
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token left the API")
		}
		if r.URL.Path == "/pointer" {
			fmt.Fprintf(w, "b%d\n", m.build)
		}
		_, _ = w.Write(m.files[r.URL.Path[1:]])
	}))
	t.Cleanup(files.Close)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		if r.Header.Get("Authorization") != "Bearer t" {
			t.Error("the API got no token")
		}
		build := release{Tag: fmt.Sprint("b", m.build)}
		for name, data := range m.files {
			build.Assets = append(build.Assets, asset{name, files.URL + "/" + name, int64(len(data)), m.digest(data)})
		}
		reply, ok := map[string]any{
			"":                   []release{{Tag: "b9999"}, build},
			"/latest":            release{"v1.0.0", []asset{{Name: "nightly-tag.txt", URL: files.URL + "/pointer"}}},
			"/tags/" + build.Tag: build,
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

const program = "llama-server"

func (m *rig) script(name, body string) {
	check(m.T, os.WriteFile(filepath.Join(m.bin, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$*\" >>\"$0.calls\"\n"+body), 0o755))
}

func (m *rig) calls(name string) string {
	text, _ := os.ReadFile(filepath.Join(m.bin, name+".calls"))
	return string(text)
}

func (m *rig) install(o Options) (Build, error) {
	o.DataDir = m.data
	return Llama.Install(m.Context(), o)
}

func describe(b Build) string { return strings.TrimSpace(b.Origin + " " + b.Version + " " + b.Variant) }

// want requires that a change succeeded with this build, and that it is now the current one.
func (m *rig) want(want string, change func() (Build, error)) {
	m.Helper()
	b, err := change()
	check(m.T, err)
	found, err := Find(m.data, "")
	if got := describe(b); got != want || found.Path != b.Path {
		m.Fatalf("got %s at %s, want %s; found %s, %v", got, b.Path, want, found.Path, err)
	}
}

func (m *rig) mustInstall(o Options, want string) {
	m.Helper()
	m.want(want, func() (Build, error) { return m.install(o) })
}

func (m *rig) upgrade() (Build, error) { return Llama.Upgrade(m.Context(), Options{DataDir: m.data}) }
func (m *rig) back() (Build, error)    { return Llama.Back(m.Context(), Options{DataDir: m.data}) }

// fakeConda makes a build without AVX2.
const fakeConda = `mkdir -p "$5/bin" "$5/conda-meta"; touch "$5/conda-meta/llama.cpp-9222-cpu_mkl_h1_0.json"
printf '#!/bin/sh\necho "system_info: | CPU : SSE3 = 1 |"' >"$5/bin/llama-server"; chmod +x "$5/bin/llama-server"
`
