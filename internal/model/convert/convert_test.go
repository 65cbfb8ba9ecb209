package convert_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/engine/llamacpp/plan/plantest"
	"drayman/internal/model/convert"
	"drayman/internal/model/gguf"
	"drayman/internal/text/progress"
)

func (f *folder) convert(t *testing.T, opts convert.Options) (*gguf.Model, []byte) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out.gguf")
	if err := convert.Dir(t.Context(), f.write(t), path, opts); err != nil {
		t.Fatal(err)
	}
	m, err1 := gguf.Open(path)
	data, err2 := os.ReadFile(path)
	if err := errors.Join(err1, err2); err != nil {
		t.Fatal(err)
	}
	return m, data
}

func wantMeta(t *testing.T, m *gguf.Model, want gguf.Metadata) {
	t.Helper()
	for key, value := range want {
		got := m.Meta[key]
		if list, ok := got.(gguf.List); ok {
			got = list.Values
		}
		if diff := cmp.Diff(value, got); diff != "" {
			t.Errorf("%s: %s", key, diff)
		}
	}
}

type meter struct{ left, ends int64 }

func (m *meter) Start(_ string, done, total int64) progress.Task { m.left = total - done; return m }
func (m *meter) Add(n int64)                                     { m.left -= n }
func (m *meter) End(error)                                       { m.ends++ }

