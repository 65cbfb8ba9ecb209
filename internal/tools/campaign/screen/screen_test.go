package screen_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/text/size"
	"drayman/internal/tools/campaign/screen"
)

var (
	here   = screen.Target{Machine: &screen.Machine{Budget: size.Pools{size.RAM: 8 * size.GiB}}}
	metax  = screen.Target{Card: "MetaX_c-500", Framework: "vllm_tokenizer_patch", Context: 4096}
	ascend = screen.Target{Card: "ascend 910-B4", Framework: "llamacpp", Context: 4096}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// read returns facts that have been stored.
func read(t *testing.T, source string) (f screen.Facts) {
	t.Helper()
	fresh, err := screen.Read(t.Context(), source, nil)
	if err == nil {
		err = json.Unmarshal(must(json.Marshal(fresh)), &f)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func want(t *testing.T, what string, v screen.Verdict, outcome string) {
	t.Helper()
	if got := fmt.Sprint(v.Answer, " ", v.Code); got != outcome || v.Reason == "" {
		t.Errorf("%s: %s (%s), want %s", what, got, v.Reason, outcome)
	}
}

func generated(t *testing.T, s gguftest.Spec) string {
	return string(must(os.ReadFile(gguftest.File(t, s))))
}

// safetensors has tensors of 16 bytes, given as name and type in turn.
func safetensors(tensors ...string) string {
	head := map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	for i := 0; i < len(tensors); i += 2 {
		head[tensors[i]] = map[string]any{"dtype": tensors[i+1], "data_offsets": []int{8 * i, 8*i + 16}}
	}
	text := must(json.Marshal(head))
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(text)))) + string(text) + strings.Repeat("\x00", 8*len(tensors))
}

const sizes = `"vocab_size":1000,"max_position_embeddings":8192,"num_hidden_layers":32,"hidden_size":4096,"intermediate_size":512,"num_attention_heads":32,"num_key_value_heads":8`

// model is a repository for transformers. An empty file in changes is removed.
func model(class, config string, changes hubtest.Files) hubtest.Files {
	files := hubtest.Files{"config.json": fmt.Sprintf(`{"architectures":[%q],%s%s}`, class, sizes, config), "model.safetensors": safetensors("w", "BF16")}
	maps.Copy(files, changes)
	maps.DeleteFunc(files, func(_, content string) bool { return content == "" })
	return files
}

