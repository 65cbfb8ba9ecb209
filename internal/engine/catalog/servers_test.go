package catalog

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/core/launch"
	"drayman/internal/engine/pyserver"
	"drayman/internal/engine/pyserver/pyservertest"
	"drayman/internal/model/library"
	"drayman/internal/text/size"
)

// eightB has the shape of Qwen3-8B, which caches 144 KiB a token.
const eightB = `{"model_type":"qwen3","hidden_size":4096,"num_hidden_layers":36,"num_attention_heads":32,"num_key_value_heads":8,
"head_dim":128,"vocab_size":151936,"max_position_embeddings":40960}`

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// input is a model of 16 GiB on cards of so many GiB, of which the budget has 95%.
func input(t *testing.T, config, template string, cards ...int64) pyserver.Input {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "config.json"), config)
	write(t, filepath.Join(dir, "chat_template.jinja"), template)
	model, err := pyserver.ReadModel(library.Model{Path: dir, Files: []library.File{{Path: "model.safetensors", Size: 16 * size.GiB}}})
	if err != nil {
		t.Fatal(err)
	}
	in := pyserver.Input{Model: model, Name: "qwen:8b", Slots: 8, Budget: size.Pools{size.RAM: 64 * size.GiB}}
	for i, total := range cards {
		in.Cards = append(in.Cards, pyserver.Card{Index: i, Pool: size.GPU(i), Total: total * size.GiB})
		in.Budget[size.GPU(i)] = total * size.GiB * 95 / 100
	}
	return in
}

// described returns the launch as one line, or the error.
func described(engine string, in pyserver.Input) string {
	server, _ := Server(engine)
	if err := server.Check(in); err != nil {
		return err.Error()
	}
	l, err := server.Plan(in)
	if err != nil {
		return err.Error()
	}
	text := fmt.Sprintf("%s ; cards %s; holds %s", strings.Join(l.Command, " "), l.Env["CUDA_VISIBLE_DEVICES"], l.Memory)
	for pool, bytes := range l.Memory {
		if bytes > in.Budget[pool] {
			text += "; over budget"
		}
	}
	if l.Sleep != nil {
		text += fmt.Sprintf("; asleep %s", l.Sleep.Memory)
	}
	return text
}

// check takes words that must be there, or after a ! must not.
func check(t *testing.T, name, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if words, absent := strings.CutPrefix(want, "!"); strings.Contains(got, words) == absent {
			t.Errorf("%s: want %q in\n%s", name, want, got)
		}
	}
}

func TestPlansFitTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		engine string
		cards  []int64
		change func(*pyserver.Input)
		want   []string
	}{
		"a large card is not filled": {launch.VLLM, []int64{24, 80}, nil, []string{
			"--max-model-len 40960 ", "--gpu-memory-utilization 0.480 ", "cards 1;", "--uds ${SOCKET}", "!--port", "--enable-sleep-mode", "asleep 1.1 GiB gpu1, 19 GiB ram",
		}},
		"a small card shortens the context": {launch.VLLM, []int64{24}, nil, []string{"--max-model-len 18432 ", "--gpu-memory-utilization 0.903 ", "!over budget"}},
		"two cards keep it":                 {launch.VLLM, []int64{24, 24, 24}, nil, []string{"--max-model-len 40960 ", "--tensor-parallel-size 2 ", "cards 0,1;", "!over budget"}},
		"the user's context is kept":        {launch.VLLM, []int64{24}, func(in *pyserver.Input) { in.Context = 40000 }, []string{"--max-model-len 40000 ", "over budget"}},
		"declared memory is filled": {
			launch.VLLM, []int64{80}, func(in *pyserver.Input) { in.Fill = size.Pools{"gpu0": 60 * size.GiB} }, []string{"--gpu-memory-utilization 0.735 ", "60 GiB gpu0"},
		},
		"the CPU": {
			launch.VLLM, []int64{24}, func(in *pyserver.Input) { in.Build.CPU = true }, []string{"--kv-cache-memory-bytes ", "!sleep", "!gpu0", "!over budget"},
		},
		"shared memory": {launch.VLLM, []int64{64}, func(in *pyserver.Input) { in.Cards[0].Pool = size.RAM }, []string{"--gpu-memory-utilization 0.600 ", "!sleep"}},
		"no card":       {launch.VLLM, nil, nil, []string{"needs a GPU"}},
		"three cards":   {launch.VLLM, []int64{24, 24, 24}, func(in *pyserver.Input) { in.UseAll = true }, []string{"32 attention heads"}},
		"the user's flags win": {
			launch.VLLM, []int64{80}, func(in *pyserver.Input) { in.Args = []string{"--scheduling_policy=fcfs", "--no-enable-sleep-mode"} }, []string{"!priority", "!asleep"},
		},
		"never asleep": {launch.VLLM, []int64{80}, func(in *pyserver.Input) { in.NeverSleeps = true }, []string{"!sleep"}},
		"a port":       {launch.VLLM, []int64{80}, func(in *pyserver.Input) { in.Args = []string{"--port=1"} }, []string{"cannot have --port"}},
		"SGLang": {launch.SGLang, []int64{80}, nil, []string{
			"--served-model-name=qwen-8b ", "--host 127.0.0.1 ", "--max-total-tokens 144179 ", "--tool-call-parser auto", "!memory-saver",
		}},
	} {
		in := input(t, eightB, "", c.cards...)
		if c.change != nil {
			c.change(&in)
		}
		check(t, name, described(c.engine, in), c.want...)
	}
}

