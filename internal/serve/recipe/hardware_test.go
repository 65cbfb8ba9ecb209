package recipe

import (
	"os"
	"path/filepath"
	"testing"
)

func TestNeededGPUs(t *testing.T) {
	for _, tc := range []struct {
		want int
		r    Recipe
	}{
		{0, Recipe{Engine: VLLM, Config: "max-model-len: 8k\n"}},
		{8, Recipe{Engine: TRTLLM, GPUs: 4, Config: "tensor_parallel_size: 8\n"}},
		{16, Recipe{Engine: TRTLLM, Config: "tensor_parallel_size: 4\npipeline_parallel_size: 2\ncontext_parallel_size: 2\nmoe_expert_parallel_size: 4\n"}},
		{4, Recipe{Engine: TRTLLM, Args: []string{"--ep_size", "4"}}},
		{8, Recipe{Engine: VLLM, Args: []string{"-tp", "4", "--data-parallel-size=2"}}},
		{16, Recipe{Engine: SGLang, Config: "tp-size: 8\ndp: 2\n"}},
		{8, Recipe{Engine: SGLang, Args: []string{"--tp", "8", "--dp", "8", "--enable-dp-attention"}}},
		{8, Recipe{Engine: VLLM, Hardware: "8xH100"}},
		{2, Recipe{Engine: LlamaCpp, Cards: []int{0, 3}}},
	} {
		if got := tc.r.NeededGPUs(); got != tc.want {
			t.Errorf("%+v: got %d, want %d", tc.r, got, tc.want)
		}
	}
}

func TestARecipeForAnyHardwareKeepsToItsKindOfDevice(t *testing.T) {
	for device, want := range map[string][3]bool{ // trtllm-serve, vLLM on two cards, llama.cpp on the CPU alone
		"h100": {true, true, false}, "NVIDIA RTX PRO 6000": {true, true, false}, "rtx4090": {true, true, false}, "GB300": {true, true, false},
		"mi300x": {false, true, false}, "Intel Arc A770": {false, true, false}, "Apple M3": {false, true, false},
		"cpu": {false, false, true}, "AMD EPYC, 16 cores": {false, false, true},
	} {
		got := [3]bool{
			Recipe{Engine: TRTLLM}.RunsOn(device), Recipe{Engine: VLLM, GPUs: 2}.RunsOn(device), Recipe{Engine: LlamaCpp, Cards: []int{}}.RunsOn(device),
		}
		if got != want {
			t.Errorf("%s: got %v, want %v", device, got, want)
		}
	}
}

func TestACheckoutsCuratedRowsAreFoundOnlyForEnoughCards(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"database/lookup.yaml": "- {model: org/small, gpu: H100, isl: 1024, osl: 1024, concurrency: 4, num_gpus: 1, config_path: examples/configs/database/a.yaml}\n",
		"curated/lookup.yaml": "- {model: org/large, scenario: Min Latency, gpu_compatibility: Any, config_path: examples/configs/curated/wide.yaml}\n" +
			"- {model: org/vague, scenario: Min Latency, gpu_compatibility: B200, config_path: examples/configs/curated/absent.yaml}\n",
		"curated/wide.yaml": "tensor_parallel_size: 8\n",
	} {
		path := filepath.Join(root, "examples/configs", name)
		same(t, nil, os.MkdirAll(filepath.Dir(path), 0o700))
		same(t, nil, os.WriteFile(path, []byte(text), 0o600))
	}
	for _, folder := range []string{"", "examples/configs"} {
		read, _, err := NewCatalog(nil).Read(Source{Path: filepath.Join(root, folder)})
		same(t, nil, err)
		same(t, 3, len(read))
		c := NewCatalog(read)
		for _, q := range []Query{{Model: "large", GPU: "8xb200"}, {Model: "large", GPU: "h200"}, {Model: "vague", GPU: "b200"}} {
			_, err := c.Find(q)
			same(t, nil, err)
		}
		for q, why := range map[Query]string{
			{Model: "large", GPU: "4xb200"}:          "with at most 4 GPUs, only: 8x any NVIDIA GPU",
			{Model: "large", GPU: "B200x4"}:          "with at most 4 GPUs",
			{Model: "large", GPU: "4xb200", GPUs: 8}: "with at most 4 GPUs",
			{Model: "large", GPU: "cpu"}:             `on "cpu", only: any NVIDIA GPU`,
			{Model: "large", GPU: "8xmi300x"}:        `on "mi300x"`,
			{Model: "vague", GPU: "8xb200"}:          "an unknown number of B200",
		} {
			_, err := c.Find(q)
			says(t, err, why)
		}
	}
}