func TestVerdicts(t *testing.T) {
	const (
		llama, fits       = "LlamaForCausalLM", "plausible fits"
		format, unconvert = "no format_unsupported", "no not_convertible"
	)
	h, tables := hubtest.New(t), must(screen.LoadTables())
	chat, shard := generated(t, gguftest.Spec{}), safetensors("w", "BF16")
	with := func(key, value string) hubtest.Files {
		return hubtest.Files{"m-Q8_0.gguf": generated(t, gguftest.Spec{Meta: gguf.Metadata{key: value}})}
	}
	quantised := func(config string) hubtest.Files { return model(llama, `,"quantization_config":`+config, nil) }
	all := func(outcome string) [3]string { return [3]string{outcome, outcome, outcome} }
	for name, c := range map[string]struct {
		files hubtest.Files
		want  [3]string // here, on metax and on ascend
	}{
		"plain":      {model(llama, "", nil), [3]string{fits, fits, format}},
		"gguf":       {hubtest.Files{"m-Q8_0.gguf": chat}, all(fits)},
		"unlisted":   {hubtest.Files{"m-Q4_K_M.gguf": chat}, [3]string{fits, fits, "unknown format_unknown"}},
		"both":       {model(llama, "", hubtest.Files{"m-f16.gguf": chat}), all(fits)},
		"infinity":   {model(llama, `,"time_step_limit":[0.0, Infinity]`, nil), [3]string{fits, fits, format}},
		"other":      {model("GPT2LMHeadModel", "", nil), [3]string{unconvert, fits, format}},
		"pytorch":    {model(llama, "", hubtest.Files{"model.safetensors": "", "pytorch_model.bin": "PK"}), [3]string{unconvert, fits, format}},
		"awq":        {quantised(`{"quant_method":"AWQ"}`), [3]string{unconvert, fits, format}},
		"exl3":       {quantised(`{"quant_method":"exl3"}`), [3]string{unconvert, format, format}},
		"packed-int": {quantised(`{"quant_method":"compressed-tensors","config_groups":{"g":{"weights":{"type":"int","num_bits":4}}}}`), [3]string{unconvert, fits, format}},
		"packed-fp8": {quantised(`{"quant_method":"compressed-tensors","config_groups":{"g":{"weights":{"type":"float","num_bits":8}}}}`), [3]string{unconvert, format, format}},
		"modelopt":   {model(llama, "", hubtest.Files{"hf_quant_config.json": `{"quantization":{"quant_algo":"NVFP4"}}`}), [3]string{unconvert, format, format}},
		"mlx":        {model(llama, `,"quantization":{"bits":4,"group_size":64}`, nil), [3]string{unconvert, format, format}},
		"quiet-mlx":  {model(llama, "", hubtest.Files{"model.safetensors": safetensors("a.weight", "U32", "a.scales", "F16")}), [3]string{unconvert, format, format}},
		"MLX-4bit":   {model(llama, "", nil), [3]string{fits, fits, format}},
		"own-code":   {model("NewForCausalLM", `,"auto_map":{"AutoModel":"new.Model"}`, nil), [3]string{"no needs_own_code", "unknown needs_own_code", format}},
		"draft":      {model("DSparkDraftModel", "", nil), all("no draft")},
		"eagle":      {model(llama, `,"draft_vocab_size":32000`, nil), all("no draft")},
		"gguf-draft": {with("general.architecture", "dflash"), all("no draft")},
		"x-DSpark":   {hubtest.Files{"m-Q8_0.gguf": chat}, all("unknown draft")},
		"lora":       {hubtest.Files{"adapter_config.json": "{}", "adapter_model.safetensors": shard, "config.json": "{}"}, all("no adapter")},
		"gguf-lora":  {with("general.type", "adapter"), all("no adapter")},
		"projector":  {hubtest.Files{"mmproj-f16.gguf": chat}, all("no projector")},
		"flux":       {with("general.architecture", "flux"), all("no kind_unsupported")},
		"onnx":       {hubtest.Files{"onnx/model.onnx": "x"}, all(format)},
		"voice":      {hubtest.Files{"v.onnx": "x", "v.onnx.json": "{}"}, [3]string{"unknown kind_unsupported", format, format}},
		"empty":      {hubtest.Files{"README.md": "soon"}, all("no no_weights")},
		"several":    {hubtest.Files{"a-Q8_0.gguf": chat, "b-Q8_0.gguf": chat}, all("unknown several_models")},
		"truncated":  {hubtest.Files{"m.gguf": chat[:len(chat)-999]}, all("no broken_file")},
		"bad-config": {model(llama, ",", nil), all("no broken_file")},
		"cut":        {model(llama, "", hubtest.Files{"model.safetensors": shard[:len(shard)-1]}), all("no broken_file")},
		"half-gguf":  {hubtest.Files{"m-00001-of-00002.gguf": chat}, all("no incomplete")},
		"half":       {model(llama, "", hubtest.Files{"model.safetensors": "", "model-00001-of-00002.safetensors": shard}), all("no incomplete")},
		"stale": {model(llama, "", hubtest.Files{
			"model.safetensors": "", "model-00001-of-00002.safetensors": "old", "model-00001-of-00001.safetensors": shard,
			"model.safetensors.index.json": `{"weight_map":{"w":"model-00001-of-00001.safetensors"}}`,
		}), [3]string{fits, fits, format}},
	} {
		h.Commit("org/"+name, c.files)
		for _, source := range []string{"hf:org/" + name, "modelscope:org/" + name} {
			facts := read(t, source)
			for i, target := range []screen.Target{here, metax, ascend} {
				want(t, fmt.Sprint(source, " on target ", i), tables.Judge(facts, target), c.want[i])
			}
		}
	}
}

