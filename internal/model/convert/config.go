package convert

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/model/gguf"
)

const crossEncoder = "BertForSequenceClassification"

// architectures maps transformers' classes to llama.cpp's names.
var architectures = map[string]string{
	"LlamaForCausalLM":   "llama",
	"MistralForCausalLM": "llama",
	"Qwen2ForCausalLM":   "qwen2",
	"Qwen3ForCausalLM":   "qwen3",
	"BertModel":          "bert",
	"BertForMaskedLM":    "bert",
	crossEncoder:         "bert",

	"Idefics3ForConditionalGeneration": "llama",
	"SmolVLMForConditionalGeneration":  "llama",
	"WhisperForConditionalGeneration":  "whisper",
}

// config holds the settings in config.json that affect the model's output.
type config struct {
	class, arch string
	vision      *visionConfig // nil unless the model takes images
	whisper     *whisperConfig

	Quantization any    `json:"quantization_config"`
	Activation   string `json:"hidden_act"`

	Vocabulary  int64 `json:"vocab_size"`
	Context     int64 `json:"max_position_embeddings"`
	Layers      int64 `json:"num_hidden_layers"`
	Width       int64 `json:"hidden_size"`
	FeedForward int64 `json:"intermediate_size"`
	Heads       int64 `json:"num_attention_heads"`
	KVHeads     int64 `json:"num_key_value_heads"`
	HeadSize    int64 `json:"head_dim"`

	RMSEpsilon     float32 `json:"rms_norm_eps"`
	Tied           bool    `json:"tie_word_embeddings"`
	Window         int64   `json:"sliding_window"`
	UseWindow      bool    `json:"use_sliding_window"`
	RopeTheta      float64 `json:"rope_theta"`
	RopeScaling    *rope   `json:"rope_scaling"`
	RopeParameters *rope   `json:"rope_parameters"` // the name of rope_scaling since transformers 5
	rope           rope

	LayerEpsilon float32           `json:"layer_norm_eps"`
	TokenTypes   int64             `json:"type_vocab_size"`
	Positions    string            `json:"position_embedding_type"`
	Labels       map[string]string `json:"id2label"`
}

type rope struct {
	Type     string  `json:"rope_type"`
	OldType  string  `json:"type"`
	Theta    float64 `json:"rope_theta"`
	Factor   float64 `json:"factor"`
	Low      float64 `json:"low_freq_factor"`
	High     float64 `json:"high_freq_factor"`
	Original int64   `json:"original_max_position_embeddings"`

	// These settings of YaRN are not converted, so a model that changes them is refused.
	Attention float64 `json:"attention_factor"`
	Scale     float64 `json:"mscale"`
	Fast      float64 `json:"beta_fast"`
	Slow      float64 `json:"beta_slow"`
}

