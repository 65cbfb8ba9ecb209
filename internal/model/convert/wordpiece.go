package convert

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
)

func (m *model) wordPieceTokenizer() error {
	s, err := readSettings(m.dir)
	if err != nil {
		return err
	}
	v, err := m.wordPieces(s)
	if err != nil {
		return err
	}
	for _, special := range []struct{ key, name, usual string }{
		{"bos", "cls_token", "[CLS]"}, {"eos", "sep_token", "[SEP]"},
		{"seperator", "sep_token", "[SEP]"}, //nolint:misspell // llama.cpp's spelling
		{"unknown", "unk_token", "[UNK]"}, {"padding", "pad_token", "[PAD]"}, {"mask", "mask_token", "[MASK]"},
	} {
		text := cmp.Or(s.special(special.name), special.usual)
		id, ok := v.ids[text]
		if !ok {
			return fmt.Errorf("the vocabulary lacks the token %s; download the model again", text)
		}
		m.meta["tokenizer.ggml."+special.key+"_token_id"], v.types[id] = uint32(id), gguf.TokenControl
	}
	// BERT marks the pieces that continue a word; llama.cpp marks those that start one.
	for id, text := range v.tokens {
		if v.types[id] != gguf.TokenNormal {
			continue
		}
		if rest, continues := strings.CutPrefix(text, "##"); continues && rest != "" {
			v.tokens[id] = rest
		} else {
			v.tokens[id] = "▁" + text
		}
	}
	v.store(m.meta, "bert")
	// llama.cpp builds a pair as BOS query EOS SEP document EOS, and BERT has only one token in the middle.
	m.meta["tokenizer.ggml.add_bos_token"], m.meta["tokenizer.ggml.add_eos_token"] = true, true
	m.meta["tokenizer.ggml.add_sep_token"] = false
	return nil
}

// wordPieces reads tokenizer.json, or else vocab.txt.
func (m *model) wordPieces(s settings) (*vocabulary, error) {
	tokenizer, err := readDocument(m.dir, "tokenizer.json")
	if err != nil {
		return nil, err
	}
	if kind := tokenizer.Get("model.type"); kind.Exists() && kind.Str != "WordPiece" {
		return nil, unsupported("a %s with a tokenizer of type %q", m.cfg.class, kind.Str)
	}
	for _, setting := range []gjson.Result{
		s.config.Get("do_lower_case"), s.config.Get("strip_accents"),
		tokenizer.Get("normalizer.lowercase"), tokenizer.Get("normalizer.strip_accents"),
	} {
		if setting.Type != gjson.False {
			continue
		}
		if m.cfg.needsSegments() { // a ready-made GGUF would be refused too
			return nil, errors.New("cannot convert a BERT cross-encoder that keeps case or accents, because llama.cpp removes both; run its own server with `cmd:`")
		}
		return nil, unsupported("a BERT model that keeps case or accents, because llama.cpp removes both")
	}
	v := newVocabulary(m.cfg.Vocabulary)
	if tokenizer.Exists() {
		return v, v.addAll(tokenizer)
	}
	text, err := readText(m.dir, "vocab.txt")
	if err != nil {
		return nil, fmt.Errorf("there is no tokenizer.json, so %w", err)
	}
	var id int64
	for line := range strings.Lines(string(text)) {
		if err := v.add(strings.TrimRight(line, "\r\n"), id, gguf.TokenNormal); err != nil {
			return nil, err
		}
		id++
	}
	return v, nil
}
