package recipe

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/config"
)

func model(t *testing.T, keys string) config.Model {
	t.Helper()
	c, err := config.Parse("/d/f.yaml", []byte("state_dir: s\ndata_dir: d\nmodels: {m: {recipe: r, "+keys+"}}"))
	if err != nil {
		t.Fatal(err)
	}
	return c.Models["m"]
}

func TestCommands(t *testing.T) {
	const end = " --host 127.0.0.1 --port ${PORT}"
	for _, c := range []struct {
		recipe, keys, want, name string
		slots, context           int
	}{
		{
			"engine: vLLM, num_gpus: 2, concurrency: 8, context: 32k, args: --dtype auto", "hot: true",
			"vllm serve a/b --max-model-len 32768 --tensor-parallel-size 2 --dtype auto", "a/b", 8, 32768,
		},
		{
			"engine: vllm, num_gpus: 2, args: -tp 2 --max_model_len=9k --max-num-seqs 5 --seed -1 --enforce-eager --served-model-name x", "args: --tensor-parallel-size 4 --no-enforce-eager",
			"vllm serve a/b --max_model_len=9k --max-num-seqs 5 --seed -1 --served-model-name x --tensor-parallel-size 4 --no-enforce-eager", "x", 5, 9000,
		},
		{
			"engine: sglang, slots: 4, args: --context-length 9", "engine: sglang, source: ./w, engine_path: /v/sglang, slots: 1, context: 100",
			"/v/sglang serve --model-path /d/w --context-length 100 --max-running-requests 1", "/d/w", 1, 100,
		},
		{
			"engine: trtllm, num_gpus: 4, slots: 3, context: 20", "engine: trtllm-serve, source: 'hf:c/d'",
			"trtllm-serve c/d --max_seq_len 20 --max_batch_size 3 --tp_size 4", "c/d", 3, 20,
		},
	} {
		m, _, err := Files{}.Apply(model(t, c.keys), mustRead(t, "{recipe_version: 1, model: a/b, "+c.recipe+"}")[0])
		same(t, []any{nil, c.want + end, c.name, c.slots, c.context}, []any{err, strings.Join(m.Cmd, " "), m.UpstreamName, m.Slots, m.Context})
	}
}

func TestAContextIsWrittenIntoTheConfig(t *testing.T) {
	f, r := Files{StateDir: t.TempDir(), Root: t.TempDir()}, mustRead(t, oldRow)[0]
	_, _, err := f.Apply(model(t, "hot: true"), r)
	says(t, err, "not at hand")
	const text = "max_seq_len: 9020\nmax_num_tokens: 8100\nnew:\n  a: 1\n"
	write(t, filepath.Join(f.Root, r.ConfigPath), text)
	for keys, want := range map[string][2]string{
		"gpus: [2, 3]":                 {text, "a benchmark's size"},
		"gpus: [2, 3], context: 32768": {"max_num_tokens: 8100\nnew:\n  a: 1\nmax_seq_len: 32768\n", "max_num_tokens is 8100"},
	} {
		m, warnings, err := f.Apply(model(t, keys), r)
		if err != nil {
			t.Fatal(err)
		}
		got, _ := os.ReadFile(m.Cmd[3])
		same(t, []any{want[0], 1, 16, "2,3"}, []any{string(got), len(warnings), m.Slots, m.Env["CUDA_VISIBLE_DEVICES"]})
		says(t, warnings, want[1])
	}
}

func TestAMeasuredRecipeComesLastUnlessTheModelDiffers(t *testing.T) {
	r := Recipe{Origin: Tuned, Engine: LlamaCpp, Slots: 4, Context: 2048, Args: strings.Fields("--threads 2 -fa on")}
	m, warnings, _ := Files{}.Apply(model(t, "source: a, args: --seed 1 -t 2"), r)
	same(t, []any{"--seed 1 -t 2 --threads 2 -fa on", 4, 2048, 0}, []any{strings.Join(m.Args, " "), m.Slots, m.Context, len(warnings)})
	m, warnings, _ = Files{}.Apply(model(t, "source: a, args: -t 3, slots: 1"), r)
	same(t, []any{"-t 3 -fa on", 1}, []any{strings.Join(m.Args, " "), m.Slots})
	says(t, warnings, "`slots`, `--threads`", "not the launch that was measured")
}

func TestMismatches(t *testing.T) {
	vllm := mustRead(t, own)[0]
	for keys, want := range map[string]string{"source: a": "add `engine: vllm`", "engine: sglang": "not for sglang", "args: --port=1": "cannot have --port"} {
		_, _, err := Files{}.Apply(model(t, keys), vllm)
		says(t, err, want)
	}
	_, _, err := Files{}.Apply(model(t, "hot: true"), Recipe{Engine: LlamaCpp})
	says(t, err, "`source:`")
}

func TestAShellReadsThePrintedCommandAsItIs(t *testing.T) {
	r := Recipe{
		Engine: TRTLLM, Model: "a b/$(echo no)", ConfigPath: "it's/`echo no`.yaml", Env: map[string]string{"A": "x; echo no"},
		Args: []string{"--json", `{"a": [1]}`, "", "~", "*", "#", `\`},
	}
	dir := t.TempDir()
	if err := os.Chmod(write(t, filepath.Join(dir, TRTLLM), "#!/bin/sh\nprintf '%s|' \"$A\" \"$@\"\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", r.shell(""))
	cmd.Env = []string{"PATH=" + dir, RootVar + "=/my dir"}
	out, err := cmd.Output()
	same(t, []any{nil, "x; echo no|a b/$(echo no)|--config|/my dir/it's/`echo no`.yaml|--json|{\"a\": [1]}||~|*|#|\\|--host|127.0.0.1|"}, []any{err, string(out)})
	same(t, `llama-server --model "${GGUF}" --ctx-size 200 --parallel 2 --host 127.0.0.1`, Recipe{Engine: LlamaCpp, Model: "chat", Context: 100, Slots: 2}.shell(""))
}
