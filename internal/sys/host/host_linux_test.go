package host

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"drayman/internal/text/size"
)

type files map[string]any

func (f files) write(t *testing.T) string {
	t.Helper()
	root := t.TempDir()
	for name, content := range f {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, fmt.Appendln(nil, content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return root
}

const (
	gib     = size.GiB
	meminfo = "MemTotal:       67108864 kB\nMemFree:         1048576 kB\nMemAvailable:   33554432 kB"
)

func TestRAM(t *testing.T) {
	const v2, v1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
	for name, c := range map[string]struct {
		files files
		want  Pool
	}{
		"no cgroup": {files{}, Pool{64 * gib, 32 * gib}},
		"page cache is free": {files{
			v2 + "memory.max": 8 * gib, v2 + "memory.current": 7 * gib,
			v2 + "memory.stat": fmt.Sprintf("file 1\ninactive_file %d\nactive_file %d", 5*gib, gib),
		}, Pool{8 * gib, 7 * gib}},
		"a parent is fuller": {files{
			"proc/self/cgroup":  "0::/a/b/c",
			v2 + "a/memory.max": 16 * gib, v2 + "a/memory.current": 15 * gib,
			v2 + "a/b/memory.max": "max", v2 + "a/b/memory.high": 8 * gib, v2 + "a/b/memory.current": gib,
		}, Pool{8 * gib, gib}},
		"the machine is fuller": {files{v2 + "memory.max": 48 * gib, v2 + "memory.current": gib}, Pool{48 * gib, 32 * gib}},
		"over the limit":        {files{v2 + "memory.high": gib, v2 + "memory.current": 2 * gib}, Pool{gib, 0}},
		"v1 in a container": {files{
			"proc/self/cgroup":           "5:cpu:/x\n4:memory:/docker/abc\n0::/",
			v1 + "memory.limit_in_bytes": 4 * gib, v1 + "memory.usage_in_bytes": 3 * gib,
			v1 + "memory.stat": fmt.Sprintf("inactive_file 5\ntotal_inactive_file %d", gib),
		}, Pool{4 * gib, 2 * gib}},
		"v1 with a limit above the container": {files{
			"proc/self/cgroup":           "4:memory:/ecs/task/abc",
			v1 + "memory.limit_in_bytes": "9223372036854771712", v1 + "memory.usage_in_bytes": gib,
			v1 + "memory.stat": fmt.Sprint("hierarchical_memory_limit ", 4*gib),
		}, Pool{4 * gib, 3 * gib}},
		"v1 without a limit": {files{"proc/self/cgroup": "4:memory:/", v1 + "memory.limit_in_bytes": "9223372036854771712"}, Pool{64 * gib, 32 * gib}},
	} {
		c.files["proc/meminfo"] = meminfo
		t.Setenv(RootVar, c.files.write(t))
		if got, err := New().RAM(); got != c.want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
	t.Setenv(RootVar, t.TempDir())
	if _, err := New().RAM(); err == nil || !strings.Contains(err.Error(), "proc/meminfo") {
		t.Errorf("without meminfo: %v", err)
	}
}

func TestUnusedRAMLeavesOutThePageCache(t *testing.T) {
	const v2 = "sys/fs/cgroup/"
	for want, staged := range map[int64]files{
		gib:     {},
		gib / 2: {v2 + "memory.max": 8 * gib, v2 + "memory.current": 7*gib + gib/2, v2 + "memory.stat": fmt.Sprint("inactive_file ", 5*gib)},
	} {
		staged["proc/meminfo"] = meminfo
		t.Setenv(RootVar, staged.write(t))
		if got := New().UnusedRAM(); got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
}

// withSMI returns a host whose nvidia-smi prints the files gpu and apps of the returned folder.
func withSMI(t *testing.T, gpu, apps string) (*Host, string) {
	root := files{"proc/meminfo": meminfo, "gpu": gpu, "apps": apps, "nvidia-smi": `#!/bin/sh
cd "${0%/*}"; echo >>calls
[ -e hang ] && exec sleep 60
case "$*" in
"--query-gpu=index,uuid,memory.total,memory.free,name --format=csv,noheader,nounits") cat gpu;;
"--query-compute-apps=gpu_uuid,pid,used_memory --format=csv,noheader,nounits") cat apps;;
*) exit 2;;
esac`}.write(t)
	t.Setenv("PATH", root+":"+os.Getenv("PATH"))
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	os.Unsetenv("CUDA_VISIBLE_DEVICES")
	h := New()
	h.root, h.drm = root, root
	return h, root
}

const twoCards = "0, GPU-aaaa, 24564, 20480, NVIDIA GeForce RTX 4090\nWARNING: infoROM is corrupted\n1, GPU-bbbb, 81559, 1024, NVIDIA H100, PCIe"

func TestNVIDIA(t *testing.T) {
	me := os.Getpid()
	h, root := withSMI(t, twoCards, fmt.Sprintf("GPU-bbbb, %d, 512\nGPU-bbbb, 1, 9000\nGPU-aaaa, %d, [N/A]", me, me))
	want := map[string]Pool{"ram": {64 * gib, 32 * gib}, "gpu0": {24564 * size.MiB, 20 * gib}, "gpu1": {81559 * size.MiB, gib}}
	if got, err := h.Memory(t.Context()); !reflect.DeepEqual(got, want) || err != nil || h.Unified() {
		t.Errorf("got %v, %v", got, err)
	}
	if u := h.Usage(t.Context(), []int{me}); len(u.Peak) != 2 || u.Peak["gpu1"] != 512*size.MiB {
		t.Errorf("usage %v", u)
	}

	if err := os.WriteFile(root+"/hang", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	h.nvidia.timeout = 20 * time.Millisecond
	if _, err := h.Memory(t.Context()); err == nil || !strings.Contains(err.Error(), "nvidia-smi") {
		t.Errorf("a hung driver gives %v", err)
	}
	if cards := h.GPUs(t.Context()); len(cards) != 2 || cards[1].Name != "NVIDIA H100, PCIe" {
		t.Errorf("a hung driver leaves %v", cards)
	}
}

func TestVisibleDevices(t *testing.T) {
	h, _ := withSMI(t, twoCards, "")
	for value, want := range map[string][]int{"": nil, "-1": nil, "1": {1}, "1, 0": {1, 0}, "GPU-bb": {1}, "0,7,1": {0}} {
		t.Setenv("CUDA_VISIBLE_DEVICES", value)
		var got []int
		for _, card := range h.GPUs(t.Context()) {
			got = append(got, card.Index)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q shows %v, want %v", value, got, want)
		}
	}
}

func TestUnifiedMemoryIsOnePool(t *testing.T) {
	h, _ := withSMI(t, "0, GPU-aaaa, [N/A], [N/A], NVIDIA GB10", fmt.Sprintf("GPU-aaaa, %d, 19456", os.Getpid()))
	if pools, err := h.Memory(t.Context()); len(pools) != 1 || err != nil || !h.Unified() {
		t.Errorf("got %v, %v", pools, err)
	}
	if u := h.Usage(t.Context(), []int{os.Getpid()}); len(u.Peak) != 1 || u.Peak[size.RAM] <= 19*gib {
		t.Errorf("usage %v", u)
	}
}

func TestToolWithoutDriverIsAskedOnce(t *testing.T) {
	h, root := withSMI(t, "", "")
	os.Remove(root + "/gpu")
	for range 3 {
		if pools, err := h.Memory(t.Context()); len(pools) != 1 || err != nil {
			t.Errorf("got %v, %v", pools, err)
		}
	}
	if calls, _ := os.ReadFile(root + "/calls"); len(calls) != 1 {
		t.Errorf("%d calls", len(calls))
	}
}

func TestAMD(t *testing.T) {
	drm := files{
		"renderD128/device/vendor":              "0x8086",
		"renderD129/device/mem_info_vram_total": 24 * gib, "renderD129/device/mem_info_vram_used": gib,
		"renderD130/device/mem_info_vram_total": gib / 2,
	}.write(t)
	want := []GPU{{Vendor: AMD, Name: "AMD GPU", Total: 24 * gib, Free: 23 * gib}, {Index: 1, Vendor: AMD, Name: "AMD GPU", Unified: true}}
	if got := amdCards(drm); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAnAPUWorksInRAMUnlessMostIsSetAside(t *testing.T) {
	for _, c := range []struct {
		vram    int64
		sensor  string
		unified bool
	}{{4, "in1_input", true}, {96, "in1_input", false}, {4, "in0_input", false}} {
		drm := files{
			"renderD128/device/mem_info_vram_total": c.vram * gib, "renderD128/device/mem_info_gtt_total": 15 * gib,
			"renderD128/device/hwmon/hwmon2/" + c.sensor: 900,
		}.write(t)
		if got := amdCards(drm); got[0].Unified != c.unified {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestUsableAMD(t *testing.T) {
	for _, c := range [][4]string{
		{"0,1,2", "", "", "0a 1b "}, {"2", "", "", "0i "}, {"1", "", "", "0b "}, {"GPU-b,0", "1", "", "1a "},
		{"0,1,2", "", "1", "1b "}, {"0,1,2", "0", "1", "0a "},
	} {
		t.Setenv("ROCR_VISIBLE_DEVICES", c[0])
		t.Setenv("HIP_VISIBLE_DEVICES", c[1])
		t.Setenv(cudaDevices, c[2])
		got := ""
		for _, g := range usableAMD([]GPU{{Name: "a"}, {Index: 1, Name: "b", UUID: "GPU-b"}, {Index: 2, Name: "i", Unified: true}}) {
			got += fmt.Sprintf("%d%s ", g.Index, g.Name)
		}
		if got != c[3] {
			t.Errorf("%q: got %q", c, got)
		}
	}
}

func TestUsageCountsMappedFiles(t *testing.T) {
	const length = 32 << 20
	path := filepath.Join(t.TempDir(), "weights")
	if err := os.WriteFile(path, make([]byte, length), 0o600); err != nil {
		t.Fatal(err)
	}
	var fs syscall.Statfs_t
	if err := syscall.Statfs(path, &fs); err != nil {
		t.Fatal(err)
	}
	if fs.Type == 0x01021994 {
		t.Skip("a file on tmpfs is not page cache")
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	h, pids := New(), []int{os.Getpid(), 1 << 30}
	before := h.Usage(t.Context(), pids)
	data, err := syscall.Mmap(int(file.Fd()), 0, length, syscall.PROT_READ, syscall.MAP_SHARED|syscall.MAP_POPULATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Munmap(data) }()
	if after := h.Usage(t.Context(), pids); after.FileBacked-before.FileBacked < length/2 || after.Resident <= after.FileBacked || after.Peak[size.RAM] < after.Resident {
		t.Errorf("before %v, after %v", before, after)
	}
}

func TestCPUFlags(t *testing.T) {
	for cpuinfo, want := range map[string]string{
		"model\t: 85\nflags\t\t: fpu AVX2\nvmx flags\t: ept\n": "fpu avx2",
		"processor\t: 0\nFeatures\t: fp asimd\n":               "fp asimd",
		"hart\t: 0\nisa\t\t: rv64imafdcv_zba\n":                "rv64imafdcv zba",
	} {
		if got := strings.Join(parseCPUFlags(cpuinfo), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func BenchmarkMemory(b *testing.B) {
	h := New()
	for b.Loop() {
		if _, err := h.Memory(b.Context()); err != nil {
			b.Fatal(err)
		}
	}
}
