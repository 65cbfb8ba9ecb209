package plan_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/text/size"
)

// The engine counts only its buffers. The estimate has to leave a real driver at least leastSpare beside them,
// and should not waste more than mostSpare of a card.
const (
	leastSpare = 384 * size.MiB
	mostSpare  = 1536 * size.MiB
)

// sumByCard adds up the MiB in the lines of text that match. The first group is the card's number.
func sumByCard(text, pattern string) size.Pools {
	pools := size.Pools{}
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		for _, figure := range match[2:] {
			mib, _ := strconv.ParseFloat(figure, 64)
			pools["gpu"+match[1]] += int64(mib * float64(size.MiB))
		}
	}
	return pools
}

func wantSpare(t *testing.T, name string, estimate, engine size.Pools) {
	t.Helper()
	delete(estimate, size.RAM)
	t.Logf("%s: estimated %s; the engine has %s", name, estimate, engine)
	for _, pool := range estimate.Max(engine).Names() {
		if spare := estimate[pool] - engine[pool]; spare < leastSpare || spare > mostSpare || engine[pool] == 0 {
			t.Errorf("%s: the estimate leaves %d MiB of %s beside the engine's buffers", name, spare/size.MiB, pool)
		}
	}
}

// projected returns what llama-server works out that a launch takes of each card. It is stopped before it loads.
func projected(t *testing.T, l launch.Launch) size.Pools {
	t.Helper()
	args := slices.Concat(l.Command[1:], []string{"--fit", "on", "--log-verbosity", "4"})
	args[slices.Index(args, launch.SocketVar)] = "projected.sock"
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	cmd := exec.CommandContext(ctx, l.Command[0], args...)
	cmd.Dir = t.TempDir()
	output, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var log strings.Builder
	for lines := bufio.NewScanner(output); lines.Scan() && !strings.Contains(lines.Text(), "- Host"); {
		log.WriteString(lines.Text() + "\n")
	}
	stop()
	_ = cmd.Wait() // it was killed
	pools := sumByCard(log.String(), `- RPC(\d) .* \( *(\d+) =`)
	if projector := regexp.MustCompile(`usage of mmproj is (\d+)`).FindStringSubmatch(log.String()); projector != nil && !slices.Contains(args, "--no-mmproj-offload") {
		mib, _ := strconv.ParseInt(projector[1], 10, 64)
		pools["gpu0"] += mib * size.MiB
	}
	return pools
}

// The devices are RPC's, because the software Vulkan driver takes no tensor above 128 MiB.
func TestSoakTableAgainstTheEnginesProjection(t *testing.T) {
	build := plantest.WithDevices(t)
	t.Setenv("LLAMA_ARG_RPC", build.RPC(t, 2*size.GiB)+","+build.RPC(t, 2*size.GiB))
	for _, c := range table(t) {
		if c.in.Unified { // what the GPU may use of the Mac's RAM is then a card
			c.in.Unified, c.in.Budget["gpu0"] = false, c.in.UnifiedLimit
		}
		c.in.Binary, c.in.DeviceIDs = build.Program("llama-server"), map[int]string{0: "RPC0", 1: "RPC1"}
		l := mustPlan(t, c.in)
		wantSpare(t, c.model+" on "+c.machine, l.Memory, projected(t, l))
		c.in.Needed = l.MaxContext
		l = mustPlan(t, c.in)
		wantSpare(t, c.model+" on "+c.machine+" with its largest context", l.Memory, projected(t, l))
	}
}

func TestSoakPlacementsRunOnVulkan(t *testing.T) {
	build, vulkanIDs := plantest.WithDevices(t), map[int]string{0: "Vulkan0", 1: "Vulkan1"}
	for name, value := range build.Vulkan(t) {
		t.Setenv(name, value)
	}
	t.Setenv("DRAYMAN_TEST_LLAMA_SERVER", build.Program("llama-server"))
	small := gguftest.Spec{Layers: 8, Width: 512, Heads: 8, Type: gguf.Q8}
	dense := gguftest.File(t, small)
	small.Family, small.Experts = gguftest.Qwen3MoE, 8
	experts := gguftest.File(t, small)
	for _, c := range []struct {
		weights, projector string
		cards              []int
		short              int64 // MiB that the first card lacks for all of the model
		want               string
	}{
		{dense, "", []int{0}, 0, "all 9 layers on gpu0"},
		{dense, "", []int{1}, 0, "all 9 layers on gpu1"},
		{dense, "", []int{0}, 30, "of 9 layers on gpu0"},
		{dense, "", []int{0, 1}, 30, "all 9 layers on gpu0 ("},
		{experts, "", []int{0}, 50, "all 9 layers on gpu0, the experts of"},
		{experts, "", []int{0, 1}, 110, "all 9 layers on gpu0 ("},
		{dense, gguftest.ProjectorFile(t, gguftest.ProjectorSpec{ModelWidth: 512}), []int{1}, 0, "all 9 layers on gpu1"},
	} {
		t.Run(c.want, func(t *testing.T) {
			in := plan.Input{Weights: c.weights, Projector: c.projector, Context: 4096, GPUs: c.cards[:1], DeviceIDs: vulkanIDs}
			each := mustPlan(t, in).Memory[size.GPU(c.cards[0])] - c.short*size.MiB
			log := filepath.Join(t.TempDir(), "log")
			in.GPUs, in.Budget, in.Args = c.cards, size.Pools{"gpu0": each, "gpu1": each}, []string{"--log-file", log, "--log-verbosity", "4"}
			s := plantest.Start(t, in)
			if !strings.Contains(s.Placement, c.want) {
				t.Errorf("it has %s", s.Placement)
			}
			reply := s.Post(t, "/completion", map[string]any{"prompt": "aa", "n_predict": 4}).Get("content").Str
			if !regexp.MustCompile(`^[a-z]{4}$`).MatchString(reply) {
				t.Errorf("it answers %q", reply)
			}
			text, err := os.ReadFile(log)
			if err != nil {
				t.Fatal(err)
			}
			wantSpare(t, s.Placement, s.Memory, sumByCard(string(text), `Vulkan(\d) +(?:model|KV|compute) buffer size = +([\d.]+) MiB`))
		})
	}
}
