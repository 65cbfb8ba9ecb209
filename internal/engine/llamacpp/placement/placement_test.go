package placement

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/install"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/sys/host"
	"drayman/internal/text/size"
)

const gib = size.GiB

func TestDevicesThatAPlanIsOffered(t *testing.T) {
	const (
		iris     = "ggml_vulkan: 0 = Intel(R) Iris(R) Xe Graphics (Mesa) | uma: 1\n  Vulkan0: Intel(R) Iris(R) Xe Graphics (16000 MiB, 9000 MiB free)\n"
		arc      = "  Vulkan1: Intel(R) Arc(TM) A750 Graphics (8128 MiB, 7400 MiB free)\n"
		geforce  = "  Vulkan2: NVIDIA GeForce RTX 4060 (8188 MiB, 7400 MiB free)\n"
		llvmpipe = "  Vulkan0: llvmpipe (LLVM 21.1.8, 256 bits) (32000 MiB, 30000 MiB free)\n"
		cuda     = "  CUDA0: NVIDIA GeForce RTX 4060 (7807 MiB, 7000 MiB free)\n"
	)
	nvidia := []host.GPU{{Index: 1, Vendor: host.NVIDIA, Total: 8 * gib}}
	amd := []host.GPU{{Vendor: host.AMD, Total: 8 * gib}, {Index: 1, Vendor: host.AMD, Total: 24 * gib}}
	for _, c := range []struct {
		name, listed string
		cards        []host.GPU
		named        []int
		want         string
	}{
		{"a build for the CPU", "", nvidia, nil, "[] map[]"},
		{"CUDA takes the host's numbers", cuda, nvidia, nil, "[1] map[]"},
		{"two back ends for one card", cuda + geforce, nvidia, nil, "[1] map[]"},
		{"CUDA without nvidia-smi", cuda, nil, nil, "[0] map[0:CUDA0]"},
		{"Jetson", "  CUDA0: Orin (32700 MiB, 30000 MiB free)\n", nil, nil, "[0] map[0:CUDA0] in 31.9 GiB of RAM"},
		{"Metal", "  MTL0: Apple M2 (10922 MiB, 10922 MiB free)\n  BLAS: Accelerate (0 MiB, 0 MiB free)\n", nil, nil, "[0] map[] in 10.7 GiB of RAM"},
		{"an integrated GPU alone", iris, nil, nil, "[0] map[0:Vulkan0] in 15.6 GiB of RAM"},
		{"an integrated GPU beside a card", iris + arc, nil, nil, "[0] map[0:Vulkan1]"},
		{"the same on SYCL", "  SYCL0: Intel(R) UHD Graphics 770 (29000 MiB, 29000 MiB free)\n  SYCL1: Intel(R) Arc(TM) B580 Graphics (11605 MiB, 11000 MiB free)\n", nil, nil, "[0] map[0:SYCL1]"},
		{"cards of two makers", iris + arc + geforce, nvidia, nil, "[2 1] map[1:Vulkan2 2:Vulkan1]"},
		{"Vulkan's order is not the bus's", "  Vulkan0: Radeon RX 7900 XTX (RADV) (24560 MiB, 1 MiB free)\n  Vulkan1: Radeon RX 7600 (RADV) (8176 MiB, 1 MiB free)\n", amd, []int{0}, "[0] map[0:Vulkan1]"},
		{"a software driver", llvmpipe, nil, nil, "[] map[]"},
		{"a software driver on request", llvmpipe, nil, []int{0}, "[0] map[0:Vulkan0] in 31.2 GiB of RAM"},
		{"a card that is not there", iris + arc, nil, []int{4}, "`gpus` names card 4, but its engine can use only 0 (Intel(R) Arc(TM) A750 Graphics), 1 (Intel"},
		{"both sorts", iris + arc, nil, []int{0, 1}, "`gpus` names both a card and a GPU that works in RAM"},
	} {
		devices := Match(install.ParseDevices(c.listed), c.cards, 32*gib)
		in := plan.Input{GPUs: c.named}
		Use(&in, devices)
		got := fmt.Sprint(in.GPUs, in.DeviceIDs)
		if in.Unified {
			got += " in " + size.Format(in.UnifiedLimit) + " of RAM"
		}
		if err := CheckNumbers(c.named, devices); err != nil && strings.HasPrefix(err.Error(), c.want) {
			continue
		} else if err != nil || got != c.want {
			t.Errorf("%s: got %s and %v, want %s", c.name, got, err, c.want)
		}
	}
}

