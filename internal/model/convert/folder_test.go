package convert_test

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"drayman/internal/model/gguf"
)

const width = 32

type object = map[string]any

// folder is a tiny model. Its weights are sixteenths, which all three source types hold exactly.
type folder struct {
	config  object
	files   map[string]string
	shapes  map[string][]int
	dtype   string
	sharded bool
}

func llamaFolder() *folder {
	f := &folder{dtype: "F32", config: sizes("LlamaForCausalLM", 8), files: map[string]string{
		"tokenizer.json": `{"added_tokens": [{"id": 3, "content": "</s>", "special": true}],
			"pre_tokenizer": {"type": "ByteLevel", "use_regex": true},
			"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}}`,
		"tokenizer_config.json":  `{"eos_token": {"content": "</s>"}, "chat_template": "old"}`,
		"generation_config.json": `{"eos_token_id": [3, 1]}`,
		"chat_template.jinja":    "new\n",
	}, shapes: map[string][]int{"model.embed_tokens.weight": {8, width}, "lm_head.weight": {8, width}, "model.norm.weight": {width}}}
	for _, name := range strings.Fields("self_attn.q self_attn.k self_attn.v self_attn.o mlp.gate mlp.up mlp.down") {
		f.shapes["model.layers.0."+name+"_proj.weight"] = []int{width, width}
	}
	for _, name := range []string{"input", "post_attention"} {
		f.shapes["model.layers.0."+name+"_layernorm.weight"] = []int{width}
	}
	return f
}

func bertFolder() *folder {
	f := &folder{dtype: "F32", config: sizes("BertModel", 8), files: map[string]string{
		"vocab.txt":             "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\n",
		"modules.json":          `[{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]`,
		"1_Pooling/config.json": `{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}`,
	}, shapes: map[string][]int{
		"embeddings.word_embeddings.weight": {8, width}, "embeddings.position_embeddings.weight": {16, width},
		"embeddings.token_type_embeddings.weight": {2, width},
	}}
	const layer = "encoder.layer.0."
	for _, name := range strings.Fields("attention.self.query attention.self.key attention.self.value attention.output.dense intermediate.dense output.dense") {
		f.shapes[layer+name+".weight"], f.shapes[layer+name+".bias"] = []int{width, width}, []int{width}
	}
	for _, name := range []string{"embeddings", layer + "attention.output", layer + "output"} {
		f.shapes[name+".LayerNorm.gamma"], f.shapes[name+".LayerNorm.beta"] = []int{width}, []int{width}
	}
	return f
}

func sizes(class string, vocabulary int) object {
	return object{
		"architectures": []string{class}, "vocab_size": vocabulary, "max_position_embeddings": 16, "num_hidden_layers": 1,
		"hidden_size": width, "intermediate_size": width, "num_attention_heads": 2,
	}
}

// values returns the weights of a tensor; they depend only on its name.
func (f *folder) values(name string) []float32 {
	var seed [32]byte
	for i := range len(name) {
		seed[i%32] += name[i]
	}
	random, n := rand.New(rand.NewChaCha8(seed)), 1
	for _, d := range f.shapes[name] {
		n *= d
	}
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.IntN(17)-8) / 16
	}
	return values
}

func (f *folder) safetensors(names []string) string {
	header, data := object{"__metadata__": object{"format": "pt"}}, []byte{}
	for _, name := range names {
		start := len(data)
		switch values := f.values(name); f.dtype {
		case "BF16":
			for _, v := range values {
				data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(v)>>16))
			}
		case "F16":
			data = gguf.F16.Append(data, values)
		default:
			data = gguf.F32.Append(data, values)
		}
		header[name] = object{"dtype": f.dtype, "shape": f.shapes[name], "data_offsets": []int{start, len(data)}}
	}
	text := encode(header)
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(text)))) + text + string(data)
}

func encode(v any) string {
	text, _ := json.Marshal(v) // only maps, strings and numbers
	return string(text)
}

func (f *folder) write(t testing.TB) string {
	t.Helper()
	files, names := map[string]string{"config.json": encode(f.config)}, slices.Sorted(maps.Keys(f.shapes))
	if f.sharded {
		index := object{}
		for file, part := range map[string][]string{"model-1-of-2.safetensors": names[:4], "model-2-of-2.safetensors": names[4:]} {
			files[file], index[part[0]] = f.safetensors(part), file
		}
		files["model.safetensors.index.json"] = encode(object{"weight_map": index})
	} else {
		files["model.safetensors"] = f.safetensors(names)
	}
	maps.Copy(files, f.files)
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}