func TestOnlyHeadersAreRead(t *testing.T) {
	h, files := hubtest.New(t), hubtest.Files{}
	first := gguftest.File(t, gguftest.Spec{Width: 256, Layers: 4, Shards: 2})
	for _, path := range must(filepath.Glob(filepath.Dir(first) + "/*")) {
		files["Q8_0/"+filepath.Base(path)] = string(must(os.ReadFile(path)))
	}
	commit := h.Commit("org/m", files)
	v := must(screen.LoadTables()).Judge(read(t, "hf:org/m"), here)
	if sent := h.Sent(); sent > 256*size.KiB || v.DownloadBytes < 10*size.MiB {
		t.Errorf("%d of %d bytes were read", sent, v.DownloadBytes)
	}
	planned := must(plan.Plan(plan.Input{Weights: first}))
	if v.NeedBytes != planned.Memory[size.RAM] || v.Source != "hf:org/m@"+commit+":Q8_0/"+filepath.Base(first) {
		t.Errorf("%+v, but serve reserves %v", v, planned.Memory)
	}
}

func TestAccessAndFaults(t *testing.T) {
	h, tables := hubtest.New(t), must(screen.LoadTables())
	h.Commit("org/gated", model("LlamaForCausalLM", "", nil))
	h.Gate("org/gated", "secret")
	gated, gone := read(t, "hf:org/gated"), read(t, "hf:org/gone")
	want(t, "gated, here", tables.Judge(gated, here), "no gated")
	want(t, "gated, elsewhere", tables.Judge(gated, metax), "unknown gated")
	want(t, "missing", tables.Judge(gone, metax), "no not_found")
	t.Setenv("HF_TOKEN", "secret")
	open := read(t, "hf:org/gated")
	want(t, "with a token, here", tables.Judge(open, here), "plausible fits")
	want(t, "with a token, elsewhere", tables.Judge(open, metax), "unknown gated")
	if gated.Lasting() || gone.Lasting() || !open.Lasting() {
		t.Error("only facts that were read in full should last")
	}
	h.Close()
	if _, err := screen.Read(t.Context(), "hf:org/gated", nil); !errors.Is(err, hub.ErrUnreachable) {
		t.Errorf("without the hub: %v", err)
	}
}

func TestLocalFiles(t *testing.T) {
	tables, path := must(screen.LoadTables()), gguftest.Reranker(t)
	for _, source := range []string{path, filepath.Dir(path)} {
		if v := tables.Judge(read(t, source), here); v.Answer != screen.Plausible || v.Kind != "rerank" || v.Context != 512 || v.DiskBytes != 0 {
			t.Errorf("%s: %+v", source, v)
		}
	}
	before := read(t, path).Revision
	if err := os.WriteFile(path, []byte("<html>"), 0o600); err != nil {
		t.Fatal(err)
	}
	want(t, "a web page", tables.Judge(read(t, path), here), "no broken_file")
	want(t, "no file", tables.Judge(read(t, path+".gguf"), here), "no not_found")
	if read(t, path).Revision == before {
		t.Error("the revision did not change with the file")
	}
}

// grown is a model of so many GiB, with half a GiB of cache at 4,096 tokens.
func grown(f screen.Facts, gib float64) screen.Facts {
	tensors := *f.Tensors
	tensors.Outline = tensors.Outline.Scaled(gib * float64(size.GiB) / float64(tensors.Bytes))
	tensors.Bytes, f.Tensors = int64(gib*float64(size.GiB)), &tensors
	return f
}

func TestMemory(t *testing.T) {
	h, tables := hubtest.New(t), must(screen.LoadTables())
	h.Commit("org/m", model("LlamaForCausalLM", "", nil))
	h.Commit("org/f32", model("LlamaForCausalLM", "", hubtest.Files{"model.safetensors": safetensors("w", "F32")}))
	f := read(t, "hf:org/m")
	on := func(gpus, context int, dtype string) screen.Target {
		return screen.Target{Card: metax.Card, Framework: "vllm", GPUs: gpus, Context: context, Dtype: dtype}
	}
	// The engine's share of the card is 57.6 GiB.
	want(t, "50 GiB", tables.Judge(grown(f, 50), metax), "plausible fits")
	want(t, "57 GiB", tables.Judge(grown(f, 57), metax), "unknown memory_tight")
	want(t, "57 GiB, more context", tables.Judge(grown(f, 57), on(1, 8192, "")), "no too_large")
	want(t, "50 GiB as float32", tables.Judge(grown(f, 50), on(1, 0, "float32")), "no too_large")
	want(t, "100 GiB of float32", tables.Judge(grown(read(t, "hf:org/f32"), 100), on(1, 0, "-")), "plausible fits")
	want(t, "100 GiB on two", tables.Judge(grown(f, 100), on(2, 0, "")), "plausible fits")
	want(t, "on three", tables.Judge(f, on(3, 0, "")), "no heads_not_divisible")
	if v := tables.Judge(f, on(1, 9000, "")); v.Context != 8192 || v.CacheBytes != size.GiB {
		t.Errorf("beyond its context: %+v", v)
	}
	want(t, "8 GiB here", tables.Judge(grown(f, 8), here), "no too_large")
	if v := tables.Judge(grown(f, 50), metax); v.CacheBytes != size.GiB/2 || v.WeightBytes != 50*size.GiB || !strings.Contains(v.Reason, "57.6 GiB") {
		t.Errorf("%+v", v)
	}
}