var (
	budget  = size.Pools{size.RAM: 20 * gib, "gpu0": 7782 * size.MiB}
	desktop = map[string]host.Pool{size.RAM: {Total: 24 * gib, Free: gib}, "gpu0": {Total: 8 * gib, Free: 7475 * size.MiB}}
)

func TestRoomFollowsOnlyChangesThatMatter(t *testing.T) {
	n := NewNeeds(t.TempDir())
	for _, step := range []struct {
		why                      string
		available, planned, room int64 // MiB of gpu0
	}{
		{"it still fits", 7200, 7100, 7168},
		{"a little more is not worth another launch", 7900, 6900, 7168},
		{"a small model is not in the way of a game", 3000, 2000, 7168},
		{"a large one is", 3000, 6900, 2560},
		{"the game has ended", 7475, 2500, 7168},
	} {
		before := n.Current("", budget, desktop)
		replan := n.Offer(size.Pools{"gpu0": step.available * size.MiB}, size.Pools{"gpu0": step.planned * size.MiB})
		after := n.Current("", budget, desktop)
		if want := (size.Pools{size.RAM: 20 * gib, "gpu0": step.room * size.MiB}); !maps.Equal(after.Room, want) || replan == before.Equal(after) {
			t.Errorf("%s: got %v, and replan is %t", step.why, after.Room, replan)
		}
	}
}

func TestWhatIsLearnedLapses(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		n := NewNeeds(dir)
		current := func(n *Needs, identity string) Terms { return n.Current(identity, budget, desktop) }
		current(n, "a")
		n.Need(40000)
		n.RanOut(size.Pools{"gpu0": 5 * gib})
		time.Sleep(promptMemory - time.Minute)
		n.Expect(39000)
		time.Sleep(promptMemory - time.Minute)
		n.Expect(5000)
		if got := current(n, "a"); got.Needed != 40000 || got.Room["gpu0"] != 5*gib {
			t.Errorf("while long prompts come: %+v", got)
		}
		time.Sleep(2 * time.Minute)
		if got := current(n, "a"); got.Needed != 0 || !got.RanOut {
			t.Errorf("an hour after the last: %+v", got)
		}
		if !current(NewNeeds(dir), "a").RanOut || current(NewNeeds(dir), "another engine").RanOut {
			t.Error("a lesson should outlast a restart, but not a change")
		}
		time.Sleep(oomLimitsLifetime)
		if got := current(NewNeeds(dir), "a"); got.RanOut {
			t.Errorf("after a week: %+v", got)
		}
	})
}

func TestATakenCardDoesNotBarAModel(t *testing.T) {
	in := plan.Input{Weights: gguftest.File(t, gguftest.Llama8B), GPUs: []int{0}}
	for ram, onCard := range map[int64]bool{20 * gib: false, 3 * gib: true} {
		terms := Terms{Budget: size.Pools{size.RAM: ram, "gpu0": 7 * gib}, Fit: launch.Fit{Room: size.Pools{size.RAM: ram, "gpu0": 0}}}
		if l, err := terms.Plan(in); err != nil || l.Memory[size.RAM] > ram || (l.Memory["gpu0"] > 0) != onCard {
			t.Errorf("with %s of RAM it takes %v: %v", size.Format(ram), l.Memory, err)
		}
	}
}
