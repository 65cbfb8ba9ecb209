package ollama

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/core/modelfile"
	"drayman/internal/engine/llamacpp/plan"
	"drayman/internal/model/gguf"
)

const (
	again       = "pull or create it again with Ollama"
	layerPrefix = "application/vnd.ollama.image."
	maxSystem   = 256 << 10
	maxContext  = 1 << 27 // of the configuration
	maxSlots    = 64
)

// tag is one line of `ollama list`.
type tag struct {
	name string
	files
	system, template string
	context          int
	defaults         map[string]any
	lost             []string // what is not carried over, and what to do instead
}

// files are what a worker loads, so tags with the same files share one.
type files struct {
	weights, projector string
	adapters           string // with commas between, as llama-server takes them
}

func (f files) args() []string {
	if f.adapters == "" {
		return nil
	}
	return []string{"--lora", f.adapters}
}

// nameLetters are all that Ollama allows. They leave out the * and @ that mean something to drayman.
const nameLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/"

func (s *store) tag(name string) (*tag, error) {
	if strings.Trim(name, nameLetters) != "" {
		return nil, errors.New("this is no name that Ollama gives")
	}
	m, err := s.manifest(name)
	if err != nil {
		return nil, err
	}
	var about struct {
		RemoteHost string                     `json:"remote_host"`
		Defaults   map[string]json.RawMessage `json:"generation_defaults"`
	}
	if m.Config.Digest != "" {
		if err := s.decode(m.Config.Digest, &about); err != nil {
			return nil, err
		}
	}
	if about.RemoteHost != "" {
		return nil, errors.New("it runs in Ollama's cloud, not on this machine; a server elsewhere can be a model with `url:`")
	}
	t, parameters := &tag{name: name}, map[string]json.RawMessage{}
	maps.Copy(parameters, about.Defaults)
	for _, l := range m.Layers {
		if err := s.addLayer(t, l, &parameters); err != nil {
			return nil, err
		}
	}
	if t.weights == "" {
		return nil, errors.New("its manifest names no weights; " + again)
	}
	return t, t.setParameters(parameters)
}

func (s *store) addLayer(t *tag, l layer, parameters *map[string]json.RawMessage) (err error) {
	var text []byte
	switch kind := strings.TrimPrefix(l.MediaType, layerPrefix); kind {
	case "model":
		if t.weights != "" {
			return errors.New("its weights are in several parts, which llama.cpp finds only by their original names; name the first of those files in a `source:`")
		}
		t.weights, err = s.blob(l.Digest)
	case "projector":
		t.projector, err = s.blob(l.Digest)
	case "adapter":
		var path string
		path, err = s.blob(l.Digest)
		if strings.Contains(path, ",") {
			return errors.New("llama-server cannot take an adapter whose path has a comma; import through a link to the store that has none")
		}
		t.adapters = strings.TrimPrefix(t.adapters+","+path, ",")
	case "system":
		text, err = s.text(l.Digest)
		t.system = string(text)
		if strings.ContainsRune(t.system, 0) || len(text) > maxSystem { // which would spoil the whole file
			t.system, t.lost = "", append(t.lost, "its SYSTEM prompt, which has a NUL character or over 256 KiB; write it in `system`")
		}
	case "template", "prompt":
		text, err = s.text(l.Digest)
		t.template = string(text)
	case "params":
		err = s.decode(l.Digest, parameters)
	case "tensor":
		return errors.New("its weights are not GGUF, which is what llama.cpp runs; use a GGUF edition, or its repository as the `source:` (hf:ORG/REPO)")
	case "messages":
		t.lost = append(t.lost, "its MESSAGE lines; send those turns with each conversation, or put them in `system`")
	case "draft":
		t.lost = append(t.lost, "its draft model; name a GGUF one in `args`, after --model-draft")
	case "license":
	default:
		t.lost = append(t.lost, fmt.Sprintf("a layer of type %.80q, which drayman does not know", l.MediaType))
	}
	return err
}

func (t *tag) setParameters(parameters map[string]json.RawMessage) error {
	fields, rest, err := modelfile.Fields(parameters)
	if err != nil {
		return fmt.Errorf("its parameter %w; %s", err, again)
	}
	t.defaults = fields
	for _, name := range rest {
		advice := "llama-server may have a flag for it, which goes in `args`"
		switch name {
		case "num_ctx":
			var n float64
			if json.Unmarshal(parameters[name], &n) == nil && n >= 0 && n <= maxContext {
				t.context = int(n)
				continue
			}
			advice = "it is out of range, so set `context`"
		case "num_gpu", "main_gpu":
			advice = "drayman places the layers itself: `gpus` chooses the cards, and `gpus: []` the CPU"
		case "num_thread":
			advice = "put --threads in `args`"
		}
		t.lost = append(t.lost, fmt.Sprintf("PARAMETER %.40s %.40s; %s", name, parameters[name], advice))
	}
	return nil
}

// verdict is what the headers of a tag's files say.
type verdict struct {
	chats, hasTemplate bool
	context            int  // that it would get by default
	doubtful           bool // it shows signs of Ollama's own layout, which llama.cpp may not accept
}

const elsewhere = "take a GGUF of the same model from a hub as the `source:` (hf:ORG/REPO)"

func (f files) examine() (verdict, error) {
	header, err := gguf.Open(f.weights)
	if err != nil {
		return verdict{}, err
	}
	// Ollama converts some models to a layout of its own, which its engines translate as they load.
	arch := header.Architecture()
	if slices.Contains([]string{"gptoss", "qwen25vl", "mllama", "deepseekocr", "glmocr", "glm4moelite", "olmo3", "nemotron_h_omni"}, arch) {
		return verdict{}, fmt.Errorf("only Ollama runs its architecture, %s; %s", arch, elsewhere)
	}
	if slices.ContainsFunc(header.Tensors, func(t gguf.TensorInfo) bool {
		part, _, _ := strings.Cut(t.Name, ".")
		return part == "v" || part == "a" || part == "mm" || part == "mtp" || (part == "dense" && arch == "gemma3")
	}) {
		return verdict{}, fmt.Errorf("its file holds a projector or other parts beside the model, which only Ollama reads; %s", elsewhere)
	}
	l, err := plan.Plan(plan.Input{Weights: f.weights, Projector: f.projector, Args: f.args(), GPUs: []int{}})
	has := func(key string) bool { return header.Meta[arch+"."+key] != nil }
	return verdict{
		context: l.Context, chats: l.Kind.Serves(launch.Chat), hasTemplate: cmp.Or(header.Text("tokenizer.chat_template"), header.Text("tokenizer.chat_template.default")) != "",
		doubtful: has("rope.global.freq_base") || has("rope.mrope_interleaved") || has("rope.scaling.beta_fast") || has("rope.swa.freq_base"),
	}, err
}
