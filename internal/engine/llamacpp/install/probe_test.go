package install

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/text/size"
)

func TestProbeIsKeptUntilTheProgramChanges(t *testing.T) {
	m := newRig(t)
	const answers = `echo 'Available devices:
  BLAS: MKL (0 MiB, 0 MiB free)
  Vulkan0: Radeon (RADV) (8192 MiB, 0 MiB free)
I system_info: n_threads = 1 (n_threads_batch = 1) / 1 | CUDA : USE_GRAPHS = 1 | CPU : SSE3 = 1 | AVX = 0 | AVX2 = 1 | '
`
	for i, version := range []string{"100", "2000"} {
		m.script(program, answers+"echo 'version: "+version+" (abc)'")
		for range 2 {
			b, err := Find(m.data, "")
			check(t, err)
			b, err = Probe(t.Context(), b)
			check(t, err)
			want := []any{"b" + version, []string{"SSE3", "AVX2"}, []Device{{ID: "Vulkan0", Backend: "Vulkan", Name: "Radeon (RADV)", Memory: 8 * size.GiB}}, i + 1}
			if diff := cmp.Diff(want, []any{b.Version, b.CPUFeatures, b.Devices, strings.Count(m.calls(program), "--version")}); diff != "" {
				t.Error(diff)
			}
		}
	}
}

func TestAdvice(t *testing.T) {
	m, fast := newRig(t), []string{"AVX", "AVX2"}
	for _, c := range []struct {
		build Build
		cards cards
		want  string
	}{
		{Build{CPUFeatures: fast}, cards{}, ""},
		{Build{}, cards{}, ""},
		{Build{CPUFeatures: fast, Devices: []Device{{}}}, cards{vulkan: true}, ""},
		{Build{CPUFeatures: []string{"SSE3"}}, cards{}, "drayman engine upgrade"},
		{Build{CPUFeatures: []string{"SSE3"}, Origin: OriginConfigured}, cards{}, "remove `engine_path`"},
		{Build{CPUFeatures: fast}, cards{vulkan: true}, "mesa-vulkan-drivers"},
		{Build{CPUFeatures: fast}, cards{cuda: true, vulkan: true}, "libegl1"},
	} {
		m.cards = c.cards
		got := strings.Join(Advice(c.build), "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: got %q, want %q", c.build, got, c.want)
		}
	}
}

func TestVersionsOldAndNew(t *testing.T) {
	for text, want := range map[string]string{
		"version: 9222 (3c585b3)": "b9222", "version: 1 (3c585b3)": "3c585b3",
		"version: 0.4.1-dev (build 10991, commit 930e2fa59)": "b10991", "version: 0.2.0-dev (build 1, commit 930e2fa59)": "930e2fa59",
		"version: 0.4.1": "v0.4.1",
	} {
		if got := parseVersion("load_backend: loaded\n" + text + "\nbuilt with GNU"); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