func TestTheEditionSuitsTheTarget(t *testing.T) {
	h, tables, chat := hubtest.New(t), must(screen.LoadTables()), generated(t, gguftest.Spec{})
	h.Commit("org/m", hubtest.Files{"m-Q4_K_M.gguf": chat, "m-Q8_0.gguf": chat, "m-Q2_K.gguf": chat, "draft-Q4_0.gguf": chat})
	f := read(t, "hf:org/m")
	f.GGUF.Outline = f.GGUF.Outline.Scaled(float64(10*size.GiB) / float64(len(chat)))
	for i, e := range f.GGUF.Editions {
		f.GGUF.Editions[i].Bytes = map[string]int64{"Q4_K_M": 10, "Q8_0": 18, "Q2_K": 6}[e.Tag] * size.GiB
	}
	for file, target := range map[string]screen.Target{"m-Q2_K.gguf": here, "m-Q8_0.gguf": ascend, "m-Q4_K_M.gguf": {Card: "hygon_k100-ai", Framework: "llama.cpp"}} {
		if v := tables.Judge(f, target); v.File != file || v.Answer != screen.Plausible {
			t.Errorf("want %s, got %+v", file, v)
		}
	}
}

func TestAUsersTables(t *testing.T) {
	h, path := hubtest.New(t), filepath.Join(t.TempDir(), "tables.yaml")
	load := func(text string) (*screen.Tables, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return screen.LoadTables(path)
	}
	h.Commit("org/fp8", model("LlamaForCausalLM", `,"quantization_config":{"quant_method":"fp8"}`, nil))
	f := read(t, "hf:org/fp8")
	tables := must(load("\ufeffcards:\r\n  metax_C-500: {formats: {vllm: {FP8: Yes}}}\r\n  Small: {like: MetaX_c-500, memory: 256 mib}\r\nframeworks:\r\n  mine: {like: vllm}\r\n"))
	want(t, "extended", tables.Judge(f, metax), "plausible fits")
	want(t, "a new card", tables.Judge(f, screen.Target{Card: "small", Framework: "mine"}), "no too_large")
	want(t, "not established", tables.Judge(f, screen.Target{Card: "hygon_k100-ai", Framework: "vllm"}), "unknown format_unknown")
	want(t, "built in", must(screen.LoadTables()).Judge(f, metax), "no format_unsupported")
	if err := tables.Check(screen.Target{Card: "MetaX_c-50", Framework: "vllm"}); err == nil || !strings.Contains(err.Error(), `did you mean "MetaX_c-500"`) {
		t.Error(err)
	}
	for text, part := range map[string]string{
		"cards:\n  a: {memry: 1GiB}":                          "tables.yaml:2:",
		"cards:\n  a: {memory: 64}":                           "tables.yaml:2:",
		"cards: {a: {}}":                                      "`memory`",
		"cards: {a: {like: b}, b: {like: a}}":                 "circle",
		"cards: {a: {like: Ascend_910-b5}}":                   "did you mean",
		"cards: {hygon_k100-ai: {formats: {vlm: {awq: no}}}}": "not a framework",
		"frameworks: {vllm: {formats: {awq: maybe}}}":         "yes, no or unknown",
		"frameworks: {vllm: {memory_share: 90}}":              "at most 1",
		"frameworks: {new: {}}":                               "`engine`",
		"version: 2":                                          "tables.yaml:1:",
		"cards: " + strings.Repeat("[", 5000):                 "tables.yaml",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("%.60q: got %.300v, want %q", text, err, part)
		}
	}
}
