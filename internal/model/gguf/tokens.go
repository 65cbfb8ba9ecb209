package gguf

import (
	"bufio"
	"errors"
	"os"
	"slices"
)

// Tokens returns the ids of those texts that are one token of a file's vocabulary, and its chat template.
// It reads one file, whatever its name, and keeps no other token in memory.
func Tokens(path string, texts []string) (ids map[string]int, template string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, "", err
	}
	defer f.Close()
	d := &decoder{r: bufio.NewReaderSize(f, 64<<10)}
	if start, _ := d.r.Peek(len(magic)); string(start) != magic {
		return nil, "", errors.New("it is not a GGUF file")
	}
	d.skip(uint64(len(magic)) + 4) // and the version
	d.count("tensors")
	for keys := d.count("metadata keys"); keys > 0 && d.err == nil; keys-- {
		switch key, kind := d.string(), uint32(d.uint(4)); {
		case key == "tokenizer.ggml.tokens" && kind == kindArray:
			ids = d.find(texts)
		case key == "tokenizer.chat_template":
			template, _ = d.value(kind).(string)
		default:
			d.value(kind)
		}
	}
	return ids, template, d.err
}

// find reads a list of strings, and returns the first place of each of the texts.
func (d *decoder) find(texts []string) map[string]int {
	if uint32(d.uint(4)) != kindString {
		d.fail("its tokens are not text")
	}
	ids := map[string]int{}
	for id, count := 0, d.uint(8); uint64(id) < count && d.err == nil; id++ {
		n := d.uint(8)
		token, _ := d.r.Peek(int(min(n, 256)))
		if i := slices.IndexFunc(texts, func(text string) bool { return text == string(token) }); i >= 0 {
			if _, seen := ids[texts[i]]; !seen {
				ids[texts[i]] = id
			}
		}
		d.skip(n)
	}
	return ids
}
