package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/model/gguf"
)

const maxLayers = 1024

// shape is what a model's header, or its config.json, says about its memory.
type shape struct {
	name, arch                       string // name is for messages
	kind                             launch.Kind
	pooling                          uint32
	trained                          int64   // its context; 0 if it does not say
	state                            float64 // bytes that one recurrent layer keeps for one slot
	encoder                          bool    // sees its whole input at once, and keeps no cache
	width, heads, vocabulary, merges int64
	hidden                           int64 // numbers per token in a layer's widest step
	input, output                    int64 // bytes before and after the layers
	tied                             int64 // bytes of the input that the output reads too
	repackable, tiedRepackable       int64 // bytes of the matrices that a CPU may repack, and of tied among them
	layers                           []layer
}

type layer struct {
	weights, experts   int64 // bytes
	keys, values       int64 // numbers cached per token
	window             int64 // tokens that it looks back; 0 is all
	recurrent, hasKeys bool
}

// IsAdapter reports whether a GGUF is a LoRA adapter.
func IsAdapter(m *gguf.Model) bool { return m.Text("general.type") == "adapter" }

// IsProjector reports whether a GGUF is a projector (mmproj).
func IsProjector(m *gguf.Model) bool {
	return m.Architecture() == "clip" || m.Text("general.type") == "mmproj"
}

// lacksTokenTypes reports whether a reranker needs a second token type for the document, which llama.cpp
// never uses, and has no layer that supplies it. Only BERT's WordPiece tokenizer assigns that type:
// XLM-RoBERTa has the same architecture in a GGUF, but another tokenizer.
func lacksTokenTypes(m *gguf.Model) bool {
	if m.Architecture() != "bert" || m.Text("tokenizer.ggml.model") != "bert" || m.Int("tokenizer.ggml.token_type_count") < 2 {
		return false
	}
	// Package convert adds that layer as block 0, and writes it after all other tensors. In any other file, block 0
	// comes early. That includes a converted file that llama-quantize has rewritten, which rounds the layer's weights.
	return len(m.Tensors) == 0 || !strings.HasPrefix(m.Tensors[len(m.Tensors)-1].Name, "blk.0.") || m.Int("bert.block_count") < 2
}

// header works out a shape from a GGUF.
type header struct {
	*gguf.Model
	shape
}

func openShape(path string) (*gguf.Model, *shape, error) {
	m, err := gguf.Open(path)
	if err != nil {
		return nil, nil, err
	}
	s, err := shapeOf(m)
	return m, s, err
}

func shapeOf(m *gguf.Model) (*shape, error) {
	s := &header{Model: m}
	path, arch, layers := m.Files[0], m.Architecture(), s.count("block_count")
	switch {
	case IsProjector(m):
		return nil, fmt.Errorf("%s is a projector (mmproj), which only goes beside a model; name the model's own GGUF file", path)
	case IsAdapter(m):
		return nil, fmt.Errorf("%s is a LoRA adapter; name its base model in `source`, and add `args: [--lora, FILE]`", path)
	case layers == 0 || layers > maxLayers:
		return nil, fmt.Errorf("%s is not a language model that llama-server can run (its architecture is %q); run a server that can with `cmd:`", path, arch)
	}
	s.name, s.arch, s.pooling, s.trained = path, arch, uint32(s.count("pooling_type")), s.count("context_length")
	s.encoder = strings.Contains(arch, "bert") || slices.Contains([]string{"t5encoder", "gemma-embedding", "llama-embed"}, arch) ||
		(m.Meta[arch+".attention.causal"] == false && s.pooling != gguf.PoolNone)
	tokens, _ := m.Meta["tokenizer.ggml.tokens"].(gguf.List)
	s.width, s.vocabulary, s.layers = s.count("embedding_length"), tokens.Len, make([]layer, layers)
	merges, _ := m.Meta["tokenizer.ggml.merges"].(gguf.List)
	s.merges = merges.Len
	s.kind, s.state = s.ownKind(), s.recurrentState()
	s.weigh()
	for i := range s.layers {
		s.measure(i)
	}
	s.hidden = s.widestStep()
	return &s.shape, nil
}

// widestStep returns the width of a plain feed-forward layer that needs as much scratch space as any step of the model.
func (s *header) widestStep() int64 {
	used := s.count("expert_used_count")
	experts := used * cmp.Or(s.count("expert_feed_forward_length"), s.hidden)
	// Each expert that is used has an output of the model's width, which is then weighted.
	outputs := (experts + 2*(used-1)*s.width) / 3
	return max(s.hidden, experts, outputs, 2*s.count("ssm.inner_size"), s.heads*s.count("attention.key_length"))
}

// bytes returns the size of all weights.
func (s *shape) bytes() int64 {
	total := s.input + s.output
	for _, l := range s.layers {
		total += l.weights + l.experts
	}
	return total
}