func parseConfig(text []byte) (*config, error) {
	// Check the architecture first: an unsupported one may use the same keys with other types, which would not parse.
	var named struct {
		Architectures []string `json:"architectures"`
		ModelType     string   `json:"model_type"`
	}
	if err := decodeJSON("config.json", text, &named); err != nil {
		return nil, err
	}
	c := &config{class: cmp.Or(cmp.Or(named.Architectures...), named.ModelType, "(none named in config.json)")}
	c.arch = architectures[c.class]
	if c.arch == "" {
		return nil, unsupported("the architecture %s: drayman converts %s", c.class,
			strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
	}
	var err error
	switch {
	case c.arch == "whisper":
		return c, c.parseWhisper(text)
	case strings.HasSuffix(c.class, "ForConditionalGeneration"):
		err = c.parseVision(text)
	default:
		err = decodeJSON("config.json", text, c)
	}
	if err != nil {
		return nil, err
	}
	c.KVHeads, c.TokenTypes = cmp.Or(c.KVHeads, c.Heads), cmp.Or(c.TokenTypes, 2)
	c.HeadSize = cmp.Or(c.HeadSize, c.Width/max(c.Heads, 1))
	c.rope = *cmp.Or(c.RopeScaling, c.RopeParameters, &rope{})
	c.rope.Type = cmp.Or(c.rope.Type, c.rope.OldType, "default")
	c.rope.Theta = cmp.Or(c.rope.Theta, c.RopeTheta, 10000)
	return c, cmp.Or(c.checkSizes(), c.checkDesign())
}

// bounded is a size in config.json, with the largest value that is accepted for it.
type bounded struct {
	key         string
	value, most int64
}

func checkBounds(sizes []bounded) error {
	for _, f := range sizes {
		if f.value < 1 || f.value > f.most {
			return fmt.Errorf("config.json needs %s between 1 and %d, not %d; download it again", f.key, f.most, f.value)
		}
	}
	return nil
}

func (c *config) checkSizes() error {
	return checkBounds([]bounded{
		{"vocab_size", c.Vocabulary, 1 << 21}, {"max_position_embeddings", c.Context, 1 << 30},
		{"num_hidden_layers", c.Layers, 512}, {"hidden_size", c.Width, 1 << 17}, {"intermediate_size", c.FeedForward, 1 << 19},
		{"num_attention_heads", c.Heads, 1 << 10}, {"num_key_value_heads", c.KVHeads, c.Heads}, {"head_dim", c.HeadSize, 1 << 10},
	})
}

func (c *config) checkDesign() error {
	activations := []string{"", "silu"}
	if c.arch == "bert" {
		activations = []string{"", "gelu", "gelu_new", "gelu_pytorch_tanh"}
	}
	r := c.rope
	switch {
	case c.Quantization != nil:
		return unsupported("weights that are already quantized (config.json has quantization_config)")
	case !slices.Contains(activations, c.Activation):
		return unsupported("a %s with the activation %s", c.class, c.Activation)
	case cmp.Or(c.Positions, "absolute") != "absolute":
		return unsupported("a %s with %s positions", c.class, c.Positions)
	case c.class == crossEncoder && len(c.Labels) != 1:
		return unsupported("a %s with %d labels: a reranker has one", c.class, cmp.Or(len(c.Labels), 2))
	case c.arch == "bert" && (c.Width < 8 || c.Width > 1<<12 || c.HeadSize < 2):
		return unsupported("a %s of width %d with %d heads", c.class, c.Width, c.Heads)
	case c.arch != "bert" && c.HeadSize%2 != 0:
		return unsupported("a %s with heads of odd size", c.class)
	case r.Type == "default", r.Type == "linear" && r.Factor > 0,
		r.Type == "yarn" && r.Factor > 0 && r.Attention == 0 && r.Scale == 0 && cmp.Or(r.Fast, 32) == 32 && cmp.Or(r.Slow, 1) == 1,
		r.Type == "llama3" && c.arch == "llama" && r.Factor > 0 && r.Low > 0 && r.High > r.Low && r.Original > 0:
		return nil
	}
	return unsupported("a %s with this %s rope scaling", c.class, r.Type)
}

// pooling reads how a sentence-transformers model combines its tokens' vectors into one. It returns 0 for other models.
func pooling(dir string) (uint32, error) {
	var modules []struct{ Path, Type string }
	if err := readJSON(dir, "modules.json", &modules); err != nil {
		return 0, err
	}
	kind := gguf.PoolNone
	for _, module := range modules {
		switch name := module.Type[strings.LastIndex(module.Type, ".")+1:]; name {
		case "Transformer", "Normalize":
		case "Pooling":
			var err error
			kind, err = poolingModule(dir, module.Path)
			if err != nil {
				return 0, err
			}
		default:
			return 0, unsupported("an embedder with a %s module", name)
		}
	}
	return kind, nil
}

func poolingModule(dir, path string) (uint32, error) {
	if !filepath.IsLocal(path) {
		return 0, fmt.Errorf("modules.json names %q, which is outside the model's folder", path)
	}
	name := filepath.Join(path, "config.json")
	text, err := readText(dir, name)
	if err != nil {
		return 0, err
	}
	var settings map[string]any
	if err := decodeJSON(name, text, &settings); err != nil {
		return 0, err
	}
	var modes []string
	for key, value := range settings {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && value == true {
			modes = append(modes, mode)
		}
	}
	if mode, ok := settings["pooling_mode"]; ok && mode != nil {
		modes = []string{strings.Trim(fmt.Sprint(mode), "[]")}
	}
	slices.Sort(modes)
	switch mode := strings.Join(modes, " and "); mode {
	case "mean", "mean_tokens":
		return gguf.PoolMean, nil
	case "cls", "cls_token":
		return gguf.PoolCLS, nil
	case "lasttoken":
		return gguf.PoolLast, nil
	default:
		return 0, unsupported("an embedder that pools by %q", mode)
	}
}
