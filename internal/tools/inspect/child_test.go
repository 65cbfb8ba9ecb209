package inspect

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"drayman/internal/core/receipt"
	"drayman/internal/model/digest"
	"drayman/internal/sys/host"
)

// childVar makes the test binary a stand-in for a Python engine. Its value is the folder that it works in.
const childVar = "INSPECT_TEST_CHILD"

func TestMain(m *testing.M) {
	if dir := os.Getenv(childVar); dir != "" {
		standIn(dir)
	}
	m.Run()
}

// standIn holds a library in memory, answers as vLLM does, and notes what it is asked. It ends with its input.
func standIn(dir string) {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	check(os.Chdir(dir))
	if os.Getenv("INSPECT_TEST_JAIL") != "" {
		check(syscall.Chroot(dir))
	}
	library, err := os.Open("lib/libkernels.so.1")
	check(err)
	_, err = syscall.Mmap(int(library.Fd()), 0, 1, syscall.PROT_READ|syscall.PROT_EXEC, syscall.MAP_PRIVATE)
	check(err)
	asked, err := os.Create("asked")
	check(err)
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	check(err)
	go func() {
		check(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(asked, r.Method, r.URL.Path)
			if r.URL.Path == "/tokenize" { // a token to each byte
				var request struct{ Prompt string }
				check(json.NewDecoder(r.Body).Decode(&request))
				check(json.NewEncoder(w).Encode(map[string][]rune{"tokens": []rune(request.Prompt)}))
				return
			}
			fmt.Fprint(w, "# TYPE vllm:num_requests_running gauge\n", `vllm:num_requests_running{engine="0",model_name="a b}"} 2.0`+"\n",
				`vllm:num_requests_running{engine="1"} 1.0`+"\n", "vllm:num_requests_waiting 5\nvllm:num_requests_waiting_by_reason 9\nsglang:num_running_reqs 4\n")
		})))
	}()
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

// site is a folder with an engine and a model, as an image would have them.
type site struct {
	*testing.T
	dir string
	in  Inspector
	env []string

	cmd  *exec.Cmd
	port string
}

const (
	revision = "0123456789abcdef0123456789abcdef01234567"
	packaged = "venv/lib/python3.12/site-packages/"
	model    = "home/.cache/huggingface/hub/models--org--model/"
)

// hasher is shared, so that the test binary is read once.
var hasher digest.Hasher

func newSite(t *testing.T) *site {
	if runtime.GOOS != "linux" {
		t.Skip("processes are read through Linux's /proc")
	}
	t.Parallel()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	s := &site{T: t, dir: dir, in: Inspector{Hasher: &hasher, Host: host.New()}}
	s.must(err)
	for name, text := range map[string]string{
		"lib/libkernels.so.1": "kernels", "venv/bin/vllm": "#!python3", "chat.jinja": "{{ messages }}</think>",
		packaged + "vllm/__init__.py": "", packaged + "vllm/v1/sampler.py": "patched", packaged + "vllm/__pycache__/a.pyc": "bytes",
		packaged + "vllm-0.9.1.dist-info/METADATA": "", packaged + "sglang/__init__.py": "",
		model + "refs/main": revision, model + "snapshots/" + revision + "/model.safetensors": "weights",
		model + "snapshots/" + revision + "/config.json": "{}", model + "snapshots/" + revision + "/README.md": "",
		model + "snapshots/" + revision + "/tokenizer.json": `{"version":"1.0","added_tokens":[{"id":7,"content":"<think>"},{"id":8,"content":"</think>"}],"model":{`,
	} {
		s.write(name, text)
	}
	s.env = []string{childVar + "=" + dir, "HOME=" + dir + "/home", "VIRTUAL_ENV=" + dir + "/venv", "VLLM_USE_V2=value-of-a-variable", "VLLM_API_KEY=secret-of-a-variable"}
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) write(name, text string) {
	s.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	s.must(os.WriteFile(s.path(name), []byte(text), 0o700))
}

func (s *site) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

// start runs the stand-in as `python3 ARGS --port PORT`, in place of the one before.
func (s *site) start(args ...string) {
	s.Helper()
	s.stop()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.must(err)
	defer listener.Close()
	socket, err := listener.File()
	s.must(err)
	defer socket.Close()
	self, err := os.Executable()
	s.must(err)
	_, s.port, _ = net.SplitHostPort(listener.Addr().String())
	s.cmd = &exec.Cmd{Path: self, Args: slices.Concat([]string{"python3"}, args, []string{"--port", s.port}), Env: s.env, ExtraFiles: []*os.File{socket}, Stderr: os.Stderr}
	_, err = s.cmd.StdinPipe()
	s.must(err)
	out, err := s.cmd.StdoutPipe()
	s.must(err)
	s.must(s.cmd.Start())
	s.Cleanup(s.stop)
	_, err = bufio.NewReader(out).ReadString('\n')
	s.must(err)
}

func (s *site) stop() {
	if s.cmd != nil && s.cmd.ProcessState == nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
	}
}

func (s *site) inspect() *receipt.Receipt {
	s.Helper()
	found, err := s.in.Process(s.Context(), s.cmd.Process.Pid)
	s.must(err)
	return found.Receipt
}

func (s *site) equal(what string, got, want any) {
	s.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		s.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// holds requires an artifact with the hash of a text.
func (s *site) holds(r *receipt.Receipt, name, text string) {
	s.Helper()
	if a, _ := r.Artifact(name); !strings.HasPrefix("sha256:"+a.SHA256, hashed(text)) {
		s.Errorf("%s is %+v, not the hash of %q", name, a, text)
	}
}

func named(changes []receipt.Change) (names []string) {
	for _, c := range receipt.Drift(changes) {
		names = append(names, c.Name)
	}
	return names
}

func codes(r *receipt.Receipt) (codes []string) {
	for _, f := range receipt.Findings(r) {
		codes = append(codes, f.Code)
	}
	return codes
}
