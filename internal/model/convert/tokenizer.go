package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf"
)

// vocabulary has one entry for each row of the embedding matrix.
type vocabulary struct {
	tokens []string
	types  []int32
	ids    map[string]int64
}

// readDocument parses a JSON file whose shape varies. One that does not exist reads as empty.
func readDocument(dir, name string) (gjson.Result, error) {
	var checked struct{}
	text, err := readText(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return gjson.Result{}, nil
	}
	if err != nil {
		return gjson.Result{}, err
	}
	return gjson.ParseBytes(text), decodeJSON(name, text, &checked)
}

func newVocabulary(size int64) *vocabulary {
	v := &vocabulary{tokens: make([]string, size), types: make([]int32, size), ids: make(map[string]int64, size)}
	for id := range v.tokens {
		v.tokens[id], v.types[id] = fmt.Sprintf("[PAD%d]", id), gguf.TokenUnused
	}
	return v
}

func (v *vocabulary) add(text string, id int64, kind int32) error {
	if id < 0 || id >= int64(len(v.tokens)) {
		return fmt.Errorf("the tokenizer has token %d, but config.json has a vocab_size of %d, so they come from different models; download the model again",
			id, len(v.tokens))
	}
	v.tokens[id], v.types[id], v.ids[text] = text, kind, id
	return nil
}

// addAll takes the ordinary and the added tokens of a tokenizer.json.
func (v *vocabulary) addAll(tokenizer gjson.Result) error {
	var err error
	tokenizer.Get("model.vocab").ForEach(func(text, id gjson.Result) bool {
		err = v.add(text.String(), id.Int(), gguf.TokenNormal)
		return err == nil
	})
	if err != nil {
		return err
	}
	if len(v.ids) == 0 {
		return errors.New("tokenizer.json has no vocabulary; download it again")
	}
	for _, added := range tokenizer.Get("added_tokens").Array() {
		kind := gguf.TokenUserDefined
		if added.Get("special").Bool() {
			kind = gguf.TokenControl
		}
		if err := v.add(added.Get("content").String(), added.Get("id").Int(), kind); err != nil {
			return err
		}
	}
	return nil
}

func (v *vocabulary) store(meta gguf.Metadata, model string) {
	meta["tokenizer.ggml.model"], meta["tokenizer.ggml.tokens"], meta["tokenizer.ggml.token_type"] = model, v.tokens, v.types
}

// settings are tokenizer_config.json, and the older file that names only the special tokens.
type settings struct{ config, specials gjson.Result }

func readSettings(dir string) (settings, error) {
	config, err1 := readDocument(dir, "tokenizer_config.json")
	specials, err2 := readDocument(dir, "special_tokens_map.json")
	return settings{config, specials}, errors.Join(err1, err2)
}

// special returns the text of a token such as bos_token, or "".
func (s settings) special(name string) string {
	for _, file := range []gjson.Result{s.config, s.specials} {
		token := file.Get(name)
		if token.IsObject() {
			token = token.Get("content")
		}
		if token.Str != "" {
			return token.Str
		}
	}
	return ""
}

// steps flattens a tokenizer's normalizer, pre-tokenizer or post-processor, whose sequences keep their parts under list.
func steps(step gjson.Result, list string) []gjson.Result {
	switch {
	case !step.IsObject():
		return nil
	case step.Get("type").Str == "Sequence":
		return step.Get(list).Array()
	}
	return []gjson.Result{step}
}

// storeChatTemplates prefers chat_template.jinja, as transformers does.
func (m *model) storeChatTemplates(s settings) error {
	const key = "tokenizer.chat_template"
	if template := s.config.Get("chat_template"); template.IsArray() {
		for _, named := range template.Array() {
			m.meta[strings.TrimSuffix(key+"."+named.Get("name").Str, ".default")] = named.Get("template").Str
		}
	} else if template.Str != "" {
		m.meta[key] = template.Str
	}
	text, err := readText(m.dir, "chat_template.jinja")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	m.meta[key] = strings.ReplaceAll(string(text), "\r\n", "\n")
	return err
}
