package install

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"drayman/internal/engine/kit"
	"drayman/internal/text/progress"
)

func TestCondaComesLastAndInstallsOnce(t *testing.T) {
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		m := newRig(t)
		m.files = nil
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
		m.mustInstall(Options{From: "conda", Version: "9222"}, "conda-forge b9222 cpu")
		if calls := m.calls(tool); strings.Count(calls, "\n") != 1 || !strings.HasSuffix(calls, "--override-channels --channel conda-forge llama.cpp\n") {
			t.Errorf("%s was called with:\n%s", tool, calls)
		}
	}
}

func TestTheBuildForTheCard(t *testing.T) {
	for name, c := range map[string]struct {
		cards   cards
		devices map[string]string // what variants of the release find
		want    string
	}{
		"no card":               {cards{}, nil, "cpu"},
		"NVIDIA":                {cards{cuda: true, vulkan: true}, map[string]string{"-vulkan": "Vulkan0"}, "cuda-12.8"},
		"too old for CUDA":      {cards{cuda: true, vulkan: true}, map[string]string{"-cuda-12.8": "", "-vulkan": "Vulkan0"}, "vulkan"},
		"AMD with ROCm":         {cards{hip: true, rocm: true, vulkan: true}, map[string]string{"-rocm-7.2": "ROCm0", "-vulkan": "Vulkan0"}, "rocm-7.2"},
		"AMD without":           {cards{hip: true, vulkan: true}, map[string]string{"-rocm-7.2": "ROCm0", "-vulkan": "Vulkan0"}, "vulkan"},
		"a card with no driver": {cards{vulkan: true}, map[string]string{"-vulkan": ""}, "cpu"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newRig(t)
			m.cards = c.cards
			for variant, device := range c.devices {
				m.offer(variant, device)
			}
			m.mustInstall(Options{}, "release b100 "+c.want)
			asked := m.requests.Load()
			m.mustInstall(Options{}, "release b100 "+c.want)
			if builds := Llama.List(m.data); len(builds) != 1 || m.requests.Load() != asked {
				t.Errorf("builds %v, and %d more requests", builds, m.requests.Load()-asked)
			}
		})
	}
}

func TestABuildOnPathStaysOnlyIfItWastesNothing(t *testing.T) {
	m := newRig(t)
	m.script(program, server(50, "AVX2", ""))
	m.mustInstall(Options{}, "path b50")
	m.script(program, server(50, "SSE3 = 1 | OPENMP", ""))
	m.mustInstall(Options{}, "release b100 cpu")
	m.script(program, server(51, "AVX2", "")) // built anew
	m.mustInstall(Options{}, "path b51")
	m.cards = cards{cuda: true}
	m.mustInstall(Options{}, "release b100 cuda-12.8")
	m.want("path", m.back)
	m.mustInstall(Options{}, "path b51") // now the user has chosen it
}

func TestASlowBuildOfAnEarlierVersionIsReplacedAndKept(t *testing.T) {
	m := newRig(t)
	m.script("conda", fakeConda)
	m.mustInstall(Options{From: "conda"}, "conda-forge b9222 cpu")
	slow, _ := Find(m.data, "")
	// This is all that an earlier version wrote of a build that the user named. Of others it wrote nothing.
	chosen := Llama.home(m.data).Join(choiceFile)
	check(t, os.WriteFile(chosen, []byte(`{"format": 1, "folder": "`+slow.folder+`"}`), 0o644))
	m.mustInstall(Options{}, "conda-forge b9222 cpu")
	check(t, os.Remove(chosen))

	m.files = nil
	m.mustInstall(Options{}, "conda-forge b9222 cpu")
	m.publish(100)
	m.mustInstall(Options{}, "release b100 cpu")
	if previous, _ := Llama.previous(slow.home); previous.Path != slow.Path {
		t.Errorf("the previous build is %q", previous.Path)
	}
}