// count returns one of the architecture's numbers, or 0.
func (s *header) count(key string) int64 { return s.countAt(key, 0) }

// countAt reads a number that may be given per layer.
func (s *header) countAt(key string, layer int) int64 {
	value := s.Meta[s.Architecture()+"."+key]
	if list, ok := value.(gguf.List); ok && layer < len(list.Values) {
		value = list.Values[layer]
	}
	if value == true {
		return 1
	}
	n, _ := value.(int64)
	return min(max(n, 0), 1<<26)
}

func (s *header) ownKind() launch.Kind {
	scores := slices.ContainsFunc(s.Tensors, func(t gguf.TensorInfo) bool { return t.Name == "cls.weight" || t.Name == "cls.output.weight" })
	switch {
	case s.pooling == gguf.PoolRank || scores:
		return launch.Rerank
	case s.pooling != gguf.PoolNone || s.encoder:
		return launch.Embedding
	}
	return launch.Chat
}

// weigh adds up the tensors' sizes by layer, input and output.
func (s *header) weigh() {
	untied := s.encoder
	for _, t := range s.Tensors {
		rest, inLayer := strings.CutPrefix(t.Name, "blk.")
		number, part, _ := strings.Cut(rest, ".")
		i, err := strconv.Atoi(number)
		var repacked int64
		if repackable(t.Type) {
			repacked = t.Size
		}
		switch {
		case inLayer && err == nil && i >= 0 && i < len(s.layers):
			s.layers[i].add(part, t.Size)
			s.repackable += repacked
		case strings.Contains(t.Name, "_embd"):
			s.input += t.Size
			if t.Name == "token_embd.weight" {
				s.tied, s.tiedRepackable = t.Size, repacked
			}
		default:
			s.output += t.Size
			s.repackable += repacked
			untied = untied || t.Name == "output.weight"
		}
	}
	if untied {
		s.tied, s.tiedRepackable = 0, 0
	}
	s.repackable += s.tiedRepackable
}

func (l *layer) add(part string, bytes int64) {
	if strings.Contains(part, "_exps") {
		l.experts += bytes
	} else {
		l.weights += bytes
	}
	l.hasKeys = l.hasKeys || strings.HasPrefix(part, "attn_k")
	for _, prefix := range []string{"ssm_", "shortconv", "time_mix"} {
		l.recurrent = l.recurrent || strings.HasPrefix(part, prefix)
	}
}

// measure finds what layer i caches.
func (s *header) measure(i int) {
	l, heads := &s.layers[i], s.countAt("attention.head_count", i)
	s.heads, s.hidden = max(s.heads, heads), max(s.hidden, s.countAt("feed_forward_length", i))
	if s.encoder || heads == 0 || (l.recurrent && !l.hasKeys) {
		return
	}
	if _, grouped := s.Meta[s.Architecture()+".attention.head_count_kv"]; grouped {
		heads = s.countAt("attention.head_count_kv", i)
	}
	head := s.width / s.countAt("attention.head_count", i)
	keys, values := cmp.Or(s.count("attention.key_length"), head), cmp.Or(s.count("attention.value_length"), head)
	if s.slides(i) {
		l.window = s.count("attention.sliding_window")
		keys, values = cmp.Or(s.count("attention.key_length_swa"), keys), cmp.Or(s.count("attention.value_length_swa"), values)
	}
	if s.count("attention.key_length_mla") > 0 {
		values = 0 // latent attention reads its values out of the keys
	}
	l.keys, l.values = heads*keys, heads*values
}

// slides reports whether layer i is known to have a sliding window. Any other counts as full.
func (s *header) slides(i int) bool {
	const key = "attention.sliding_window_pattern"
	if _, perLayer := s.Meta[s.Architecture()+"."+key].(gguf.List); perLayer {
		return s.countAt(key, i) != 0
	}
	// In these, every nth layer sees everything.
	usual := map[string]int64{"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "cohere2": 4}[s.Architecture()]
	return usual > 0 && int64(i+1)%cmp.Or(s.count(key), usual) != 0
}

// scores returns the bytes of the logits of so many tokens.
func (s *shape) scores(tokens int64) float64 { return 4 * float64(tokens) * float64(s.vocabulary) }

// recurrentState returns the bytes that one recurrent layer keeps for one slot.
func (s *header) recurrentState() float64 {
	n := func(key string) float64 { return float64(s.count(key)) }
	inner, state := n("ssm.inner_size"), n("ssm.state_size")
	mamba := inner*state + n("ssm.conv_kernel")*(inner+2*n("ssm.group_count")*state)
	return 4 * (mamba + float64(s.width)*(2+n("wkv.head_size")+n("shortconv.l_cache")))
}

// rewindsByCheckpoint reports whether llama-server copies a slot's state in order to reuse a prompt.
func (s *shape) rewindsByCheckpoint() bool {
	return slices.ContainsFunc(s.layers, func(l layer) bool { return l.recurrent || l.window > 0 })
}
