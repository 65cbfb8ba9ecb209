package plantest

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"drayman/internal/engine/debian"
	"drayman/internal/test/testkit"
	"drayman/internal/text/progress"
)

// DeviceBuild is the folder of a llama.cpp that has devices on any machine: Debian's, with ggml's Vulkan and RPC
// back ends and Mesa's software driver.
type DeviceBuild string

// WithDevices unpacks that build, once. It is for `make soak`, and otherwise skips the test.
func WithDevices(t testing.TB) DeviceBuild {
	t.Helper()
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("set DRAYMAN_SOAK_ROUNDS")
	}
	dir := filepath.Join(testkit.DataDir(t), "llama.cpp-with-devices")
	whole := filepath.Join(dir, "unpacked")
	if _, err := os.Stat(whole); err == nil {
		return DeviceBuild(dir)
	}
	archive, err := debian.Open(t.Context(), t.TempDir(), progress.Discard)
	if err != nil {
		t.Skipf("Debian's packages are out of reach: %v", err)
	}
	packages, err := archive.Select(t.Context(),
		"llama.cpp-tools", "llama.cpp-tools-extra", "libggml0-backend-vulkan", "libggml0-backend-rpc", "mesa-vulkan-drivers")
	if err == nil {
		err = os.RemoveAll(dir)
	}
	if err == nil {
		err = archive.Unpack(t.Context(), packages, dir, "llama-*")
	}
	if err == nil {
		err = os.WriteFile(whole, nil, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return DeviceBuild(dir)
}

// Program returns the path of llama-server or another of its programs.
func (b DeviceBuild) Program(name string) string { return filepath.Join(string(b), "usr/bin", name) }

func (b DeviceBuild) find(t testing.TB, pattern string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(string(b), pattern))
	if len(found) == 0 {
		t.Fatalf("%s has no %s", b, pattern)
	}
	return found[0]
}

// Vulkan returns the variables with which the build has the software driver twice, as Vulkan0 and Vulkan1.
func (b DeviceBuild) Vulkan(t testing.TB) map[string]string {
	return map[string]string{
		"VK_DRIVER_FILES": b.find(t, "usr/share/vulkan/icd.d/lvp_icd*.json"), "GGML_VK_VISIBLE_DEVICES": "0,0", "LP_NUM_THREADS": "1",
	}
}

// RPC starts a device on loopback that claims the machine's memory, but cannot allocate more than limit bytes.
// It returns the value of LLAMA_ARG_RPC.
func (b DeviceBuild) RPC(t testing.TB, limit int64) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := listener.Addr().String()
	listener.Close()
	host, port, _ := net.SplitHostPort(address)
	loader := b.find(t, "usr/lib/*-linux-gnu/ld-linux-*.so.?")
	cmd := exec.CommandContext(t.Context(), "sh", "-c", `ulimit -d "$0" && exec "$@"`, strconv.FormatInt(limit/1024, 10),
		loader, "--library-path", filepath.Dir(loader), b.find(t, "usr/libexec/*/llama/bin/ggml-rpc-server"),
		"--host", host, "--port", port, "--device", "CPU", "--threads", "1")
	cmd.Dir, cmd.Env = b.Program(""), []string{"VK_DRIVER_FILES=/dev/null"} // ggml looks for its back ends in the working folder
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return address
		}
	}
	t.Fatal("the RPC server does not listen")
	return ""
}