func TestLlama(t *testing.T) {
	f, shown := llamaFolder(), &meter{}
	f.config["rope_scaling"] = object{"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 16}
	m, data := f.convert(t, convert.Options{Type: "q8_0", Name: "tiny", Progress: shown})
	wantMeta(t, m, gguf.Metadata{
		"general.name": "tiny", "tokenizer.ggml.pre": "gpt-2", "tokenizer.ggml.merges": []any{"a b"}, "tokenizer.chat_template": "new\n",
		"tokenizer.ggml.eos_token_id": int64(3), "tokenizer.ggml.eot_token_id": int64(1), "tokenizer.ggml.add_bos_token": false,
	})
	if *shown != (meter{0, 1}) {
		t.Errorf("progress ended as %+v", shown)
	}
	query := f.values("model.layers.0.self_attn.q_proj.weight")
	if rows := slices.Concat(query[:width], query[8*width:9*width], query[width:2*width]); !bytes.Contains(data, gguf.Q8.Append(nil, rows)) {
		t.Error("the halves of a query head are not interleaved")
	}
	if !bytes.Contains(data, gguf.F32.Append(nil, []float32{8, 8, 8, 8, 8, 8, 8})) {
		t.Error("the slow rope frequencies are not scaled")
	}
}

func TestSentencePiece(t *testing.T) {
	f := llamaFolder()
	f.config["tie_word_embeddings"] = true
	f.files["tokenizer.json"] = `{"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
		"post_processor": {"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]},
		"model": {"type": "BPE", "byte_fallback": true, "merges": ["b a", "a b"],
			"vocab": {"a": 0, "b": 1, "ab": 2, "ba": 3, "<s>": 4, "<0x0A>": 5}}}`
	m, _ := f.convert(t, convert.Options{})
	wantMeta(t, m, gguf.Metadata{
		"tokenizer.ggml.model": "llama", "tokenizer.ggml.add_space_prefix": true, "tokenizer.ggml.add_bos_token": true,
		"tokenizer.ggml.bos_token_id": int64(4), "tokenizer.ggml.scores": []any{-1e9, -1e9, -1.0, 0.0, -1e9, -1e9, -1e9, -1e9},
	})
	if slices.ContainsFunc(m.Tensors, func(t gguf.TensorInfo) bool { return t.Name == "output.weight" }) {
		t.Error("tied embeddings are stored twice")
	}
}

func TestBERT(t *testing.T) {
	m, _ := bertFolder().convert(t, convert.Options{})
	wantMeta(t, m, gguf.Metadata{
		"bert.pooling_type":     int64(gguf.PoolCLS),
		"tokenizer.ggml.tokens": []any{"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "▁a", "▁b", "b"},
	})
}

// llama.cpp never reads the second token type, so only the added layer can make it matter.
func TestCrossEncoderUsesTokenTypes(t *testing.T) {
	score := func(types int) float64 {
		f := bertFolder()
		f.config["architectures"], f.config["id2label"], f.config["type_vocab_size"] = []string{"BertForSequenceClassification"}, object{"0": "x"}, types
		f.shapes["embeddings.token_type_embeddings.weight"] = []int{types, width}
		f.shapes["pooler.dense.weight"], f.shapes["pooler.dense.bias"] = []int{width, width}, []int{width}
		f.shapes["classifier.weight"], f.shapes["classifier.bias"] = []int{1, width}, []int{1}
		m, _ := f.convert(t, convert.Options{Type: "F32"})
		s := plantest.Start(t, plan.Input{Weights: m.Files[0]})
		return s.Post(t, "/v1/rerank", object{"query": "a b", "documents": []string{"b a ab"}}).Get("results.0.relevance_score").Float()
	}
	if one, two := score(1), score(2); one-two < 1e-3 && two-one < 1e-3 || two == 0 {
		t.Errorf("got %g with one type, and %g with two", one, two)
	}
}

func TestSpellingsGiveTheSameFile(t *testing.T) {
	for _, fresh := range []func() *folder{llamaFolder, bertFolder} {
		_, want := fresh().convert(t, convert.Options{})
		for name, change := range map[string]func(*folder){
			"BF16":    func(f *folder) { f.dtype = "BF16" },
			"F16":     func(f *folder) { f.dtype = "F16" },
			"sharded": func(f *folder) { f.sharded = true },
			"BOM and CRLF": func(f *folder) {
				f.files["config.json"] = encode(f.config)
				for name, text := range f.files {
					f.files[name] = "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
				}
			},
		} {
			f := fresh()
			change(f)
			if _, got := f.convert(t, convert.Options{}); !bytes.Equal(got, want) {
				t.Errorf("%s changes a %v", name, f.config["architectures"])
			}
		}
	}
}

func TestBadInput(t *testing.T) {
	for want, change := range map[string]func(*folder){
		"architecture GPT2LMHeadModel": func(f *folder) { f.config["architectures"] = []string{"GPT2LMHeadModel"} },
		"already quantized":            func(f *folder) { f.config["quantization_config"] = object{} },
		"longrope rope scaling":        func(f *folder) { f.config["rope_scaling"] = object{"type": "longrope"} },
		"yarn rope scaling":            func(f *folder) { f.config["rope_scaling"] = object{"type": "yarn", "factor": 4, "mscale": 2} },
		"needs vocab_size":             func(f *folder) { f.config["vocab_size"] = 1 << 40 },
		"different models":             func(f *folder) { f.config["vocab_size"] = 2 },
		"config.json implies":          func(f *folder) { f.config["intermediate_size"] = 64 },
		"lack the tensor norm.weight":  func(f *folder) { delete(f.shapes, "model.norm.weight") },
		"unknown tensor extra":         func(f *folder) { f.shapes["extra"] = []int{1} },
		"of type I32":                  func(f *folder) { f.dtype = "I32" },
		"cannot read tokenizer.json":   func(f *folder) { f.files["tokenizer.json"] = `{"model":` },
		"without a tokenizer.json":     func(f *folder) { delete(f.files, "tokenizer.json") },
		"LFS pointer":                  func(f *folder) { f.files["model.safetensors"] = "version https://git-lfs" },
		"not a safetensors file":       func(f *folder) { f.files["model.safetensors"] = "<!DOCTYPE html>" },
		"beyond its end":               func(f *folder) { f.files["model.safetensors"] = f.safetensors([]string{"lm_head.weight"})[:500] },
		"pre-tokenizer [Whitespace": func(f *folder) {
			f.files["tokenizer.json"] = strings.Replace(f.files["tokenizer.json"], "ByteLevel", "Whitespace", 1)
		},
		"outside the model's folder": func(f *folder) {
			f.sharded, f.files["model.safetensors.index.json"] = true, `{"weight_map": {"a": "../a"}}`
		},
		"keeps case":   func(f *folder) { *f = *bertFolder(); f.files["tokenizer_config.json"] = `{"do_lower_case": false}` },
		"Dense module": func(f *folder) { *f = *bertFolder(); f.files["modules.json"] = `[{"type": "models.Dense"}]` },
		"pools by":     func(f *folder) { *f = *bertFolder(); f.files["1_Pooling/config.json"] = `{"pooling_mode": "max"}` },
		"2 labels":     func(f *folder) { f.config["architectures"] = []string{"BertForSequenceClassification"} },
	} {
		f := llamaFolder()
		change(f)
		err := convert.Dir(t.Context(), f.write(t), filepath.Join(t.TempDir(), "out.gguf"), convert.Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestCheck(t *testing.T) {
	if _, err := convert.Check([]byte(encode(llamaFolder().config))); err != nil {
		t.Error(err)
	}
	if _, err := convert.Check([]byte(`{"model_type": "t5", "hidden_size": [1]}`)); err == nil || !strings.Contains(err.Error(), "architecture t5") {
		t.Errorf("got %v", err)
	}
}

func TestCancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := convert.Dir(ctx, llamaFolder().write(t), filepath.Join(t.TempDir(), "out.gguf"), convert.Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestNeeded(t *testing.T) {
	want := strings.Fields("config.json tokenizer.json 1_Pooling/config.json model.safetensors.index.json model-00001-of-00002.safetensors")
	others := strings.Fields("README.md vocab.txt onnx/config.json pytorch_model.bin consolidated.safetensors model_old/a-of-b.safetensors")
	if got := convert.Needed(slices.Concat(others, want)); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
