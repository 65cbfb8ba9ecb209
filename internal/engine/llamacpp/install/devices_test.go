package install

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/text/size"
)

func TestParseDevices(t *testing.T) {
	const text = `ggml_vulkan: 0 = Iris(R) Xe (Mesa) | uma: 1 | fp16: 1
ggml_vulkan: 1 = Radeon (RADV) (radv) | uma: 0 | fp16: 1
Available devices:
  CUDA0: NVIDIA L4 (22563 MiB, 22373 MiB free)
  Vulkan0: Iris(R) Xe (4096 MiB, 4000 MiB free)
  Vulkan1: Radeon (RADV) (8192 MiB, 17592186044400 MiB free)
  MTL0: Apple M2 (10922 MiB, 10921 MiB free)
  BLAS: Accelerate (0 MiB, 0 MiB free)
`
	want := []Device{
		{ID: "CUDA0", Backend: "CUDA", Name: "NVIDIA L4", Memory: 22563 * size.MiB, Free: 22373 * size.MiB},
		{ID: "Vulkan0", Backend: "Vulkan", Name: "Iris(R) Xe", Memory: 4096 * size.MiB, Free: 4000 * size.MiB, Integrated: true},
		{ID: "Vulkan1", Backend: "Vulkan", Name: "Radeon (RADV)", Memory: 8192 * size.MiB},
		{ID: "MTL0", Backend: "Metal", Name: "Apple M2", Memory: 10922 * size.MiB, Free: 10921 * size.MiB, Integrated: true},
	}
	if diff := cmp.Diff(want, ParseDevices(text)); diff != "" {
		t.Error(diff)
	}
}