func TestUpgradeAndBack(t *testing.T) {
	m := newRig(t)
	m.mustInstall(Options{}, "release b100 cpu")
	m.want("release b100 cpu", m.upgrade)
	_, err := m.back()
	wantError(t, err, "no previous build")
	m.publish(200)
	m.mustInstall(Options{}, "release b100 cpu")
	m.want("release b200 cpu", m.upgrade)
	m.want("release b200 cpu", m.upgrade)
	m.want("release b100 cpu", m.back)
	m.want("release b200 cpu", m.upgrade)
	m.publish(150)
	m.want("release b200 cpu", m.upgrade)
	var got []string
	for _, b := range Llama.List(m.data) {
		got = append(got, b.Role+" "+b.Version)
	}
	if want := "current b200, previous b100"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnUpgradeKeepsTheCardAndTheNamedVariant(t *testing.T) {
	m := newRig(t)
	m.cards = cards{cuda: true, vulkan: true}
	m.mustInstall(Options{}, "release b100 cuda-12.8")
	m.publish(200)
	m.offer("-cuda-12.8", "")
	m.offer("-vulkan", "Vulkan0")
	_, err := m.upgrade()
	wantError(t, err, "finds no GPU")
	m.mustInstall(Options{}, "release b100 cuda-12.8")

	m.mustInstall(Options{Variant: "cpu"}, "release b200 cpu")
	m.publish(300)
	m.want("release b300 cpu", m.upgrade)
	m.mustInstall(Options{}, "release b300 cpu")
}

func TestAnUpgradeMovesFromVulkanToCUDA(t *testing.T) {
	m := newRig(t)
	m.cards = cards{cuda: true, vulkan: true}
	m.offer("-cuda-12.8", "")
	m.offer("-vulkan", "Vulkan0")
	m.mustInstall(Options{}, "release b100 vulkan")
	m.offer("-cuda-12.8", "CUDA0")
	m.want("release b100 cuda-12.8", m.upgrade)
}

func TestAnUpgradeKeepsACardThatIsOutOfOrder(t *testing.T) {
	m := newRig(t)
	m.cards = cards{cuda: true}
	b, err := m.install(Options{})
	check(t, err)
	check(t, os.WriteFile(b.Path, []byte(server(100, "AVX2", "")), 0o755))
	m.publish(200)
	m.offer("-cuda-12.8", "")
	_, err = m.upgrade()
	wantError(t, err, "finds no GPU")
}

func TestIntegratedGraphicsDoNotStandForAnNVIDIACard(t *testing.T) {
	m := newRig(t)
	m.cards = cards{vulkan: true}
	m.script(program, server(50, "AVX2", "Vulkan0")+"echo 'ggml_vulkan: 0 = Card (Mesa) | uma: 1'")
	m.mustInstall(Options{}, "path b50")
	m.cards.cuda = true
	m.mustInstall(Options{}, "release b100 cuda-12.8")
}

func TestACardThatWasMissedOnceIsFoundLater(t *testing.T) {
	m := newRig(t)
	m.cards = cards{cuda: true}
	full := filepath.Join(m.bin, "full")
	check(t, os.WriteFile(full, nil, 0o644))
	m.script(program, "test -e "+full+" && exit\n"+server(50, "AVX2", "CUDA0"))
	b, err := Find(m.data, "")
	check(t, err)
	devices := func() int {
		probed, err := Probe(t.Context(), b)
		check(t, err)
		return len(probed.Devices)
	}
	whileFull := devices()
	check(t, os.Remove(full))
	soonAfter := devices()

	var f findings
	kit.ReadJSON(probeFile(b), &f)
	f.At = f.At.Add(-noGPULife)
	check(t, kit.WriteJSON(probeFile(b), f))
	if later := devices(); whileFull != 0 || soonAfter != 0 || later != 1 {
		t.Errorf("it found %d, %d and %d devices", whileFull, soonAfter, later)
	}
}

func TestABuildThatNoLongerRunsIsInstalledAfresh(t *testing.T) {
	m := newRig(t)
	b, err := m.install(Options{})
	check(t, err)
	check(t, os.WriteFile(b.Path, []byte("#!/nowhere/ld.so"), 0o755)) // as after the data folder has moved
	m.mustInstall(Options{}, "release b100 cpu")
	if fresh, _ := Find(m.data, ""); fresh.Path == b.Path {
		t.Error("the broken build is still in use")
	}
}

func TestKeeper(t *testing.T) {
	m := newRig(t)
	pinned := true
	ensure := func() (Build, error) {
		err := NewKeeper(m.data, progress.Discard, func(string) bool { return pinned }).Ensure(t.Context(), Llama)
		b, _ := Find(m.data, "")
		return b, err
	}
	m.files = nil
	_, err := ensure()
	wantError(t, err, "cannot install llama.cpp")

	m.publish(100)
	m.script(program, server(50, "SSE3", ""))
	m.want("path", ensure)
	pinned, m.files = false, nil
	m.want("path", ensure)
	m.publish(100)
	m.want("path", ensure) // a server does not search again
	m.script(program, server(5000, "SSE3", ""))
	m.want("release b100 cpu", ensure)
}

func TestRemainsOfAKilledInstall(t *testing.T) {
	m := newRig(t)
	remains := Llama.home(m.data).Join("builds", "conda-forge-x", "bin")
	check(t, os.MkdirAll(remains, 0o755))
	check(t, os.WriteFile(filepath.Join(remains, program), []byte(server(100, "AVX2", "")), 0o755))
	if b, err := Find(m.data, ""); err == nil {
		t.Errorf("found %v, %v", b, err)
	}
	m.mustInstall(Options{}, "release b100 cpu")
	if kit.Runnable(filepath.Join(remains, program)) {
		t.Error("the remains are still there")
	}
}

func TestNamedBuilds(t *testing.T) {
	m := newRig(t)
	m.script(program, server(50, "AVX2", ""))
	m.mustInstall(Options{Variant: "cuda"}, "release b100 cuda-12.8")
	m.mustInstall(Options{Version: latest}, "release b100 cpu")
	before := m.requests.Load()
	m.mustInstall(Options{Variant: "cuda-12"}, "release b100 cuda-12.8")
	m.mustInstall(Options{}, "release b100 cuda-12.8")
	if m.requests.Load() != before || len(Llama.List(m.data)) != 3 {
		t.Errorf("%d more requests, builds %v", m.requests.Load()-before, Llama.List(m.data))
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
		{Options{From: "conda", Variant: "foo"}, "", "no such build there, only cpu, cuda"},
		{Options{From: "conda"}, "", "none of micromamba"},
	} {
		m := newRig(t)
		if c.digest != "" {
			m.digest = func([]byte) string { return c.digest }
		}
		_, err := m.install(c.options)
		wantError(t, err, c.want)
		if left, _ := os.ReadDir(Llama.home(m.data).Join("builds")); len(left) > 0 {
			t.Errorf("%s left %v", c.want, left)
		}
	}
}

func TestPick(t *testing.T) {
	r := release{Tag: "b1", Assets: []asset{
		{Name: "llama-b1-bin-android-arm64.tar.gz"}, {Name: "llama-b1-bin-ubuntu-vulkan-arm64.tar.gz"},
		{Name: "llama-b1-bin-ubuntu-arm64.tar.gz"}, {Name: "llama-b1-bin-macos-arm64.tar.gz"}, {Name: "whisper-bin-ubuntu-x64.tar.gz"},
	}}
	for p, want := range map[platform]int{{"linux", "arm64"}: 2, {"darwin", "arm64"}: 3, {"linux", "amd64"}: 4} {
		if o, err := r.pick(p, ""); err != nil || o.archives[0] != r.Assets[want] {
			t.Errorf("%v: %v, %v", p, o, err)
		}
	}
	_, err := r.pick(platform{"linux", "riscv64"}, "")
	wantError(t, err, "no build for linux/riscv64")
}

func TestFindCards(t *testing.T) {
	for name, c := range map[string]struct {
		files           []string
		driver, address string
		want            cards
	}{
		"NVIDIA":                 {[]string{"dev/nvidiactl"}, "", "", cards{cuda: true, vulkan: true}},
		"AMD":                    {[]string{"dev/dri/renderD128", "dev/kfd"}, "amdgpu", "0000:03:00.0", cards{vulkan: true, hip: true}},
		"the host's, not passed": {nil, "amdgpu", "0000:03:00.0", cards{}},
		"Intel's card":           {[]string{"dev/dri/renderD128"}, "i915", "0000:03:00.0", cards{vulkan: true}},
		"Intel's in a processor": {[]string{"dev/dri/renderD128"}, "i915", "0000:00:02.0", cards{}},
		"a virtual screen":       {[]string{"dev/dri/renderD128"}, "virtio-pci", "0000:00:01.0", cards{}},
	} {
		root := t.TempDir()
		for _, file := range c.files {
			check(t, os.MkdirAll(filepath.Join(root, file), 0o755))
		}
		if c.driver != "" {
			device, node := filepath.Join(root, "sys/devices", c.address), filepath.Join(root, "sys/class/drm/renderD128")
			check(t, errors.Join(os.MkdirAll(device, 0o755), os.MkdirAll(node, 0o755),
				os.Symlink(device, filepath.Join(node, "device")), os.Symlink("../drivers/"+c.driver, filepath.Join(device, "driver"))))
		}
		if got := findCards(root); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
