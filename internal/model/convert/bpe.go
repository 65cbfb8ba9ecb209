package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
)

// The patterns by which known tokenizers split text.
const (
	llama3Split = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen2Split  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	tekkenSplit = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
		`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

// byteLevel maps a tokenizer's description, as pipeline returns it, to the equivalent pre-tokenizer in llama.cpp.
var byteLevel = map[string]string{
	"ByteLevel(split)":                                   "gpt-2",
	"Digits(each), ByteLevel(split)":                     "smollm",
	"Split(" + llama3Split + "), ByteLevel, whole words": "llama-bpe",
	"Split(" + llama3Split + "), ByteLevel":              "smaug-bpe",
	"NFC, Split(" + qwen2Split + "), ByteLevel":          "qwen2",
	"Split(" + qwen2Split + "), ByteLevel":               "qwen2",
	"Split(" + tekkenSplit + "), ByteLevel, whole words": "tekken",
}

// sentencePiece has the known descriptions of a SentencePiece tokenizer. The value says whether it puts a space before the text.
var sentencePiece = map[string]bool{
	"Prepend(▁), Replace( ▁), byte fallback": true,
	"Replace( ▁), byte fallback":             false,
	"Metaspace(▁ first), byte fallback":      true,
	"Metaspace(▁ always), byte fallback":     true,
	"Metaspace(▁ never), byte fallback":      false,
}

func (m *model) bpeTokenizer() error {
	tokenizer, err := readDocument(m.dir, "tokenizer.json")
	if err != nil {
		return err
	}
	if !tokenizer.Exists() {
		return unsupported("a %s without a tokenizer.json", m.cfg.class)
	}
	if kind := tokenizer.Get("model.type").Str; kind != "BPE" {
		return unsupported("a %s with a tokenizer of type %q", m.cfg.class, kind)
	}
	s, err := readSettings(m.dir)
	if err != nil {
		return err
	}
	v := newVocabulary(m.cfg.Vocabulary)
	if err := v.addAll(tokenizer); err != nil {
		return err
	}
	design := pipeline(tokenizer)
	if pre, ok := byteLevel[design]; ok {
		v.store(m.meta, "gpt2")
		m.meta["tokenizer.ggml.pre"], m.meta["tokenizer.ggml.merges"] = pre, merges(tokenizer, " ")
	} else if prefix, ok := sentencePiece[design]; ok {
		v.store(m.meta, "llama")
		m.meta["tokenizer.ggml.add_space_prefix"], m.meta["tokenizer.ggml.scores"] = prefix, v.markPieces(tokenizer)
	} else {
		return unsupported("a model with the unknown pre-tokenizer [%s], because a guess would split text wrongly", design)
	}
	m.storeSpecials(v, s, tokenizer)
	return cmp.Or(m.storeStops(v), m.storeChatTemplates(s))
}

// pipeline describes everything that a tokenizer does to text besides merging.
func pipeline(tokenizer gjson.Result) string {
	var parts []string
	for _, step := range slices.Concat(steps(tokenizer.Get("normalizer"), "normalizers"), steps(tokenizer.Get("pre_tokenizer"), "pretokenizers")) {
		name, detail := step.Get("type").Str, stepDetail(step)
		if detail != "" {
			name += "(" + detail + ")"
		}
		parts = append(parts, name)
	}
	if tokenizer.Get("model.ignore_merges").Bool() {
		parts = append(parts, "whole words")
	}
	if tokenizer.Get("model.byte_fallback").Bool() {
		parts = append(parts, "byte fallback")
	}
	return strings.Join(parts, ", ")
}

func stepDetail(step gjson.Result) string {
	when := func(condition bool, text string) string {
		if condition {
			return text
		}
		return ""
	}
	switch step.Get("type").Str {
	case "Prepend":
		return step.Get("prepend").Str
	case "Replace":
		return step.Get("pattern.String").Str + step.Get("content").Str
	case "Digits":
		return when(step.Get("individual_digits").Bool(), "each")
	case "ByteLevel":
		return when(step.Get("use_regex").Type != gjson.False, "split") + when(step.Get("add_prefix_space").Bool(), " prefix")
	case "Metaspace":
		return step.Get("replacement").Str + " " + step.Get("prepend_scheme").Str + when(step.Get("split").Bool(), " split")
	case "Split":
		behavior := step.Get("behavior").Str
		return step.Get("pattern.Regex").Str + when(behavior != "Isolated", " "+behavior) + when(step.Get("invert").Bool(), " inverted")
	}
	return ""
}

// merges returns each pair, in order of rank, joined by glue.
func merges(tokenizer gjson.Result, glue string) []string {
	var pairs []string
	tokenizer.Get("model.merges").ForEach(func(_, pair gjson.Result) bool {
		left, right, _ := strings.Cut(pair.Str, " ")
		if pair.IsArray() {
			left, right = pair.Get("0").Str, pair.Get("1").Str
		}
		pairs = append(pairs, left+glue+right)
		return true
	})
	return pairs
}

// markPieces gives the byte and unknown tokens their types, and returns scores under which
// llama.cpp, which joins the pair with the best score first, follows the order of the merges.
func (v *vocabulary) markPieces(tokenizer gjson.Result) []float32 {
	for b := range 256 {
		if id, ok := v.ids[fmt.Sprintf("<0x%02X>", b)]; ok {
			v.types[id] = gguf.TokenByte
		}
	}
	if id, ok := v.ids[tokenizer.Get("model.unk_token").Str]; ok {
		v.types[id] = gguf.TokenUnknown
	}
	scores := slices.Repeat([]float32{-1e9}, len(v.tokens))
	for rank, joined := range merges(tokenizer, "") {
		if id, ok := v.ids[joined]; ok {
			scores[id] = max(scores[id], float32(-rank))
		}
	}
	return scores
}

func (m *model) storeSpecials(v *vocabulary, s settings, tokenizer gjson.Result) {
	texts := map[string]string{
		"bos": s.special("bos_token"), "eos": s.special("eos_token"), "unknown": s.special("unk_token"), "padding": s.special("pad_token"),
	}
	var first, last string // the tokens that are put around every text
	for _, step := range steps(tokenizer.Get("post_processor"), "processors") {
		if items := step.Get("single").Array(); len(items) > 1 {
			first, last = items[0].Get("SpecialToken.id").Str, items[len(items)-1].Get("SpecialToken.id").Str
		}
	}
	texts["bos"], texts["eos"] = cmp.Or(first, texts["bos"]), cmp.Or(last, texts["eos"])
	m.meta["tokenizer.ggml.add_bos_token"] = first != "" || s.config.Get("add_bos_token").Bool()
	m.meta["tokenizer.ggml.add_eos_token"] = last != "" || s.config.Get("add_eos_token").Bool()
	for name, text := range texts {
		if id, ok := v.ids[text]; ok {
			m.meta["tokenizer.ggml."+name+"_token_id"] = uint32(id)
		}
	}
}

// storeStops records the tokens at which generation ends, in the three places that llama.cpp has for them.
func (m *model) storeStops(v *vocabulary) error {
	var stops []uint32
	if id, ok := m.meta["tokenizer.ggml.eos_token_id"].(uint32); ok {
		stops = append(stops, id)
	}
	for _, name := range []string{"generation_config.json", "config.json"} {
		file, err := readDocument(m.dir, name)
		if err != nil {
			return err
		}
		for _, listed := range file.Get("eos_token_id").Array() {
			if id := listed.Uint(); id < uint64(len(v.tokens)) && len(stops) < 3 && !slices.Contains(stops, uint32(id)) {
				stops = append(stops, uint32(id))
			}
		}
	}
	for i, id := range stops {
		m.meta["tokenizer.ggml."+[]string{"eos", "eot", "eom"}[i]+"_token_id"] = id
	}
	return nil
}
