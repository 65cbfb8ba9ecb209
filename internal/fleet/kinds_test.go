package fleet

import (
	"strings"
	"testing"

	"drayman/internal/text/size"
)

func TestKindName(t *testing.T) {
	for _, c := range []struct {
		hardware string
		mib      int64
		want     string
	}{
		{"2x NVIDIA L4", 23034, "2x-nvidia-l4-24gib"},
		{"NVIDIA A100-SXM4-80GB", 81920, "nvidia-a100-sxm4-80gb"},
		{"NVIDIA GeForce RTX 4060 Ti", 16380, "nvidia-rtx-4060-ti-16gib"},
		{"Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz, 56 cores", 128_700, "intel-xeon-e5-2680-v4-56-cores-128gib"},
		{"Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz, 56 cores", 127_500, "intel-xeon-e5-2680-v4-56-cores-128gib"},
		{"AMD EPYC 7763 64-Core Processor, 128 cores", 515_000, "amd-epyc-7763-128-cores-512gib"},
		{"Apple M3 Max, 14 cores", 36 << 10, "apple-m3-max-14-cores-36gib"},
	} {
		if got := KindName(c.hardware, c.mib*size.MiB); got != c.want {
			t.Errorf("%s with %d MiB is %s, want %s", c.hardware, c.mib, got, c.want)
		}
	}
}

func TestAKindIsAsLargeAsItsSmallestNodeAtWork(t *testing.T) {
	node := func(name string, state State, card int64) Node {
		return Node{Name: name, State: state, Report: Report{Room: Room{Budget: size.Pools{size.RAM: 1000 - card, "gpu0": card}, GPUs: []int{0}}}}
	}
	k := Kind{Nodes: []Node{node("gone", Lost, 10), node("large", Serving, 80), node("small", Serving, 40)}}
	if larger, _ := k.Uneven(); k.Smallest().Name != "small" || larger != "large" || k.Stalled() != "" {
		t.Errorf("smallest %s, larger %s, stalled %q", k.Smallest().Name, larger, k.Stalled())
	}
	k.Nodes[1].State, k.Nodes[2].Room.Problem = Drained, "no engine"
	if why := k.Stalled(); k.Smallest().Name != "gone" || !strings.HasSuffix(why, "gone is lost; large is drained; small cannot check models: no engine") {
		t.Errorf("smallest %s, stalled %q", k.Smallest().Name, why)
	}
}