func TestVLLMsParsersFollowTheTemplate(t *testing.T) {
	for _, c := range []struct{ family, template, tools, reasoning string }{
		{"qwen3_5", "<tool_call> <parameter= add_generation_prompt enable_thinking <think>", "qwen3_coder", "qwen3"},
		{"qwen3", "<tool_call> <think></think> add_generation_prompt", "hermes", ""},
		{"qwen3", "<tool_call> </think> add_generation_prompt <think>", "hermes", "deepseek_r1"},
		{"gpt_oss", "", "openai", "openai_gptoss"},
		{"llama", "ipython", "llama3_json", ""},
		{"llama", "add_generation_prompt", "", ""},
	} {
		got := described(launch.VLLM, input(t, strings.Replace(eightB, "qwen3", c.family, 1), c.template, 80))
		for flag, parser := range map[string]string{"--enable-auto-tool-choice --tool-call-parser ": c.tools, "--reasoning-parser ": c.reasoning} {
			if parser == "" {
				flag = "!" + flag
			}
			check(t, c.template, got, flag+parser)
		}
	}
}

func TestABuildIsReadFromItsFiles(t *testing.T) {
	for _, c := range []struct{ engine, record, file, text, want string }{
		{launch.VLLM, "vllm-0.36.0", "renderers/online_renderer.py", "--enable-prompt-token-ids", "--enable-prompt-token-ids"},
		{launch.VLLM, "vllm-0.32.0", "renderers/online_renderer.py", "", "!--enable-prompt-token-ids"},
		{launch.VLLM, "vllm-0.36.0+cpu", "envs.py", "", "--kv-cache-memory-bytes"},
		{launch.SGLang, "sglang-1.0.1", "srt/environ.py", "SGLANG_ADMIN_API_KEY", "--enable-memory-saver --enable-weights-cpu-backup"},
	} {
		venv := t.TempDir()
		write(t, filepath.Join(venv, "lib/python3.12/site-packages", c.record+".dist-info", "METADATA"), "")
		write(t, filepath.Join(venv, "lib/python3.12/site-packages", c.engine, c.file), c.text)
		server, _ := Server(c.engine)
		in := input(t, eightB, "", 80)
		in.Build = server.BuildAt(filepath.Join(venv, "bin", c.engine))
		check(t, c.record, described(c.engine, in), c.want)
	}
}

func TestTheUsersOwnServerSleepsOnlyIfItsFlagsAllow(t *testing.T) {
	for command, want := range map[string]string{
		"vllm serve m --enable-sleep-mode --max-num-seqs 3 --max-model-len=512":            "3 512 false",
		"vllm env VLLM_SERVER_DEV_MODE=1 vllm serve m --enable-sleep-mode":                 "8 0 true",
		"sglang serve --enable-memory-saver":                                               "8 0 false",
		"sglang serve --enable-memory-saver --enable-weights-cpu-backup":                   "8 0 true",
		"sglang serve --enable-memory-saver --enable-weights-cpu-backup --admin-api-key k": "8 0 false",
	} {
		l := launch.Launch{Command: strings.Fields(command), Slots: 8}
		server, _ := Server(l.Command[0])
		server.Adopt(&l, false)
		check(t, command, fmt.Sprint(l.Slots, l.Context, l.Sleep != nil), want)
	}

	sleeps := map[string]any{"vllm_config": map[string]any{"model_config": map[string]any{"enable_sleep_mode": true}}}
	for want, info := range map[string]map[string]any{"100 true": sleeps, "100 false": nil} {
		worker := httptest.NewServer(&pyservertest.Server{Engine: launch.VLLM, Context: 100, Info: info})
		server, _ := Server(launch.VLLM)
		l := server.Survey(t.Context(), launch.Launch{URL: worker.URL})
		worker.Close()
		check(t, "url", fmt.Sprint(l.Context, l.Sleep != nil), want)
	}
}
